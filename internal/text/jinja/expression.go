package jinja

import (
	"strconv"
	"strings"
)

type expression func(*scope) any

func constant(value any) expression { return func(*scope) any { return value } }

func evaluate(s *scope, list []expression) []any {
	values := newList(s.budget, len(list))
	for i, e := range list {
		values[i] = s.eval(e)
	}
	return values
}

// tuple parses one item, or several with commas between.
func (p *parser) tuple(item func() expression) expression {
	list := []expression{item()}
	if !p.at(",") {
		return list[0]
	}
	for p.accept(",") && !p.at(")", "}}", "%}") {
		list = append(list, item())
	}
	return func(s *scope) any { return tuple(evaluate(s, list)) }
}

func (p *parser) commaSeparated(end string, item func()) {
	for !p.at(end) {
		if item(); !p.accept(",") {
			break
		}
	}
	p.expect(end)
}

// From here down, each function parses what binds tighter than the one before.

func (p *parser) expression() expression {
	defer p.nest()()
	value := p.or()
	for p.accept("if") {
		then, condition, otherwise := value, p.or(), constant(undefined("the missing else"))
		if p.accept("else") {
			otherwise = p.expression()
		}
		value = func(s *scope) any {
			if truthy(s.eval(condition)) {
				return s.eval(then)
			}
			return s.eval(otherwise)
		}
	}
	return value
}

func (p *parser) or() expression {
	return p.shortCircuit("or", func() expression { return p.shortCircuit("and", p.not) })
}

func (p *parser) shortCircuit(operator string, operand func() expression) expression {
	left := operand()
	if !p.accept(operator) {
		return left
	}
	defer p.nest()()
	right := p.shortCircuit(operator, operand)
	return func(s *scope) any {
		if value := s.eval(left); truthy(value) == (operator == "or") {
			return value
		}
		return s.eval(right)
	}
}

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	operand := p.not()
	return func(s *scope) any { return !truthy(s.eval(operand)) }
}

func (p *parser) comparison() expression {
	first := p.binary(0)
	var operators []string
	var operands []expression
	for p.at("==", "!=", "<", "<=", ">", ">=", "in") || p.atPair("not", "in") {
		operator := p.next().text
		if operator == "not" {
			operator += " " + p.next().text
		}
		operators, operands = append(operators, operator), append(operands, p.binary(0))
	}
	if operators == nil {
		return first
	}
	return func(s *scope) any {
		left := s.eval(first)
		for i, operator := range operators {
			right := s.eval(operands[i])
			if !holds(s.budget, operator, left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

var binaryLevels = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expression {
	if level == len(binaryLevels) {
		return p.filtered(p.unary())
	}
	value := p.binary(level + 1)
	for p.at(binaryLevels[level]...) {
		operator := p.next().text
		left, right := value, p.binary(level+1)
		value = func(s *scope) any { return operate(s.budget, operator, s.eval(left), s.eval(right)) }
	}
	return value
}

func (p *parser) filtered(value expression) expression {
	for {
		switch {
		case p.accept("|"):
			value = p.filter(value)
		case p.accept("is"):
			value = p.test(value)
		default:
			return value
		}
	}
}

// filter leaves an unknown name to fail when it is reached, since Jinja allows one in a branch not taken.
func (p *parser) filter(input expression) expression {
	name, args := p.name(), p.arguments()
	return func(s *scope) any { return applyFilter(s.budget, name, s.eval(input), args(s)) }
}

func (p *parser) test(input expression) expression {
	negated := p.accept("not")
	name := p.name()
	var args func(*scope) arguments
	if kind := p.tokens[0].kind; kind != punctuation && !p.at("else", "or", "and", "is", "if") || p.at("[", "{") {
		operand := p.postfix(p.primary())
		args = func(s *scope) arguments { return arguments{positional: []any{s.eval(operand)}} }
	} else {
		args = p.arguments()
	}
	return func(s *scope) any { return applyTest(s.budget, name, s.eval(input), args(s)) != negated }
}

func (p *parser) unary() expression {
	if !p.at("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.nest()()
	operator, operand := p.next().text, p.unary()
	return func(s *scope) any { return operate(s.budget, operator, 0, s.eval(operand)) }
}

func (p *parser) postfix(value expression) expression {
	for {
		object := value
		switch {
		case p.at("("):
			args := p.arguments()
			value = func(s *scope) any { return call(s.budget, s.eval(object), args(s)) }
		case p.accept("["):
			value = p.subscript(object)
		case !p.accept("."):
			return value
		case p.tokens[0].kind == numberToken:
			index := p.primary()
			value = func(s *scope) any { return getItem(s.budget, s.eval(object), s.eval(index)) }
		default:
			name := p.name()
			value = func(s *scope) any { return getAttribute(s.budget, s.eval(object), name) }
		}
	}
}

func (p *parser) subscript(object expression) expression {
	bounds := []expression{constant(nil), constant(nil), constant(nil)}
	colons := 0
	for ; ; colons++ {
		if !p.at(":", "]") {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return func(s *scope) any { return getItem(s.budget, s.eval(object), s.eval(bounds[0])) }
	}
	return func(s *scope) any {
		return getSlice(s.budget, s.eval(object), s.eval(bounds[0]), s.eval(bounds[1]), s.eval(bounds[2]))
	}
}

// arguments parses a list in parentheses, if one comes next.
func (p *parser) arguments() func(*scope) arguments {
	var positional, named []expression
	var names []string
	if p.accept("(") {
		p.commaSeparated(")", func() {
			if !p.atPair(p.tokens[0].text, "=") {
				positional = append(positional, p.expression())
				return
			}
			names = append(names, p.name())
			p.next()
			named = append(named, p.expression())
		})
	}
	return func(s *scope) arguments {
		a := arguments{positional: evaluate(s, positional)}
		for i, name := range names {
			a.named.put(s.budget, name, s.eval(named[i]))
		}
		return a
	}
}

var literals = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	switch t := p.tokens[0]; {
	case t.kind == nameToken:
		if value, ok := literals[p.next().text]; ok {
			return constant(value)
		}
		return func(s *scope) any { return s.get(t.text) }
	case t.kind == stringToken:
		var text strings.Builder
		for p.tokens[0].kind == stringToken {
			text.WriteString(p.next().text)
		}
		return constant(text.String())
	case t.kind == numberToken:
		return constant(parseNumber(strings.ReplaceAll(p.next().text, "_", "")))
	case p.accept("("):
		if p.accept(")") {
			return constant(tuple{})
		}
		inner := p.tuple(p.expression)
		p.expect(")")
		return inner
	case p.accept("["):
		var items []expression
		p.commaSeparated("]", func() { items = append(items, p.expression()) })
		return func(s *scope) any { return evaluate(s, items) }
	case p.accept("{"):
		return p.dict()
	}
	panic(p.expected("an expression"))
}

func (p *parser) dict() expression {
	var keys, values []expression
	p.commaSeparated("}", func() {
		keys = append(keys, p.expression())
		p.expect(":")
		values = append(values, p.expression())
	})
	return func(s *scope) any {
		d := emptyDict(s.budget)
		for i, key := range keys {
			d.put(s.budget, s.eval(key), s.eval(values[i]))
		}
		return d
	}
}

// parseNumber reads a literal that is known to be well formed.
func parseNumber(text string) any {
	if strings.ContainsAny(text, ".eE") {
		f, _ := strconv.ParseFloat(text, 64) // out of range is infinity, as in Python
		return f
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	nearest, _ := strconv.ParseFloat(text, 64)
	return bigInt{text, nearest}
}
