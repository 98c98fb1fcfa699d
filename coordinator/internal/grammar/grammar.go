// Package grammar holds a model's output to a JSON schema, a regular expression or a list of choices, by saying
// which tokens may come next.
//
// A grammar is an expression over bytes. What may still follow some text is again such an expression, its
// derivative, so a state is an immutable value and needs no parser beside it. Every expression can be completed:
// parts that match nothing are removed as it is built, so output never runs into a dead end.
package grammar

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
)

// Limits on what is compiled. Beyond them, a fixed amount of work bounds the time.
const (
	MaxSchemaBytes  = 256 << 10 // also for all of a list of choices
	MaxSchemaDepth  = 128       // JSON objects and arrays inside each other
	MaxPatternBytes = 8 << 10
	MaxAlternatives = 250 // anyOf and oneOf branches of one value, or optional properties of one object
)

// Unbounded is the maximum of a Repeat that has none.
const Unbounded = math.MaxInt32

// Grammar is a set of texts, all valid UTF-8. It is immutable, and belongs to no vocabulary.
type Grammar struct {
	root *node
	work int // This is what compiling it took, which stands for its size.
	// origin and parts say how it was made.
	origin instruction
	parts  []*Grammar
}

// JSONObject matches any JSON object.
func JSONObject() *Grammar { return anyObject() }

var anyObject = sync.OnceValue(func() *Grammar {
	g, err := JSONSchema([]byte(`{"type":"object"}`))
	if err != nil {
		panic(err)
	}
	return g
})

// JSONSchema matches JSON that is valid under a schema, or names the keyword that it cannot enforce.
//
// It does not match every valid spelling. Required properties come in the schema's order, and undeclared ones only
// where the schema declares none or has additionalProperties. White space is a space, or one line break with an indent.
// Numbers have a bounded count of digits.
func JSONSchema(raw []byte) (*Grammar, error) {
	g, _, err := Full.JSONSchema(string(raw))
	return g, err
}

// Regex matches the texts that a pattern in RE2's syntax, with look-ahead, matches from start to end.
func Regex(pattern string) (*Grammar, error) {
	g, _, err := Full.Regex(pattern)
	return g, err
}

// Choice matches exactly one of some texts.
func Choice(choices []string) (*Grammar, error) {
	if len(choices) == 0 {
		return nil, errors.New("the list of choices is empty")
	}
	valid, size := make([]string, 0, min(len(choices), MaxSchemaBytes)), 0
	for _, choice := range choices {
		if size += len(choice) + len(`"",`); size > MaxSchemaBytes {
			return nil, fmt.Errorf("the choices have over %d bytes in all", MaxSchemaBytes)
		}
		valid = append(valid, strings.ToValidUTF8(choice, "\uFFFD"))
	}
	return &Grammar{root: literals(valid), origin: instruction{Op: choiceOp, Texts: choices}}, nil
}

// Literal matches one text.
func Literal(text string) *Grammar {
	const work = 8
	return &Grammar{root: literal(strings.ToValidUTF8(text, "\uFFFD")), work: work, origin: instruction{Op: literalOp, Texts: []string{text}}}
}

// Sequence matches its parts one after another.
func Sequence(parts ...*Grammar) *Grammar { return combine(sequenceOp, sequence, parts) }

// Alternatives matches any of one or more options. No more than MaxAlternatives of them may begin alike.
func Alternatives(options ...*Grammar) *Grammar { return combine(alternativesOp, either, options) }

// Repeat matches g from least to most times.
func Repeat(g *Grammar, least, most int) *Grammar {
	origin := instruction{Op: repeatOp, Least: least, Most: most}
	return &Grammar{root: repeat(g.root, least, min(most, Unbounded)), work: g.work, origin: origin, parts: []*Grammar{g}}
}

func combine(op operation, join func(...*node) *node, grammars []*Grammar) *Grammar {
	roots := make([]*node, len(grammars))
	work := 0
	for i, g := range grammars {
		roots[i] = g.root
		work += g.work
	}
	return &Grammar{root: join(roots...), work: work, origin: instruction{Op: op}, parts: slices.Clone(grammars)}
}
