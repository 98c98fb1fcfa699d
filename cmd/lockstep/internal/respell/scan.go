package respell

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// setting is one use of a flag.
type setting struct {
	spelled string   // as it was written, without its value
	place   string   // file and line, if it is from a file
	name    string   // the first long spelling, without dashes
	rule    *Rule    // nil for one of serve's own flags
	path    []string // dotted keys
	negated bool     // a rule's switch, after --no-
	takes   arity
	values  []string

	source source
	// isOptional is set for a variable that changes no answer, so that a value which cannot be honoured is only logged.
	isOptional bool
}

// source is where a setting was written. The line wins over the file, and the file over the environment.
type source uint8

const (
	fromLine source = iota
	fromFile
	fromEnvironment
)

type arity uint8

const (
	noValue arity = iota
	oneValue
	maybeValue
	manyValues
)

func (s setting) inFile() bool { return s.source == fromFile }

func (s setting) blame(err error) error {
	if s.inFile() {
		return fmt.Errorf("%s: %s %w", s.place, s.spelled, err)
	}
	return fmt.Errorf("%s %w", s.spelled, err)
}

func isFlag(word string) bool {
	_, err := strconv.ParseFloat(word, 64)
	return len(word) > 1 && word[0] == '-' && err != nil
}

// scan also returns the words that belong to no flag, and apart from them those that follow an unknown one.
func (t *translation) scan(args []string) (settings []setting, words, strays []string) {
	for len(args) > 0 {
		word := args[0]
		if args = args[1:]; word == "--" {
			return settings, append(words, args...), strays
		} else if !isFlag(word) {
			words = append(words, word)
			continue
		}
		spelled, value, attached := strings.Cut(word, "=")
		s, err := t.identify(spelled)
		if err != nil {
			t.refuse(s, err)
			for ; !attached && len(args) > 0 && !isFlag(args[0]); args = args[1:] {
				strays = append(strays, args[0])
			}
			continue
		}
		count := 0
		for !attached && count < len(args) && s.wantsMore(count, args[count]) {
			count++
		}
		switch {
		case attached && s.takes == noValue:
			s, err = t.toggle(s, value)
		case attached:
			s.values = []string{value}
		case count > 0:
			s.values, args = args[:count], args[count:]
		case s.takes == oneValue || s.takes == manyValues:
			err = errors.New("needs a value")
		}
		if err != nil {
			t.refuse(s, s.blame(err))
			continue
		}
		settings = append(settings, s)
	}
	return settings, words, strays
}

func (s setting) wantsMore(taken int, next string) bool {
	switch {
	case s.takes == noValue || taken > 0 && s.takes != manyValues:
		return false
	case s.takes == maybeValue:
		return slices.Contains(strings.Split(strings.Trim(s.rule.Value, "[]"), "|"), next) || !strings.Contains(s.rule.Value, "|") && !isFlag(next)
	case taken == 0: // a key may start with a dash
		return !strings.HasPrefix(next, "--")
	}
	return !isFlag(next)
}

// toggle gives a switch the value true or false.
func (t *translation) toggle(s setting, value string) (setting, error) {
	on, known := truth(value)
	switch {
	case !known:
		return s, fmt.Errorf("is true or false, not %.40q", value)
	case on:
	case s.rule == nil:
		s.values = []string{strconv.FormatBool(s.values[0] == "false")}
	case !s.negated && rules()["--no-"+s.name] != nil:
		s.rule = rules()["--no-"+s.name]
	default:
		s.negated = !s.negated
	}
	return s, nil
}

func truth(value string) (on, known bool) {
	value = strings.ToLower(value)
	on = slices.Contains([]string{"true", "yes", "on", "enabled", "1"}, value)
	return on, on || slices.Contains([]string{"false", "no", "off", "disabled", "0"}, value)
}

// identify finds the flag that a word names. As in vLLM, an underscore is a dash up to the first dot.
func (t *translation) identify(spelled string) (setting, error) {
	parts := strings.Split(spelled, ".")
	if rules()[spelled] != nil { // A few names have a dot of their own.
		parts = []string{spelled}
	}
	word := strings.ReplaceAll(parts[0], "_", "-")
	s, found := t.find(word)
	if positive, negates := strings.CutPrefix(word, "--no-"); !found && negates {
		if s, found = t.find("--" + positive); s.takes == noValue && found {
			s, _ = t.toggle(s, "false")
		} else {
			found = false
		}
	}
	if !found {
		matches := t.startingWith(word)
		if len(matches) > 1 {
			return s, fmt.Errorf("unknown flag: %s; it could be %s", spelled, strings.Join(matches[:min(len(matches), 4)], " or "))
		} else if len(matches) == 0 {
			return s, fmt.Errorf("unknown flag: %.80s; see `lockstep serve --help` and `lockstep help spellings`", spelled)
		}
		s, _ = t.find(matches[0])
	}
	if s.spelled = spelled; len(parts) > 1 {
		if s.path = parts[1:]; t.typeOf(s.name) != ObjectType && (s.rule == nil || s.rule.Value != ObjectType) {
			return s, fmt.Errorf("%s: --%s is not a JSON object, so it has no dotted keys", spelled, s.name)
		}
	}
	return s, nil
}

func (t *translation) find(word string) (s setting, found bool) {
	if rule := rules()[word]; rule != nil {
		return setting{name: rule.name(), rule: rule, takes: rule.arity()}, true
	}
	var flag *pflag.Flag
	if name, long := strings.CutPrefix(word, "--"); long {
		flag = t.flags.Lookup(name)
	} else if len(word) == 2 {
		flag = t.flags.ShorthandLookup(word[1:])
	} else if name, ok := shortFlags[word]; ok {
		flag = t.flags.Lookup(name)
	}
	switch {
	case flag == nil:
		return s, false
	case flag.Value.Type() == "bool":
		return setting{name: flag.Name, values: []string{"true"}}, true
	case flag.Value.Type() == WordsType:
		return setting{name: flag.Name, takes: manyValues}, true
	}
	return setting{name: flag.Name, takes: oneValue}, true
}

// shortFlags stand for serve's own flags, and have more letters than pflag allows.
var shortFlags = map[string]string{
	"-tp": "tensor-parallel-size", "-pp": "pipeline-parallel-size", "-dp": "data-parallel-size",
	"-sc": "speculative-config", "-ts": "tensor-split", "-dev": "device",
}

// startingWith lists the long flags of which word is an abbreviation, which vLLM accepts if there is only one.
func (t *translation) startingWith(word string) (matches []string) {
	if !strings.HasPrefix(word, "--") {
		return nil
	}
	for name := range rules() {
		matches = append(matches, name)
	}
	t.flags.VisitAll(func(flag *pflag.Flag) { matches = append(matches, "--"+flag.Name) })
	slices.Sort(matches)
	matches = slices.DeleteFunc(slices.Compact(matches), func(name string) bool { return !strings.HasPrefix(name, word) })
	// A rare flag does not take an abbreviation away from a common one.
	common := slices.DeleteFunc(slices.Clone(matches), func(name string) bool { return rules()[name] != nil && rules()[name].isRare })
	if len(common) > 0 {
		return common
	}
	return matches
}
