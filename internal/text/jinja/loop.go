package jinja

// A forLoop is a parsed for statement. Its filter and its ifEmpty may be nil.
type forLoop struct {
	bind           target
	source, filter expression
	body, ifEmpty  statement
}

func parseLoop(p *parser) statement {
	f := forLoop{bind: p.targets()}
	p.expect("in")
	f.source = p.tuple(p.or)
	if p.accept("if") {
		f.filter = p.expression()
	}
	p.loops++
	body, end := p.body("else", "endfor")
	p.loops--
	f.body = body
	if end == "else" {
		f.ifEmpty, _ = p.body("endfor")
	}
	return f.run
}

func (f *forLoop) run(s *scope) flow {
	loop := &loopState{forLoop: f, source: iterate(s.budget, s.eval(f.source)), scope: s.child()}
	if f.filter == nil {
		loop.items = loop.source
		loop.tested = len(loop.source)
	}
	s.budget.hold(loop)
	inner := s.child()
	pass := func(inner *scope) flow {
		inner.reset() // What one pass sets, the next does not see.
		inner.set("loop", loop)
		f.bind(inner, loop.items[loop.index])
		return f.body(inner)
	}
	for loop.has(loop.index+1) && inner.execute(pass) != breakLoop {
		loop.index++
	}
	if len(loop.items) == 0 && f.ifEmpty != nil {
		return s.child().execute(f.ifEmpty)
	}
	return proceed
}

// loopState is the value of the variable "loop".
type loopState struct {
	forLoop *forLoop
	scope   *scope // The filter runs in this scope.
	source  []any
	tested  int   // So many items of source have been through the filter.
	items   []any // These have passed it.
	index   int
}

// has reports whether the loop has n items. Its filter sees an item only then, so it can depend on what earlier passes set.
func (l *loopState) has(n int) bool {
	for len(l.items) < n && l.tested < len(l.source) {
		l.scope.execute(l.testNext)
	}
	return len(l.items) >= n
}

func (l *loopState) testNext(s *scope) flow {
	item := l.source[l.tested]
	l.tested++
	l.forLoop.bind(s, item)
	if truthy(s.eval(l.forLoop.filter)) {
		l.items = appendItem(s.budget, l.items, item)
	}
	return proceed
}

func (l *loopState) attribute(name string) any {
	switch name {
	case "length", "revindex", "revindex0":
		l.has(len(l.source))
	case "last", "nextitem":
		l.has(l.index + 2)
	}
	left := len(l.items) - l.index
	switch {
	case name == "index0":
		return l.index
	case name == "index":
		return l.index + 1
	case name == "revindex0":
		return left - 1
	case name == "revindex":
		return left
	case name == "first":
		return l.index == 0
	case name == "last":
		return left == 1
	case name == "length":
		return len(l.items)
	case name == "previtem" && l.index > 0:
		return l.items[l.index-1]
	case name == "nextitem" && left > 1:
		return l.items[l.index+1]
	case name == "cycle":
		return newFunction(l.scope.budget, l, func(_ *Budget, a arguments) any {
			return a.required(l.index%max(len(a.positional), 1), "value")
		})
	}
	return missing(l.scope.budget, "loop."+name[:min(len(name), maxNameBytes)])
}
