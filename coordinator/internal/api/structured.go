package api

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
)

const maxChoiceStrings = 1 << 16

// constrain gives the job the grammar that its fields ask for, if any. It reports whether that grammar
// fixes the whole reply, rather than only the calls within free text.
func (s *server) constrain(j *job, tools *toolSet, format field.Value) (whole bool) {
	c := compiler{expenses: j.expenses}
	c.readFormat(format.Object())
	c.readStructuredOutputs(j.body)
	g, whole := c.answer, c.answer != nil
	switch {
	case tools.choice == someTool:
		g, whole = c.calls(tools, s.dialect.calls), true
	case tools.choice == maybeTool && whole:
		g = grammar.Alternatives(g, c.calls(tools, s.dialect.calls))
	case tools.choice == maybeTool && slices.ContainsFunc(tools.all, func(t tool) bool { return t.strict }):
		g = amidText(c.calls(tools, s.dialect.calls), s.dialect.calls)
	case !whole:
		return false
	}
	for _, name := range []string{"ignore_eos", "min_tokens"} {
		if v := j.body.Get(name); !v.IsEmpty() {
			v.Refuse("cannot come with %s, whose grammar decides where the reply ends", c.source.Name())
		}
	}
	s.needTokenizer(c.source)
	if len(s.vocabulary.endTokens) == 0 {
		c.source.Refuse("needs an end-of-sequence token, and this model has none")
	}
	if j.body.Err() == nil && j.expenses.err == nil {
		j.sequence.Grammar = new(s.vocabulary.forMasks().Start(g))
	}
	return whole
}

// compiler builds one request's grammars.
type compiler struct {
	expenses *expenses
	spent    grammar.Effort
	source   field.Value      // the field that asked for one
	answer   *grammar.Grammar // of a reply that is not a call
	size     int              // bytes of schemas and patterns so far
}

func (c *compiler) readFormat(format field.Object) {
	if !format.Present() {
		return
	}
	switch format.Get("type").Required().OneOf("text", "json_object", "json_schema") {
	case "json_object":
		c.setAnswer(format.Value, grammar.JSONObject())
	case "json_schema":
		holder := format // the Responses API does not nest the schema
		if format.Name() == "response_format" {
			holder = format.Get("json_schema").Required().Object()
		}
		schema := holder.Get("schema").Required()
		c.setAnswer(format.Value, c.schema(schema, schema.Raw()))
	}
}

func (c *compiler) readStructuredOutputs(body field.Object) {
	outputs := body.Get("structured_outputs").Object()
	outputs.Members(maxContentParts, func(name string, v field.Value) {
		if !v.IsEmpty() && !slices.Contains([]string{"json", "json_object", "regex", "choice"}, name) {
			v.Refuse("is not supported; use json, json_object, regex or choice")
		}
	})
	if v := outputs.Get("json_object"); v.Bool(false) {
		c.setAnswer(v, grammar.JSONObject())
	}
	for _, form := range []string{"json", "regex", "choice"} {
		for _, v := range []field.Value{outputs.Get(form), body.Get("guided_" + form)} {
			if v.Present() {
				c.setAnswer(v, c.form(form, v))
			}
		}
	}
}

func (c *compiler) form(name string, v field.Value) *grammar.Grammar {
	switch {
	case name == "regex":
		return c.compile(v, func(e grammar.Effort) (*grammar.Grammar, grammar.Effort, error) { return e.Regex(v.Text()) })
	case name == "choice":
		return c.compile(v, func(grammar.Effort) (*grammar.Grammar, grammar.Effort, error) {
			var choices []string
			for _, item := range v.List(maxChoiceStrings) {
				choices = append(choices, item.Required().Text())
			}
			g, err := grammar.Choice(choices)
			return g, grammar.Effort(len(v.Raw())), err
		})
	case v.IsString():
		return c.schema(v, v.Text())
	}
	return c.schema(v, v.Raw())
}

func (c *compiler) setAnswer(v field.Value, g *grammar.Grammar) {
	if c.answer != nil {
		v.Refuse("cannot come with %s; send one of them", c.source.Name())
	}
	c.source, c.answer = v, g
}

