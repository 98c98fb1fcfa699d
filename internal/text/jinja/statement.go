package jinja

import "slices"

// A statement writes to its scope's output, and says how an enclosing loop goes on.
type statement func(*scope) flow

type flow int

const (
	proceed flow = iota
	breakLoop
	continueLoop
)

type parser struct {
	tokens []token
	loops  int // So many loops enclose the next token.
	depth  int
}

// maxNesting bounds the parser's recursion. Each elif, and each operand of "and" and "or", is one level.
const maxNesting = 1000

// nest enters a level, and returns the function that leaves it.
func (p *parser) nest() (leave func()) {
	p.depth++
	if p.depth > maxNesting {
		panic(fail("line %d: tags and expressions are nested over %d deep", p.tokens[0].line, maxNesting))
	}
	return func() { p.depth-- }
}

func (p *parser) next() token {
	t := p.tokens[0]
	if t.kind != endOfTemplate {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether one of some keywords or punctuation marks comes next.
func (p *parser) at(texts ...string) bool {
	t := p.tokens[0]
	return (t.kind == nameToken || t.kind == punctuation) && slices.Contains(texts, t.text)
}

func (p *parser) atPair(first, second string) bool {
	return p.at(first) && p.tokens[1].kind != stringToken && p.tokens[1].text == second
}

func (p *parser) accept(text string) bool {
	found := p.at(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expected(what string) failure {
	return fail("line %d: expected %s, found %.100q", p.tokens[0].line, what, p.tokens[0].text)
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		panic(p.expected(text))
	}
}

func (p *parser) name() string {
	if p.tokens[0].kind != nameToken {
		panic(p.expected("a name"))
	}
	return p.next().text
}

// block parses up to a tag that starts with one of the keywords in ends, and returns which. It consumes that keyword.
func (p *parser) block(ends ...string) (body statement, end string) {
	var list []statement
	for end == "" && p.tokens[0].kind != endOfTemplate {
		switch t := p.next(); {
		case t.kind == textToken:
			list = append(list, output(constant(t.text)))
		case t.text == "{{":
			list = append(list, output(p.tuple(p.expression)))
			p.expect("}}")
		case p.at(ends...):
			end = p.name()
		default:
			list = append(list, p.statement())
			p.expect("%}")
		}
	}
	if end == "" && len(ends) > 0 {
		panic(p.expected(ends[len(ends)-1]))
	}
	return func(s *scope) flow {
		for _, run := range list {
			if f := s.execute(run); f != proceed {
				return f
			}
		}
		return proceed
	}, end
}

// body closes the current tag and parses a block.
func (p *parser) body(ends ...string) (statement, string) {
	p.accept(":")
	p.expect("%}")
	return p.block(ends...)
}

func output(value expression) statement {
	return func(s *scope) flow {
		s.out.write(str(s.budget, s.eval(value)))
		return proceed
	}
}

// statement parses from a tag's keyword to just before the %} that ends the whole statement.
func (p *parser) statement() statement {
	defer p.nest()()
	line := p.tokens[0].line
	switch keyword := p.name(); {
	case keyword == "if":
		return p.conditional()
	case keyword == "for":
		return parseLoop(p)
	case keyword == "set":
		return p.set()
	case keyword == "macro":
		name := p.name()
		macro := p.macro(p.parameters(), "endmacro")
		return assign(variable(name), macro)
	case keyword == "call":
		return p.callBlock()
	case keyword == "filter":
		return output(p.filteredBlock(true, "endfilter"))
	case keyword == "generation": // it marks the assistant's text for training
		return output(p.filteredBlock(false, "endgeneration"))
	case keyword == "break" && p.loops > 0:
		return func(*scope) flow { return breakLoop }
	case keyword == "continue" && p.loops > 0:
		return func(*scope) flow { return continueLoop }
	default:
		panic(fail("line %d: the tag %q is misplaced or not supported", line, keyword))
	}
}

func (p *parser) conditional() statement {
	condition := p.tuple(p.expression)
	then, end := p.body("elif", "else", "endif")
	otherwise := func(*scope) flow { return proceed }
	switch end {
	case "elif":
		defer p.nest()()
		otherwise = p.conditional()
	case "else":
		otherwise, _ = p.body("endif")
	}
	return func(s *scope) flow {
		if truthy(s.eval(condition)) {
			return then(s)
		}
		return s.execute(otherwise)
	}
}

// A target is what a value is assigned to.
type target func(s *scope, value any)

func variable(name string) target { return func(s *scope, value any) { s.set(name, value) } }

func assign(to target, value expression) statement {
	return func(s *scope) flow {
		to(s, s.eval(value))
		return proceed
	}
}

func (p *parser) targets() target {
	list := []target{p.target()}
	for p.accept(",") {
		list = append(list, p.target())
	}
	if len(list) == 1 {
		return list[0]
	}
	return func(s *scope, value any) {
		s.budget.descend()
		defer s.budget.ascend()
		items := iterate(s.budget, value)
		if len(items) != len(list) {
			panic(fail("cannot unpack %d values into %d names", len(items), len(list)))
		}
		for i, bind := range list {
			bind(s, items[i])
		}
	}
}

func (p *parser) target() target {
	defer p.nest()()
	if p.accept("(") {
		inner := p.targets()
		p.expect(")")
		return inner
	}
	name := p.name()
	if !p.accept(".") {
		return variable(name)
	}
	field := p.name()
	return func(s *scope, value any) {
		ns, ok := s.get(name).(*namespace)
		if !ok {
			panic(fail("cannot set %s.%s: %s is not a namespace", name, field, name))
		}
		ns.fields.put(s.budget, field, value)
	}
}

func (p *parser) set() statement {
	to := p.targets()
	if p.accept("=") {
		return assign(to, p.tuple(p.expression))
	}
	return assign(to, p.filteredBlock(p.accept("|"), "endset"))
}

// filteredBlock parses a chain of filters, if there is one, and then the block whose text goes through them.
func (p *parser) filteredBlock(filtered bool, end string) expression {
	var body statement
	value := func(s *scope) any { return s.child().capture(body) }
	for ; filtered; filtered = p.accept("|") {
		value = p.filter(value)
	}
	body = p.detachedBody(end)
	return value
}

// detachedBody parses a block that break and continue cannot leave.
func (p *parser) detachedBody(end string) statement {
	loops := p.loops
	p.loops = 0
	body, _ := p.body(end)
	p.loops = loops
	return body
}

type parameter struct {
	name     string
	fallback expression
}

func (p *parser) parameters() (list []parameter) {
	p.expect("(")
	p.commaSeparated(")", func() {
		name := p.name()
		fallback := constant(undefined(name))
		if p.accept("=") {
			fallback = p.expression()
		}
		list = append(list, parameter{name, fallback})
	})
	return list
}

func (p *parser) macro(parameters []parameter, end string) expression {
	body := p.detachedBody(end)
	return func(outer *scope) any {
		return newFunction(outer.budget, outer, func(b *Budget, a arguments) any {
			s := outer.child()
			if caller, ok := a.named.Get("caller"); ok {
				s.set("caller", caller)
			}
			s.set("varargs", tuple(copyList(b, a.from(len(parameters)).positional)))
			for i, param := range parameters {
				value, given := a.lookup(i, param.name)
				if !given {
					value = s.eval(param.fallback)
				}
				s.set(param.name, value)
			}
			return s.capture(body)
		})
	}
}

func (p *parser) callBlock() statement {
	var parameters []parameter
	if p.at("(") {
		parameters = p.parameters()
	}
	callee := p.primary()
	args := p.arguments()
	caller := p.macro(parameters, "endcall")
	return output(func(s *scope) any {
		a := args(s)
		a.named.Set("caller", s.eval(caller))
		return call(s.budget, s.eval(callee), a)
	})
}
