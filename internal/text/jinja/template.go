// Package jinja runs the Jinja of chat templates, in the environment that transformers sets up: trim_blocks,
// lstrip_blocks, loop controls, no escaping, and a sandbox in which lists and dicts cannot change.
//
// It is written by hand because a prompt that is off by one space is a different prompt, and the Go library for Jinja
// that was tried gave another prompt than transformers for 62 of 82 published templates. So values behave as Python's
// do. They are nil (None), bool, int, float64, string, []any, *Dict and a few unexported types. Inheritance and
// includes are not supported.
//
// The parser turns a template into closures. Inside the package an error is a panic, which the exported functions
// return. A template is a program from a downloaded file, and its input comes from a client, so every operation pays
// a Budget before it works or allocates.
package jinja

import (
	"fmt"
)

// MaxSourceBytes bounds the work and memory of Parse. Published templates have some tens of KiB.
const MaxSourceBytes = 1 << 20

// Template is immutable, and safe for concurrent use.
type Template struct{ body statement }

// Parse compiles a template.
func Parse(source string) (t *Template, err error) {
	if len(source) > MaxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes, over the limit of %d MiB", len(source), MaxSourceBytes>>20)
	}
	defer catch(&err)
	p := parser{tokens: lex(source)}
	body, _ := p.block()
	return &Template{body}, nil
}

// Render runs the template. It does not change the variables. After an error the budget cannot be used again.
func (t *Template) Render(b *Budget, variables map[string]any) (text string, err error) {
	defer catch(&err)
	given := &scope{variables: variables, parent: &scope{variables: globals}, run: &run{budget: b}}
	top := given.child()
	b.recount(0)
	return top.capture(t.body), nil
}

type failure struct{ error }

func fail(format string, args ...any) failure { return failure{fmt.Errorf(format, args...)} }

func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = cause.error
	default: // A template is not ours, and must not end the process.
		*err = fmt.Errorf("template failed: %v", cause)
	}
}

// run is the state of one render.
type run struct {
	out    *buffer
	budget *Budget
}

type scope struct {
	variables map[string]any
	parent    *scope
	*run
}

// child returns a scope that counts as in use until the current expression or statement ends.
func (s *scope) child() *scope {
	s.budget.reserve(scopeBytes)
	inner := &scope{variables: map[string]any{}, parent: s, run: s.run}
	s.budget.hold(inner)
	return inner
}

func (s *scope) get(name string) any {
	for at := s; at != nil; at = at.parent {
		s.budget.spend(1)
		if v, ok := at.variables[name]; ok {
			return v
		}
	}
	return undefined(name)
}

func (s *scope) set(name string, value any) {
	s.budget.reserve(entryBytes)
	s.variables[name] = value
}

// reset forgets the scope's own variables. A map that has grown is replaced, since clearing it would take long.
func (s *scope) reset() {
	if len(s.variables) > smallDict {
		s.variables = map[string]any{}
	}
	clear(s.variables)
}

// eval returns a value that counts as in use until the enclosing expression or statement ends.
func (s *scope) eval(e expression) any {
	outer := s.budget.enter()
	value := e(s)
	s.budget.leave(outer)
	s.budget.hold(value)
	return value
}

func (s *scope) execute(body statement) flow {
	outer := s.budget.enter()
	next := body(s)
	s.budget.leave(outer)
	return next
}

// capture returns what body writes.
func (s *scope) capture(body statement) string {
	outer := s.out
	inner := &buffer{budget: s.budget}
	s.budget.hold(inner)
	s.out = inner
	s.execute(body)
	s.out = outer
	return inner.String()
}
