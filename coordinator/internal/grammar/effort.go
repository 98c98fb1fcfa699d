package grammar

import "errors"

// Compiling takes about this much memory for each unit of work, and for each byte of the source.
const (
	bytesPerWork       = 48
	bytesPerSourceByte = 32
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

// Bytes estimates the memory that compiling a source of some length takes, if it spends all of the effort.
func (e Effort) Bytes(sourceBytes int) int64 {
	return bytesPerWork*int64(e) + bytesPerSourceByte*int64(sourceBytes)
}

// JSONSchema is like the function of that name, for a schema within MaxSchemaBytes. It also returns the effort spent.
func (e Effort) JSONSchema(source string) (*Grammar, Effort, error) {
	document, err := parseDocument([]byte(source))
	if err != nil {
		return nil, 0, err
	}
	return e.compile(func(c *compiler) (*Grammar, error) {
		c.document, c.documentHash = document, hashOf(source)
		return c.finish(c.root(), "no JSON value satisfies the schema")
	})
}

// Regex is like the function of that name. It also returns the effort spent.
func (e Effort) Regex(pattern string) (*Grammar, Effort, error) {
	return e.compile(func(c *compiler) (*Grammar, error) {
		a, err := c.parsePattern(pattern, false)
		if err != nil {
			return nil, err
		}
		return c.finish(c.text(a, asUTF8, 0, Unbounded), "the pattern matches no text")
	})
}

func (e Effort) compile(build func(*compiler) (*Grammar, error)) (*Grammar, Effort, error) {
	withheld := int(Full - e)
	c := newCompiler()
	c.work = withheld
	g, err := build(c)
	if e < Full && c.work > maxWork {
		return nil, e, ErrNeedsMore
	}
	return g, Effort(c.work - withheld), err
}
