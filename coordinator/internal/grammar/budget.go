package grammar

import (
	"errors"
	"fmt"
)

// maxWork bounds the time and memory of compiling. A unit is about what making one node costs.
const maxWork = 250_000

var errTooComplex = errors.New("too complex to enforce: use fewer or simpler properties, patterns and unions, or smaller counts")

// A budget counts the work of compiling one grammar, and keeps the first error. After that, every step returns quickly
// with something that is not used.
type budget struct {
	work int
	err  error
}

// spend reports whether compiling may go on.
func (b *budget) spend(work int) bool {
	b.work += work
	if b.work > maxWork && b.err == nil {
		b.err = errTooComplex
	}
	return b.err == nil
}

// textWork is the work of hashing or copying names, which is nothing unless they are long.
func textWork(names []string) (work int) {
	for _, name := range names {
		work += len(name) / 32
	}
	return work
}

func (b *budget) refuse(s *schema, format string, args ...any) *node {
	if b.err == nil {
		b.err = fmt.Errorf("at %.200q: %s", s.path(), fmt.Sprintf(format, args...))
	}
	return nothing
}

func (b *budget) finish(root *node, ifNothing string) (*Grammar, error) {
	if b.err != nil {
		return nil, b.err
	}
	if root == nothing {
		return nil, errors.New(ifNothing)
	}
	return &Grammar{root: root}, nil
}
