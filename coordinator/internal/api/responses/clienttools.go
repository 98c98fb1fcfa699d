package responses

import (
	"encoding/json"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/lark"
)

// clientTools are the types of tool that OpenAI defines and the client runs. A call's item has the type's name with
// _call after it, and holds the function's arguments in one member.
var clientTools = map[string]struct{ member, idPrefix, description, schema string }{
	"shell": {
		"action", "sh_", "Runs shell commands, one after another, and returns their output.",
		`{"type":"object","properties":{"commands":{"type":"array","items":{"type":"string"},"minItems":1},` +
			`"timeout_ms":{"type":"integer"},"max_output_length":{"type":"integer"}},"required":["commands"]}`,
	},
	"local_shell": {
		"action", "lsh_", "Runs a program and returns its output. The command is the program and then each of its arguments.",
		`{"type":"object","properties":{"type":{"const":"exec"},"command":{"type":"array","items":{"type":"string"},"minItems":1},` +
			`"env":{"type":"object","additionalProperties":{"type":"string"}},"working_directory":{"type":"string"},"timeout_ms":{"type":"integer"}},` +
			`"required":["type","command","env"]}`,
	},
	"apply_patch": {
		"operation", "apc_", "Creates, updates or deletes a file. To create one, start each line of the diff with +. To update one, start each " +
			"change with a line of @@, and each of its lines with a space to keep it, - to remove it or + to add it. To delete one, leave the diff empty.",
		`{"type":"object","properties":{"type":{"enum":["create_file","update_file","delete_file"]},"path":{"type":"string"},` +
			`"diff":{"type":"string"}},"required":["type","path","diff"]}`,
	},
	// The request gives this one's description and schema.
	"tool_search": {member: "arguments", idPrefix: "tsc_"},
}

func readClientTool(o field.Object, kind string) decode.Function {
	if kind == "tool_search" {
		o.Get("execution").Required().OneOf("client")
		return decode.NewFunction(kind, decode.Quote(o.Get("description").Text()), o.Get("parameters"), false)
	}
	environment := o.Get("environment").Object()
	environment.Get("type").OneOf("local")
	description := clientTools[kind].description
	if skills := environment.Get("skills"); !skills.IsEmpty() {
		description = paragraphs(description, "These skills are installed: "+skills.Raw())
	}
	schema := clientTools[kind].schema
	return decode.Function{
		Tool: decode.Define(kind, decode.Quote(description), schema), IsStrict: true,
		Constraint: func() *generate.Constraint { return schemaConstraint(o.Value, schema) },
	}
}

func schemaConstraint(v field.Value, schema string) *generate.Constraint {
	return &generate.Constraint{Kind: generate.Schema, Source: schema, SentBytes: len(schema), Field: decode.NameOf(v)}
}

// inputSchema is that of a function whose one parameter is a custom tool's text.
func inputSchema(keywords string) string {
	return `{"type":"object","properties":{"input":{"type":"string"` + keywords + `}},"required":["input"]}`
}

// readCustomTool reads a tool that takes free text. If that has a grammar, the model is shown it and is held to it.
func readCustomTool(o field.Object, name, description string) decode.Function {
	format := o.Get("format").Object()
	hasGrammar := format.Get("type").OneOf("text", "grammar") == "grammar"
	syntax, definition := format.Get("syntax"), format.Get("definition")
	if hasGrammar {
		syntax.Required().OneOf("lark", "regex")
		description = paragraphs(description, "The input must match this "+syntax.Text()+" grammar:\n"+definition.Required().Text())
	}
	constraint := func() *generate.Constraint {
		if !hasGrammar || o.Err() != nil {
			return schemaConstraint(o.Value, inputSchema(""))
		}
		pattern := definition.Text()
		if syntax.Text() == "lark" {
			var err error
			if pattern, err = lark.Pattern(pattern); err != nil {
				definition.Refuse("cannot be enforced: %v", err)
			}
		}
		return schemaConstraint(definition, inputSchema(`,"pattern":`+decode.Quote("^(?:"+pattern+")$")))
	}
	return decode.Function{Tool: decode.Define(name, decode.Quote(description), inputSchema("")), IsStrict: hasGrammar, Constraint: constraint}
}

// inputOf takes a custom tool's text out of its function's arguments, even if they were cut short within it.
// Arguments that are not one string are passed on whole.
func inputOf(arguments string) string {
	for _, ending := range []string{"", `"}`, `}`} {
		var members map[string]string
		if json.Unmarshal([]byte(arguments+ending), &members) != nil || len(members) != 1 {
			continue
		}
		for _, text := range members {
			return text
		}
	}
	return arguments
}
