package decode

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// Function is a tool as the model sees it, whatever its protocol calls it.
type Function struct {
	generate.Tool
	// IsStrict holds the arguments to their constraint even where the model is free not to call.
	IsStrict bool
	// Constraint is called only if it is to be enforced, since it may refuse a schema.
	Constraint func() *generate.Constraint
}

// NewFunction makes a function of a JSON schema that the client sent. The description is a JSON string, or empty.
func NewFunction(name, description string, schema field.Value, isStrict bool) Function {
	var parameters string
	if schema.Object().Present() {
		parameters = schema.Raw()
	}
	return Function{Define(name, description, parameters), isStrict, func() *generate.Constraint { return argumentsOf(schema) }}
}

// Define describes a function in the chat route's shape. The description and the parameters are JSON, or empty.
func Define(name, description, parameters string) generate.Tool {
	members := `"name":` + Quote(name)
	if description != "" && description != "null" {
		members += `,"description":` + description
	}
	if parameters != "" {
		members += `,"parameters":` + parameters
	}
	return generate.Tool{Name: name, Parameters: parameters, Definition: `{"type":"function","function":{` + members + `}}`}
}

// Quote writes a text as a JSON string, leaving < > & as they are.
func Quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A string always encodes.
	return strings.TrimSuffix(quoted.String(), "\n")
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

// ToolSet is a request's tools while they are read.
type ToolSet struct {
	// IsSingle ends the reply with its first call.
	IsSingle bool

	source    field.Value
	functions []Function
	// places has each function's index, by its name.
	places map[string]int
	choice generate.ToolChoice
	// allowed names the functions that may be called. If it is nil, all may.
	allowed map[string]bool
}

// NewToolSet returns an empty set for the tools of a field.
func NewToolSet(source field.Value) *ToolSet {
	return &ToolSet{source: source, places: map[string]int{}}
}

// Add adds a function, whose name came from a value.
func (set *ToolSet) Add(name field.Value, f Function) {
	switch {
	case len(set.functions) == MaxTools:
		set.source.Refuse("has more than the limit of %d tools", MaxTools)
	case set.has(f.Name):
		name.Refuse("is also the name of an earlier tool")
	default:
		set.places[f.Name] = len(set.functions)
		set.functions = append(set.functions, f)
	}
}

func (set *ToolSet) has(name string) bool {
	_, isKnown := set.places[name]
	return isKnown
}

// SetMode takes none, auto or required, which came from a value. An empty mode is auto. It comes after the last Add.
func (set *ToolSet) SetMode(v field.Value, mode string) {
	switch {
	case mode == "required" && len(set.functions) == 0:
		v.Refuse("is required, but there are no tools")
	case mode == "required":
		set.choice = generate.SomeTool
	case mode != "none" && len(set.functions) > 0:
		set.choice = generate.MaybeTool
	}
}

// Allow lets the model call a function, whose name came from a value. It may then call none that was not allowed.
func (set *ToolSet) Allow(v field.Value, name string) {
	if !set.has(name) {
		v.Refuse("is not the name of any of the tools")
	}
	if set.allowed == nil {
		set.allowed = map[string]bool{}
	}
	set.allowed[name] = true
}

// Force makes the reply one call, to a function that was allowed.
func (set *ToolSet) Force() {
	set.choice = generate.SomeTool
	set.IsSingle = true
}

// ReadAllowed reads the mode and the list of a choice of type allowed_tools. It leaves each tool to allow.
func (set *ToolSet) ReadAllowed(choice field.Object, allow func(tool field.Object)) {
	mode, tools := choice.Get("mode"), choice.Get("tools").Required()
	set.SetMode(mode, mode.OneOf("auto", "required"))
	for _, item := range tools.List(MaxTools) {
		allow(item.Required().Object())
	}
	if set.allowed != nil {
		return
	}
	if set.choice == generate.SomeTool {
		tools.Refuse("must not be empty, since a call is required")
	}
	set.choice = generate.NoTool
}

// Shown returns the tools for a prompt that is only rendered.
func (set *ToolSet) Shown() generate.Tools {
	tools := generate.Tools{Field: NameOf(set.source), Choice: set.choice, IsSingle: set.IsSingle}
	for _, f := range set.functions {
		tools.All = append(tools.All, f.Tool)
		if set.allowed == nil || set.allowed[f.Name] {
			tools.Callable = append(tools.Callable, f.Tool)
		}
	}
	return tools
}

// Enforced holds the arguments of strict tools to their schemas, and those of all tools if one must be called.
func (set *ToolSet) Enforced() generate.Tools {
	tools := set.Shown()
	if set.choice == generate.NoTool {
		return tools
	}
	for i := range tools.Callable {
		t := &tools.Callable[i]
		f := set.functions[set.places[t.Name]]
		switch {
		case set.choice == generate.SomeTool || f.IsStrict:
			t.Arguments = f.Constraint()
		case len(tools.Callable) < len(tools.All):
			// The model sees the other tools too, so only a grammar keeps it from calling them.
			t.Arguments = &generate.Constraint{Kind: generate.AnyObject}
		}
	}
	return tools
}
