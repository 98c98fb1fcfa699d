package jinja

import (
	"strconv"
	"strings"
)

type expression func(*scope) any

func constant(value any) expression { return func(*scope) any { return value } }

func evaluate(s *scope, list []expression) []any {
	values := make([]any, len(list))
	for i, e := range list {
		values[i] = e(s)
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
	value := p.or()
	for p.accept("if") {
		then, condition, otherwise := value, p.or(), constant(undefined("the missing else"))
		if p.accept("else") {
			otherwise = p.expression()
		}
		value = func(s *scope) any {
			if truthy(condition(s)) {
				return then(s)
			}
			return otherwise(s)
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
	right := p.shortCircuit(operator, operand)
	return func(s *scope) any {
		if value := left(s); truthy(value) == (operator == "or") {
			return value
		}
		return right(s)
	}
}

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	operand := p.not()
	return func(s *scope) any { return !truthy(operand(s)) }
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
		left := first(s)
		for i, operator := range operators {
			right := operands[i](s)
			if !holds(operator, left, right) {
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
		value = func(s *scope) any { return operate(operator, left(s), right(s)) }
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
	return func(s *scope) any { return applyFilter(name, input(s), args(s)) }
}

func (p *parser) test(input expression) expression {
	negated := p.accept("not")
	name := p.name()
	var args func(*scope) arguments
	if kind := p.tokens[0].kind; kind != punctuation && !p.at("else", "or", "and", "is", "if") || p.at("[", "{") {
		operand := p.postfix(p.primary())
		args = func(s *scope) arguments { return arguments{positional: []any{operand(s)}} }
	} else {
		args = p.arguments()
	}
	return func(s *scope) any { return applyTest(name, input(s), args(s)) != negated }
}

func (p *parser) unary() expression {
	if !p.at("-", "+") {
		return p.postfix(p.primary())
	}
	operator, operand := p.next().text, p.unary()
	return func(s *scope) any { return operate(operator, 0, operand(s)) }
}

func (p *parser) postfix(value expression) expression {
	for {
		object := value
		switch {
		case p.at("("):
			args := p.arguments()
			value = func(s *scope) any { return call(object(s), args(s)) }
		case p.accept("["):
			value = p.subscript(object)
		case !p.accept("."):
			return value
		case p.tokens[0].kind == numberToken:
			index := p.primary()
			value = func(s *scope) any { return getItem(object(s), index(s)) }
		default:
			name := p.name()
			value = func(s *scope) any { return getAttribute(object(s), name) }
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
		return func(s *scope) any { return getItem(object(s), bounds[0](s)) }
	}
	return func(s *scope) any { return getSlice(object(s), bounds[0](s), bounds[1](s), bounds[2](s)) }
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
			a.named.Set(name, named[i](s))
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
		text := ""
		for p.tokens[0].kind == stringToken {
			text += p.next().text
		}
		return constant(text)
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
		d := new(Dict)
		for i, key := range keys {
			d.Set(key(s), values[i](s))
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
	return bigInt(text)
}