func (c *compiler) schema(v field.Value, source string) *grammar.Grammar {
	return c.compile(v, func(e grammar.Effort) (*grammar.Grammar, grammar.Effort, error) { return e.JSONSchema(source) })
}

// compile never returns nil: once the request has a mistake, it returns a stand-in that is never used.
func (c *compiler) compile(v field.Value, build func(grammar.Effort) (*grammar.Grammar, grammar.Effort, error)) *grammar.Grammar {
	if c.size += len(v.Raw()); c.size > grammar.MaxSchemaBytes {
		v.Refuse("takes the request's schemas over the limit of %d KiB", grammar.MaxSchemaBytes>>10)
	}
	for _, effort := range []grammar.Effort{grammar.Light, grammar.Full / 4, grammar.Full} {
		if v.Err() != nil || c.expenses.err != nil {
			break
		}
		cost := budget.Cost{Purpose: "compiling its grammar"}
		if c.size > 16<<10 || c.spent+effort > 4*grammar.Light {
			cost.IsSlow, cost.ScratchBytes = true, effort.Bytes(len(v.Raw()))
		}
		var g *grammar.Grammar
		var spent grammar.Effort
		var err error
		c.expenses.spend(cost, func() { g, spent, err = build(effort) })
		c.spent += spent
		if g != nil {
			c.expenses.reserve(spent.Bytes(0), "its grammar")
			return g
		}
		if err != nil && !errors.Is(err, grammar.ErrNeedsMore) {
			v.Refuse("cannot be enforced: %v", err)
		}
	}
	return grammar.Literal("")
}

// calls matches one or more calls, written as the model's own template would write them.
func (c *compiler) calls(tools *toolSet, format reply.CallFormat) *grammar.Grammar {
	c.source = tools.source
	if len(tools.callable) > grammar.MaxAlternatives {
		c.source.Refuse("has more than the %d items that a grammar can choose among", grammar.MaxAlternatives)
		return grammar.Literal("")
	}
	var options []*grammar.Grammar
	var before, after, between string
	for _, t := range tools.callable {
		arguments := grammar.JSONObject()
		if t.strict || tools.choice == someTool {
			arguments = c.arguments(t.parameters)
		}
		before, after, between = callFrame(format, t.name)
		options = append(options, grammar.Sequence(grammar.Literal(before), arguments))
	}
	call := grammar.Sequence(grammar.Alternatives(options...), grammar.Literal(after))
	if tools.single {
		return call
	}
	return grammar.Sequence(call, grammar.Repeat(grammar.Sequence(grammar.Literal(between), call), 0, grammar.Unbounded))
}

// arguments matches only objects, whether or not the schema says so.
func (c *compiler) arguments(parameters field.Value) *grammar.Grammar {
	if parameters.IsEmpty() {
		return grammar.Literal("{}")
	}
	source := parameters.Raw()
	if parameters.Object().Get("type").OneOf("object") == "" {
		source = `{"type":"object",` + strings.TrimPrefix(source, "{")
	}
	return c.schema(parameters, source)
}

// amidText lets a reply be any text, but holds whatever starts like a call to the calls' grammar.
func amidText(calls *grammar.Grammar, format reply.CallFormat) *grammar.Grammar {
	if format == reply.Llama {
		return grammar.Alternatives(calls, textWithoutBrace())
	}
	return grammar.Sequence(textWithoutTag(), grammar.Repeat(calls, 0, 1))
}

var textWithoutBrace = sync.OnceValue(func() *grammar.Grammar { return mustRegex(`\s*(?:[^{\s](?s:.*))?`) })

// textWithoutTag matches text in which no "<" is followed by the rest of the opening tag.
var textWithoutTag = sync.OnceValue(func() *grammar.Grammar {
	rest := reply.CallOpen[1:]
	pattern := `(?:[^<>][^<]*)?`
	for i := len(rest) - 2; i >= 0; i-- {
		letter := rest[i : i+1]
		pattern = `(?:[^<` + letter + `][^<]*|` + letter + pattern + `)?`
	}
	return mustRegex(`[^<]*(?:<` + pattern + `)*`)
})

func mustRegex(pattern string) *grammar.Grammar {
	g, err := grammar.Regex(pattern)
	if err != nil {
		panic(err)
	}
	return g
}
