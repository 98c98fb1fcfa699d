// Package jinja runs the Jinja of chat templates, in the environment that transformers sets up: trim_blocks,
// lstrip_blocks, loop controls, no escaping, and a sandbox in which lists and dicts cannot change.
//
// A prompt that is off by one space is a different prompt, so values behave as Python's do. They are nil (None),
// bool, int, float64, string, []any, *Dict and a few unexported types. Inheritance and includes are not supported.
//
// The parser turns a template into closures. Inside the package an error is a panic, which Parse and Render return.
package jinja

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Template is immutable, and safe for concurrent use.
type Template struct{ body statement }

// Parse compiles a template.
func Parse(source string) (t *Template, err error) {
	defer catch(&err)
	p := parser{tokens: lex(source)}
	body, _ := p.block()
	return &Template{body}, nil
}

// Render runs the template. It does not change the variables.
func (t *Template) Render(ctx context.Context, variables map[string]any) (text string, err error) {
	defer catch(&err)
	given := &scope{variables: variables, parent: &scope{variables: globals}, run: &run{ctx: ctx}}
	return given.child().capture(t.body), nil
}

type failure string

func fail(format string, args ...any) failure { return failure(fmt.Sprintf(format, args...)) }

func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = errors.New(string(cause))
	default: // a template is not ours, and must not end the process
		*err = fmt.Errorf("template failed: %v", cause)
	}
}

// Limits on one rendering. Templates recurse on the shape of a tool's schema, which is the user's to choose.
const (
	maxCallDepth = 256
	maxSteps     = 10_000_000 // loop iterations and macro calls
	maxTextBytes = 64 << 20
)

// run is the state of one rendering.
type run struct {
	ctx          context.Context
	out          *strings.Builder
	depth, steps int
}

func (r *run) write(text string) {
	checkSize(r.out.Len() + len(text))
	r.out.WriteString(text)
}

func (r *run) step() {
	if err := r.ctx.Err(); err != nil {
		panic(failure(err.Error()))
	}
	if r.steps++; r.steps > maxSteps {
		panic(fail("the template takes over %d steps", maxSteps))
	}
}

func checkSize(bytes int) {
	if bytes > maxTextBytes {
		panic(fail("the template makes over %d MiB of text", maxTextBytes>>20))
	}
}

type scope struct {
	variables map[string]any
	parent    *scope
	*run
}

func (s *scope) child() *scope { return &scope{variables: map[string]any{}, parent: s, run: s.run} }

func (s *scope) get(name string) any {
	for ; s != nil; s = s.parent {
		if v, ok := s.variables[name]; ok {
			return v
		}
	}
	return undefined(name)
}

// capture returns what body writes.
func (s *scope) capture(body statement) string {
	outer, inner := s.out, new(strings.Builder)
	s.out = inner
	body(s)
	s.out = outer
	return inner.String()
}
