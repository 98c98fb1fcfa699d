package grammar

import (
	"errors"
	"fmt"
	"strings"
)

// These bound the memory of compiling. A source of many tiny JSON values takes the most for its length, but their
// number is limited.
const (
	bytesPerWork       = nodeBytes
	bytesPerSourceByte = 160
	maxDocumentBytes   = maxSchemaValues << 10
	// The source is copied to be parsed, and for the grammar's recipe.
	sourceCopies = 2
)

// Effort is an amount of work for compiling. A short source can be costly, so a caller that must know the cost first
// tries a small effort, and then a larger one. A grammar is the same whatever effort it was compiled within.
type Effort int

// The efforts. A light one takes a millisecond or two, and a full one is what JSONSchema and Regex allow.
const (
	Light Effort = maxWork / 32
	Full  Effort = maxWork
)

// ErrNeedsMore says that a larger effort may succeed.
var ErrNeedsMore = errors.New("the grammar needs more work to compile")

// Bytes returns the most memory that compiling a source of some length takes, if it spends all of the effort.
// With a length of zero, it is what a grammar that took this effort keeps.
func (e Effort) Bytes(sourceBytes int) int64 {
	return bytesPerWork*int64(e) + min(bytesPerSourceByte*int64(sourceBytes), maxDocumentBytes) + sourceCopies*int64(sourceBytes)
}

// JSONSchema is like the function of that name. It also returns the effort spent.
func (e Effort) JSONSchema(source string) (*Grammar, Effort, error) {
	return e.schema(schemaOp, []string{source}, "", anyValue)
}

// anyValue writes the outermost value like any other.
func anyValue(c *compiler, s *schema) *node { return c.value(s) }

// schema compiles a document, whose outermost value is written as top has it. The document is the first of the texts.
func (e Effort) schema(op operation, texts []string, mark quoting, top func(*compiler, *schema) *node) (*Grammar, Effort, error) {
	source := texts[0]
	if len(source) > MaxSchemaBytes {
		return nil, 0, fmt.Errorf("the schema has %d bytes, over the limit of %d", len(source), MaxSchemaBytes)
	}
	document, err := parseDocument([]byte(source))
	if err != nil {
		return nil, 0, err
	}
	// The source may be a part of a request's body, which the grammar must not keep.
	texts[0] = strings.Clone(source)
	return e.compile(instruction{Op: op, Texts: texts}, func(cost *budget) (*Grammar, error) {
		c := newCompiler(cost, document, hashOf(source), mark)
		return cost.finish(c.root(top), "no JSON value satisfies the schema")
	})
}

// Regex is like the function of that name. It also returns the effort spent.
func (e Effort) Regex(pattern string) (*Grammar, Effort, error) {
	return e.compile(instruction{Op: regexOp, Texts: []string{pattern}}, func(cost *budget) (*Grammar, error) {
		a, err := parsePattern(cost, pattern, false)
		if err != nil {
			return nil, err
		}
		return cost.finish(newMachineBuilder(cost).text(a, asUTF8, 0, Unbounded), "the pattern matches no text")
	})
}

func (e Effort) compile(origin instruction, build func(*budget) (*Grammar, error)) (*Grammar, Effort, error) {
	withheld := int(Full - e)
	cost := &budget{work: withheld}
	g, err := build(cost)
	if e < Full && cost.work > maxWork {
		return nil, e, ErrNeedsMore
	}
	spent := cost.work - withheld
	if g != nil {
		g.work = spent
		g.origin = origin
	}
	return g, Effort(spent), err
}
