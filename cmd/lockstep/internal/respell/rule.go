package respell

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Fate is what becomes of a flag.
type Fate uint8

// The fates.
const (
	Honoured Fate = iota
	NoEffect      // accepted, with a line in the log
	Refused
)

// The programs.
const (
	vLLM        = "vLLM"
	llamaServer = "llama-server"
	both        = "Both"
)

// Rule is what becomes of a flag that is not serve's own, or not only.
type Rule struct {
	Spellings []string
	// Value is empty for a switch. It is in brackets if it may be left out, and ends in "..." if there may be several.
	Value string
	Fate  Fate
	Says  string

	program string
	isRare  bool
	partly  bool                                     // Refused, but for some values
	apply   func(t *translation, value string) error // its error goes on from the flag's name
}

// Table is the rules for one program's flags.
type Table struct {
	Program string
	Rules   []Rule
}

// Tables lists every rule.
func Tables() []Table {
	return []Table{
		{vLLM, slices.Concat(slices.Concat(vllmRules()...), rare(vllmRareMoot(), vllmRareRefused()))},
		{llamaServer, slices.Concat(slices.Concat(llamaRules()...), rare(llamaRare()))},
		{both, slices.Concat(sharedRules()...)},
	}
}

func rare(tables ...[][]Rule) []Rule {
	all := slices.Concat(slices.Concat(tables...)...)
	for i := range all {
		all[i].isRare = true
	}
	return all
}

// Accepted lists the spellings that serve takes, with at least one value, besides its own flags.
func Accepted() []string {
	spellings := slices.Collect(maps.Keys(shortFlags))
	for spelling, rule := range rules() {
		if rule.Fate != Refused || rule.partly {
			spellings = append(spellings, spelling)
		}
	}
	return spellings
}

var (
	bySpelling map[string]*Rule
	indexOnce  sync.Once
)

func rules() map[string]*Rule {
	indexOnce.Do(func() {
		bySpelling = map[string]*Rule{}
		for _, table := range Tables() {
			for _, rule := range table.Rules {
				rule.program = table.Program
				for _, spelling := range rule.Spellings {
					bySpelling[spelling] = &rule
				}
			}
		}
	})
	return bySpelling
}

func (r *Rule) name() string {
	first := slices.IndexFunc(r.Spellings, func(spelling string) bool { return strings.HasPrefix(spelling, "--") })
	return strings.TrimLeft(r.Spellings[max(first, 0)], "-")
}

func (r *Rule) arity() arity {
	switch {
	case r.Value == "":
		return noValue
	case strings.HasPrefix(r.Value, "["):
		return maybeValue
	case strings.HasSuffix(r.Value, "..."):
		return manyValues
	}
	return oneValue
}

// each makes a rule of each flag in a list such as "-a --alpha N, --beta".
func each(flags string, fate Fate, says string, apply func(*translation, string) error) (made []Rule) {
	for flag := range strings.SplitSeq(flags, ", ") {
		rule := Rule{Spellings: strings.Fields(flag), Fate: fate, Says: says, apply: apply}
		if last := len(rule.Spellings) - 1; rule.Spellings[last][0] != '-' {
			rule.Spellings, rule.Value = rule.Spellings[:last], rule.Spellings[last]
		}
		made = append(made, rule)
	}
	return made
}

// same passes a value to one of serve's own flags, or to a dotted key of one, unless it is one that means the default.
func same(flags, target string, automatic ...string) []Rule {
	says := "`--" + target + "`"
	if automatic != nil {
		says += "; " + strings.Join(automatic, " or ") + " is the default"
	}
	return each(flags, Honoured, says, func(t *translation, value string) error {
		if slices.Contains(automatic, value) {
			delete(t.values, target)
			return nil
		}
		return t.set(target, value)
	})
}

// fixed gives a target one value.
func fixed(flags, target, value string) []Rule {
	return each(flags, Honoured, "`--"+target+" "+value+"`", func(t *translation, _ string) error { return t.set(target, value) })
}

func custom(flags, says string, apply func(*translation, string) error) []Rule {
	return each(flags, Honoured, says, apply)
}

func moot(flags, why string) []Rule {
	return each(flags, NoEffect, why, func(t *translation, _ string) error {
		t.note("has no effect: %s", why)
		return nil
	})
}

// only accepts the values that change nothing here, and refuses the others.
func only(flags, why string, harmless ...string) []Rule {
	list := strings.Join(harmless, " or ")
	made := each(flags, Refused, why+"; "+list+" is accepted", func(t *translation, value string) error {
		number, isNumber := Number(value)
		if !slices.ContainsFunc(harmless, func(h string) bool {
			n, ok := Number(h)
			return h == value || ok && isNumber && n == number
		}) {
			return fmt.Errorf("%.60s is not supported: %s; leave it out, or use %s", value, why, list)
		}
		t.note("%s has no effect: %s", value, why)
		return nil
	})
	for i := range made {
		made[i].partly = true
	}
	return made
}

func refused(flags, why string) []Rule {
	return each(flags, Refused, why, func(*translation, string) error { return errors.New("is not supported: " + why) })
}
