package respell

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// LlamaVariable is a variable of llama-server that stands for a flag.
type LlamaVariable struct {
	Name string
	// Flag has no dashes before it.
	Flag string
	// IsOptional is set if it changes no answer.
	IsOptional bool
}

// LlamaVariables lists them in the order in which they apply.
func LlamaVariables() (all []LlamaVariable) {
	for i, list := range []string{llamaVariables, llamaOptionalVariables} {
		for entry := range strings.FieldsSeq(list) {
			name, flag, _ := strings.Cut(entry, "=")
			all = append(all, LlamaVariable{llamaPrefix + name, cmp.Or(flag, strings.ToLower(strings.ReplaceAll(name, "_", "-"))), i == 1})
		}
	}
	return all
}

// environment holds the variables that have not been accounted for yet. An empty one counts as unset.
type environment map[string]string

// take removes the first of the names that is set, and returns it with its value.
func (e environment) take(names ...string) (name, value string) {
	for _, name := range names {
		if value := e[name]; value != "" {
			delete(e, name)
			return name, value
		}
	}
	return "", ""
}

// readEnvironment returns a setting for each variable of vLLM, llama-server and the hub's client, given the flags in t.
// The log never gets the value of one that is passed over, which may be a secret.
func readEnvironment(assignments []string, t *translation) (settings []setting) {
	e := environment{}
	for _, assignment := range assignments {
		if name, value, _ := strings.Cut(assignment, "="); value != "" && !slices.Contains(readElsewhere, name) {
			e[name] = value
		}
	}
	for _, variable := range LlamaVariables() {
		if s, ok := variable.read(e, t); ok {
			settings = append(settings, s)
		}
	}
	for _, rule := range Variables().Rules {
		if name, value := e.take(rule.Spellings...); name != "" {
			settings = append(settings, setting{spelled: name, name: name, rule: &rule, values: []string{value}, source: fromEnvironment})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e)) {
		for _, reason := range prefixReasons {
			if strings.HasPrefix(name, reason.prefix) {
				t.notes = append(t.notes, name+" has no effect: "+reason.why)
				break
			}
		}
	}
	return settings
}

// read reports false if the variable is not set, if a flag wins over it, or if its value is wrong.
func (v LlamaVariable) read(e environment, t *translation) (setting, bool) {
	s, _ := t.find("--" + v.Flag)
	var name, value string
	// As in llama-server, LLAMA_ARG_NO_X turns a switch off whatever its value, and wins over LLAMA_ARG_X.
	if s.takes == noValue {
		name, _ = e.take(strings.Replace(v.Name, llamaPrefix, llamaPrefix+"NO_", 1))
		value = "false"
	}
	if name == "" {
		name, value = e.take(v.Name, formerNames[v.Name])
	}
	if name == "" {
		return s, false
	}
	s.spelled, s.source, s.isOptional = name, fromEnvironment, v.IsOptional
	if rival := t.firstGiven(append([]string{s.name, "no-" + s.name}, rivals[v.Flag]...)); rival != "" {
		t.notes = append(t.notes, name+" has no effect: "+rival+" is given")
		return s, false
	}
	var err error
	if s.takes != noValue {
		s.values = []string{value}
	} else if s, err = t.toggle(s, value); err != nil {
		t.refuse(s, s.blame(err))
		return s, false
	}
	if s.rule == nil || s.rule.Fate == Honoured && !s.negated {
		t.notes = append(t.notes, name+" is read as --"+v.Flag)
	}
	return s, true
}

// firstGiven returns, as it was spelled, the first of the flags that the line or its file has.
func (t *translation) firstGiven(names []string) string {
	if t.model != "" && slices.Contains(names, "model") {
		return "the model"
	}
	for _, s := range t.settings {
		if slices.Contains(names, s.name) {
			return s.spelled
		}
	}
	return ""
}
