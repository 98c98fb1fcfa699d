package decode

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
)

// ReadFormat returns the constraint that a request asks for, in whichever of its spellings, or nil.
func ReadFormat(body field.Object, format field.Value) (chosen *generate.Constraint) {
	choose := func(owner field.Value, c *generate.Constraint) {
		if chosen != nil {
			owner.Refuse("cannot come with %s; send one of them", chosen.Owner)
		}
		chosen = c
		chosen.Owner = NameOf(owner)
	}
	if c := readResponseFormat(format.Object()); c != nil {
		choose(format, c)
	}
	if v := body.Get("json_schema"); v.Present() && v.Raw() != `""` {
		choose(v, schemaOrAnyObject(v))
	}
	outputs := body.Get("structured_outputs").Object()
	outputs.Members(MaxContentParts, func(name string, v field.Value) {
		if !v.IsEmpty() && !slices.Contains([]string{"json", "json_object", "regex", "choice"}, name) {
			v.Refuse("is not supported; use json, json_object, regex or choice")
		}
	})
	if v := outputs.Get("json_object"); v.Bool(false) {
		choose(v, &generate.Constraint{Kind: generate.AnyObject})
	}
	for _, form := range []string{"json", "regex", "choice"} {
		for _, v := range []field.Value{outputs.Get(form), body.Get("guided_" + form)} {
			if v.Present() {
				choose(v, readForm(form, v))
			}
		}
	}
	return chosen
}

func readResponseFormat(format field.Object) *generate.Constraint {
	if !format.Present() {
		return nil
	}
	switch format.Get("type").Required().OneOf("text", "json_object", "json_schema") {
	case "json_object":
		return schemaOrAnyObject(format.Get("schema"))
	case "json_schema":
		// Only OpenAI's completion routes nest the schema.
		holder := format
		if nested := format.Get("json_schema"); format.Name() == "response_format" && (nested.Present() || !format.Get("schema").Present()) {
			holder = nested.Required().Object()
		}
		schema := holder.Get("schema").Required()
		return newConstraint(generate.Schema, schema, schema.Raw())
	}
	return nil
}

// schemaOrAnyObject reads a schema as llama-server does, where an absent or empty one means any object.
func schemaOrAnyObject(v field.Value) *generate.Constraint {
	if v.IsEmpty() {
		return &generate.Constraint{Kind: generate.AnyObject}
	}
	return readForm("json", v)
}

func readForm(form string, v field.Value) *generate.Constraint {
	switch {
	case form == "regex":
		return newConstraint(generate.Regex, v, v.Text())
	case form == "choice":
		c := newConstraint(generate.OneOf, v, "")
		// A longer list is refused for its size, without being read.
		if c.SentBytes <= grammar.MaxSchemaBytes {
			c.Options = v.Texts(maxOptions)
		}
		return c
	case v.IsString():
		return newConstraint(generate.Schema, v, v.Text())
	}
	return newConstraint(generate.Schema, v, v.Raw())
}

func newConstraint(kind generate.ConstraintKind, v field.Value, source string) *generate.Constraint {
	return &generate.Constraint{Kind: kind, Source: source, SentBytes: len(v.Raw()), Field: NameOf(v)}
}
