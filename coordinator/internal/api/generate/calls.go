package generate

import (
	"cmp"
	"strings"
	"sync"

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
	if format.IsJSON() {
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
func callsGrammar(c *compiler, tools *Tools) (*grammar.Grammar, error) {
	if len(tools.Callable) > grammar.MaxAlternatives {
		return nil, tools.Field.errorf("has more than the %d items that a grammar can choose among", grammar.MaxAlternatives)
	}
	format := c.callFormat
	var options []*grammar.Grammar
	var before, after string
	for _, t := range tools.Callable {
		constraint := *cmp.Or(t.Arguments, &Constraint{Kind: AnyObject})
		if !format.IsJSON() {
			if !format.Function.CanName(t.Name) {
				return nil, tools.Field.errorf("has the name %.60q, which cannot be written in this model's call format", t.Name)
			}
			constraint.elements = new(grammar.Elements(format.Parameter))
		}
		arguments, err := c.compile(&constraint)
		if err != nil {
			return nil, err
		}
		before, after = format.Frame(t.Name, quote(t.Name))
		options = append(options, grammar.Sequence(grammar.Literal(before), arguments))
	}
	call := grammar.Sequence(grammar.Alternatives(options...), grammar.Literal(after))
	if tools.IsSingle {
		return call, nil
	}
	return grammar.Sequence(call, grammar.Repeat(grammar.Sequence(grammar.Literal(format.Separator), call), 0, grammar.Unbounded)), nil
}

// buildElements is build for arguments that are written as elements.
func buildElements(constraint *Constraint, effort grammar.Effort) (*grammar.Grammar, grammar.Effort, error) {
	switch constraint.Kind {
	case EmptyObject:
		return grammar.Literal(""), 0, nil
	case AnyObject:
		return anyElements(*constraint.elements), 0, nil
	default:
		return effort.Elements(constraint.Source, *constraint.elements)
	}
}

// anyElements matches any arguments. A request may have hundreds of tools that are not strict, and they share it.
var anyElements = memoize(func(tags grammar.Elements) *grammar.Grammar {
	g, _, err := grammar.Full.Elements(`{"type":"object","additionalProperties":{"type":"string"}}`, tags)
	if err != nil {
		panic(err)
	}
	return g
})

// amidText lets a reply be any text, but holds whatever starts like a call to the calls' grammar.
func amidText(calls *grammar.Grammar, format *reply.CallFormat) *grammar.Grammar {
	if !format.HasTags() {
		return grammar.Alternatives(calls, textWithoutBrace())
	}
	return grammar.Sequence(textWithoutTag(format.Open), grammar.Repeat(calls, 0, 1))
}

var textWithoutBrace = sync.OnceValue(func() *grammar.Grammar { return mustRegex(`\s*(?:[^{\s](?s:.*))?`) })

// textWithoutTag matches text in which no "<" is followed by the rest of a tag, which is a word in angle brackets.
var textWithoutTag = memoize(func(tag string) *grammar.Grammar {
	rest := tag[1:]
	pattern := `(?:[^<>][^<]*)?`
	for i := len(rest) - 2; i >= 0; i-- {
		letter := rest[i : i+1]
		pattern = `(?:[^<` + letter + `][^<]*|` + letter + pattern + `)?`
	}
	return mustRegex(`[^<]*(?:<` + pattern + `)*`)
})

// memoize keeps every result, so its keys must come from the call formats and never from a request.
func memoize[K comparable](build func(K) *grammar.Grammar) func(K) *grammar.Grammar {
	var mu sync.Mutex
	built := map[K]*grammar.Grammar{}
	return func(key K) *grammar.Grammar {
		mu.Lock()
		defer mu.Unlock()
		if built[key] == nil {
			built[key] = build(key)
		}
		return built[key]
	}
}

func mustRegex(pattern string) *grammar.Grammar {
	g, err := grammar.Regex(pattern)
	if err != nil {
		panic(err)
	}
	return g
}
