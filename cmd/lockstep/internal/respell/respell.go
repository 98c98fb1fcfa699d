// Package respell turns a command line written for vLLM or llama-server into the flags of `lockstep serve`.
//
// Settings are read, as they were spelled, from the line (scan.go), its --config file (file.go) and the environment
// (environment.go). The tables in the other files say what becomes of each one that is not a flag of serve's own.
package respell

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// The flag types that get more than a plain value. A flag of the first takes dotted keys, and one of the second several words.
const (
	ObjectType = "JSON"
	WordsType  = "words"
)

// Line is what is left of a command line once its flags are set.
type Line struct {
	// Models are the words that belong to no flag.
	Models []string
	// Notes are for the log. There is one for each variable, and for each flag that has no effect or not quite its usual one.
	Notes []string
}

// assignment is a value for one of serve's own flags, and the setting that it comes from.
type assignment struct {
	value string
	from  setting
}

// translation is a Line in the making.
type translation struct {
	flags    *pflag.FlagSet
	settings []setting
	current  setting
	model    string // as the line or its file gives it

	values   map[string][]assignment
	objects  map[string]object
	notes    []string
	problems []error
}

// Serve sets serve's own flags from the arguments that follow "serve", and from an environment as os.Environ gives it.
// Its error joins every problem, and the flags that have none are set all the same.
func Serve(args, environment []string, flags *pflag.FlagSet) (Line, error) {
	t := &translation{flags: flags, values: map[string][]assignment{}, objects: map[string]object{}}
	models := t.read(args)
	t.model = cmp.Or(strings.Join(models, " "), t.given("model"))
	variables := readEnvironment(environment, t)
	t.settings = slices.Concat(variables, t.settings)
	for _, t.current = range t.settings {
		if err := t.apply(t.current); err != nil {
			t.refuse(t.current, t.current.blame(err))
		}
	}
	if given := t.values["model"]; len(models) > 0 && len(given) > 0 && given[0].from.source != fromLine {
		delete(t.values, "model")
	}
	t.setFlags()
	return Line{Models: models, Notes: t.notes}, errors.Join(t.problems...)
}

func (t *translation) setFlags() {
	for name, value := range t.objects {
		t.values[name] = []assignment{{value: value.String()}}
	}
	for _, name := range slices.Sorted(maps.Keys(t.values)) {
		for _, a := range t.values[name] {
			err := t.flags.Set(name, a.value)
			switch {
			case err == nil:
			case a.from.source == fromLine:
				t.refuse(a.from, err)
			case a.from.source == fromFile:
				t.refuse(a.from, fmt.Errorf("%s: %w", a.from.place, err))
			default:
				t.refuse(a.from, fmt.Errorf("%s: %w", a.from.spelled, err))
			}
		}
	}
}

func (t *translation) refuse(s setting, err error) {
	switch {
	case s.isOptional:
		t.notes = append(t.notes, err.Error()+"; the variable is passed over, since it changes no answer")
	case !slices.ContainsFunc(t.problems, func(old error) bool { return old.Error() == err.Error() }):
		t.problems = append(t.problems, err)
	}
}

// read gathers the file's settings and then the line's, and returns the words that belong to no flag.
func (t *translation) read(args []string) (models []string) {
	line, models, strays := t.scan(args)
	for _, s := range line {
		if s.name == "config" {
			t.settings = append(t.settings, t.readFile(s.values[0])...)
		}
	}
	for _, s := range line {
		// A whole object replaces the file's, and one given before it; a dotted key only changes them.
		if s.rule == nil && s.path == nil && t.typeOf(s.name) == ObjectType {
			t.settings = slices.DeleteFunc(t.settings, func(old setting) bool { return old.name == s.name && (old.inFile() || old.path == nil) })
		}
		// A rule may answer a default by setting nothing, which would leave the file's value in place.
		if s.rule != nil && s.path == nil {
			t.settings = slices.DeleteFunc(t.settings, func(old setting) bool { return old.name == s.name && old.inFile() })
		}
		t.settings = append(t.settings, s)
	}
	// In `--served-model-name NAME MODEL`, the list has taken the model too.
	if len(models) == 0 && !t.has("model") && !t.has("hf-repo") {
		for i, s := range slices.Backward(t.settings) {
			if last := len(s.values) - 1; last > 0 && !s.inFile() {
				t.settings[i].values = s.values[:last]
				return s.values[last:]
			}
		}
		// What follows an unknown flag may be its value or the model.
		return strays[:min(1, len(strays))]
	}
	return models
}

func (t *translation) apply(s setting) error {
	switch {
	case s.negated && s.rule.Fate != NoEffect:
		t.note("has no effect: that is the default")
		return nil
	case s.rule != nil:
		return s.rule.apply(t, strings.Join(s.values, ","))
	}
	for _, value := range s.values {
		if err := t.set(strings.Join(append([]string{s.name}, s.path...), "."), value); err != nil {
			return err
		}
	}
	return nil
}

// set gives a value to one of serve's own flags, or to a dotted key of one.
func (t *translation) set(target, value string) error {
	name, path, _ := strings.Cut(target, ".")
	kind := t.typeOf(name)
	if kind == ObjectType {
		if t.objects[name] == nil {
			t.objects[name] = object{}
		}
		return t.objects[name].set(path, value)
	}
	if old := t.values[name]; !repeats(kind) || len(old) > 0 && old[0].from.source != t.current.source {
		t.values[name] = nil
	}
	t.values[name] = append(t.values[name], assignment{value, t.current})
	return nil
}

// repeats reports a type of flag that keeps every value that it is given.
func repeats(kind string) bool { return kind == WordsType || kind == "stringArray" || kind == "list" }

// setText is set for a dotted key whose value is a string, whatever it looks like.
func (t *translation) setText(target, value string) error {
	quoted, _ := json.Marshal(value) // a string always encodes
	return t.set(target, string(quoted))
}

func (t *translation) typeOf(name string) string {
	if flag := t.flags.Lookup(name); flag != nil {
		return flag.Value.Type()
	}
	return ""
}

// given is the last value of a flag, named by its first long spelling.
func (t *translation) given(name string) (value string) {
	for _, s := range t.settings {
		if s.name == name {
			value = strings.Join(s.values, ",")
		}
	}
	return value
}

func (t *translation) has(name string) bool {
	return slices.ContainsFunc(t.settings, func(s setting) bool { return s.name == name })
}

// isLlama reports a line with a flag that only llama-server has. It settles the few that both programs have, with different meanings.
func (t *translation) isLlama() bool {
	return slices.ContainsFunc(t.settings, func(s setting) bool {
		return s.source != fromEnvironment && s.rule != nil && s.rule.program == llamaServer
	})
}

func (t *translation) note(format string, args ...any) {
	if text := t.current.spelled + " " + fmt.Sprintf(format, args...); !slices.Contains(t.notes, text) {
		t.notes = append(t.notes, text)
	}
}
