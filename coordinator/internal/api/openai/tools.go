package openai

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// toolSet is a request's tools while they are read.
type toolSet struct {
	generate.Tools
	// functions has each tool's own fields, by its name.
	functions map[string]function
}

type function struct {
	parameters field.Value
	isStrict   bool
}

// readTools takes both shapes: a chat nests a function under "function", and the Responses API does not.
func readTools(body field.Object) *toolSet {
	source := body.Get("tools")
	set := &toolSet{Tools: generate.Tools{Field: nameOf(source)}, functions: map[string]function{}}
	for _, item := range source.List(maxTools) {
		outer := item.Required().Object()
		fields := readFunction(outer)
		t := generate.Tool{Name: readLabel(fields.Get("name").Required()), Definition: item.Raw()}
		f := function{fields.Get("parameters").Object().Value, fields.Get("strict").Bool(false)}
		t.Parameters = f.parameters.Raw()
		if _, isKnown := set.functions[t.Name]; isKnown {
			fields.Get("name").Refuse("is also the name of an earlier tool")
		}
		fields.Get("description").Text()
		if !outer.Get("function").Present() {
			t.Definition = nestDefinition(fields)
		}
		set.All = append(set.All, t)
		set.functions[t.Name] = f
	}
	set.IsSingle = !body.Get("parallel_tool_calls").Bool(true)
	set.readChoice(body.Get("tool_choice"))
	return set
}

func readFunction(outer field.Object) field.Object {
	outer.Get("type").OneOf("function")
	if nested := outer.Get("function"); nested.Present() || !outer.Get("name").Present() {
		return nested.Required().Object()
	}
	return outer
}

func nestDefinition(function field.Object) string {
	members := `"name":` + function.Get("name").Raw()
	for _, name := range []string{"description", "parameters"} {
		if v := function.Get(name); v.Present() {
			members += `,"` + name + `":` + v.Raw()
		}
	}
	return `{"type":"function","function":{` + members + `}}`
}

func (set *toolSet) readChoice(v field.Value) {
	set.Callable = set.All
	if v.Present() && !v.IsString() {
		name := readFunction(v.Object()).Get("name").Required()
		chosen := name.Text()
		i := slices.IndexFunc(set.All, func(t generate.Tool) bool { return t.Name == chosen })
		if i < 0 {
			name.Refuse("is not the name of any of the tools")
			return
		}
		set.Choice = generate.SomeTool
		set.Callable = set.All[i : i+1]
		set.IsSingle = true
		return
	}
	switch mode := v.OneOf("none", "auto", "required"); {
	case mode == "required" && len(set.All) == 0:
		v.Refuse("is required, but there are no tools")
	case mode == "required":
		set.Choice = generate.SomeTool
	case mode != "none" && len(set.All) > 0:
		set.Choice = generate.MaybeTool
	}
}

// enforceSchemas holds the arguments of strict tools to their schemas, and those of all tools if one must be called.
func (set *toolSet) enforceSchemas() {
	for i := range set.Callable {
		t := &set.Callable[i]
		f := set.functions[t.Name]
		if set.Choice == generate.SomeTool || set.Choice == generate.MaybeTool && f.isStrict {
			t.Arguments = argumentsOf(f.parameters)
		}
	}
}

// argumentsOf matches only objects, whether or not the schema says so.
func argumentsOf(parameters field.Value) *generate.Constraint {
	if parameters.IsEmpty() {
		return &generate.Constraint{Kind: generate.EmptyObject}
	}
	source := parameters.Raw()
	if parameters.Object().Get("type").OneOf("object") == "" {
		source = `{"type":"object",` + strings.TrimPrefix(source, "{")
	}
	return newConstraint(generate.Schema, parameters, source)
}
