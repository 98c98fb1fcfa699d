package generate

import (
	"cmp"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// signaturesOf returns the tools as a reply.Splitter needs them, charged to the request.
func signaturesOf(p payer, tools []Tool, format *reply.CallFormat) (map[string]reply.Signature, error) {
	const purpose = "reading its tools"
	signatures := map[string]reply.Signature{}
	size := 0
	for _, t := range tools {
		signatures[strings.Clone(t.Name)] = reply.Signature{}
		size += len(t.Parameters)
	}
	if format.Style != reply.Elements {
		return signatures, nil
	}
	kept := 0
	// This parses the schemas, as rendering does.
	err := p.spend(textCost(purpose, size, chat.MemoryToRender(size)), func() error {
		for _, t := range tools {
			s := reply.NewSignature(t.Parameters)
			signatures[strings.Clone(t.Name)] = s
			kept += s.Bytes()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return signatures, p.account.Reserve(int64(kept), purpose)
}

// callsGrammar matches one or more calls, written as the model's own template would write them.
func callsGrammar(c *compiler, s *shape) (*grammar.Grammar, error) {
	tools, format := s.tools, s.calls
	arguments, err := argumentsOf(c, tools, format)
	if err != nil {
		return nil, err
	}
	if format == reply.Harmony {
		return harmonyCall(tools.Callable, arguments), nil
	}
	idAfterName, idAfterArguments := idsOf(format)
	var options []*grammar.Grammar
	for i, t := range tools.Callable {
		before, _ := format.Frame(t.Name, quote(t.Name))
		name := grammar.Literal(strings.TrimPrefix(before[0], format.Open))
		options = append(options, grammar.Sequence(name, idAfterName, grammar.Literal(before[1]), arguments[i]))
	}
	_, after := format.Frame("", "")
	open := grammar.Literal(format.Open)
	call := grammar.Sequence(grammar.Alternatives(options...), idAfterArguments, grammar.Literal(after))
	calls := grammar.Sequence(open, call)
	if format.Style == reply.Elements && !s.isWhole() {
		calls = grammar.Sequence(optional(open), call)
	}
	if !tools.IsSingle {
		calls = grammar.Sequence(calls, grammar.Repeat(grammar.Sequence(grammar.Literal(format.Separator), open, call), 0, grammar.Unbounded))
	}
	if format.IsList {
		calls = grammar.Sequence(pattern(` ?\[`), calls, grammar.Literal("]"))
	}
	return grammar.Sequence(grammar.Literal(format.Start), calls, grammar.Literal(format.End)), nil
}

// idsOf matches the id that a model may give a call, in the one of two places that the format has it in.
func idsOf(format *reply.CallFormat) (afterName, afterArguments *grammar.Grammar) {
	const id = `[a-zA-Z0-9_-]{1,40}`
	none := grammar.Literal("")
	switch {
	case format.IDTag == "":
		return none, none
	case format.Style == reply.Named:
		return optional(grammar.Sequence(grammar.Literal(format.IDTag), pattern(id))), none
	}
	return none, optional(grammar.Sequence(grammar.Literal(format.IDTag), pattern(`"`+id+`"`)))
}

// argumentsOf has a grammar for the arguments of each tool that may be called.
func argumentsOf(c *compiler, tools *Tools, format *reply.CallFormat) (arguments []*grammar.Grammar, err error) {
	if len(tools.Callable) > grammar.MaxAlternatives {
		return nil, tools.Field.errorf("has more than the %d items that a grammar can choose among", grammar.MaxAlternatives)
	}
	for _, t := range tools.Callable {
		if !format.CanName(t.Name) {
			return nil, tools.Field.errorf("has the name %.60q, which cannot be written in this model's call format", t.Name)
		}
		constraint := *cmp.Or(t.Arguments, &Constraint{Kind: AnyObject})
		if format.Style == reply.Elements || format.StringMark != "" {
			constraint.notation = format
		}
		g, err := c.compile(&constraint)
		if err != nil {
			return nil, err
		}
		arguments = append(arguments, g)
	}
	return arguments, nil
}

// buildInNotation is build for arguments that are not written as JSON.
func buildInNotation(constraint *Constraint, effort grammar.Effort) (*grammar.Grammar, grammar.Effort, error) {
	format := constraint.notation
	switch {
	case constraint.Kind == AnyObject:
		return anyArguments(format), 0, nil
	case constraint.Kind == EmptyObject && format.Style == reply.Elements:
		return grammar.Literal(""), 0, nil
	case constraint.Kind == EmptyObject:
		return grammar.Literal("{}"), 0, nil
	}
	return compileInNotation(constraint.Source, format, effort)
}

func compileInNotation(schema string, format *reply.CallFormat, effort grammar.Effort) (*grammar.Grammar, grammar.Effort, error) {
	if format.Style == reply.Elements {
		return effort.Elements(schema, grammar.Elements(format.Parameter))
	}
	return effort.BareKeys(schema, format.StringMark)
}

// anyArguments is shared, since a request may have hundreds of tools that are not strict.
var anyArguments = memoize(func(format *reply.CallFormat) *grammar.Grammar {
	schema := `{"type":"object"}`
	if format.Style == reply.Elements {
		// Any text is a string there, so this takes every value, with one reading.
		schema = `{"type":"object","additionalProperties":{"type":"string"}}`
	}
	g, _, err := compileInNotation(schema, format, grammar.Full)
	if err != nil {
		panic(err)
	}
	return g
})
