package grammar

import "slices"

const maxIndent = 40

// White space is bounded, since a small model that may write it without end often does.
var (
	space = optional(either(literal(" "), pair(literal("\n"), repeat(oneByte(setOf(" \t")), 0, maxIndent))))
	comma = pair(literal(","), space)
	colon = pair(literal(":"), optional(literal(" ")))
)

type brackets struct{ open, close *node }

var (
	objectBrackets = brackets{literal("{"), literal("}")}
	arrayBrackets  = brackets{literal("["), literal("]")}
)

// enclose matches the brackets with entries between them, or with none.
func (b brackets) enclose(entries *node, mayBeEmpty bool) *node {
	inside := sequence(entries, space, b.close)
	if mayBeEmpty {
		inside = either(inside, b.close)
	}
	return sequence(b.open, space, inside)
}

func (b brackets) around(entries []*node) *node {
	list := nothing
	for _, entry := range slices.Backward(entries) {
		list = followed(entry, comma, list, list == nothing)
	}
	return b.enclose(list, len(entries) == 0)
}

// followed matches an entry and then, after a separator, more.
func followed(entry, separator, more *node, mayStop bool) *node {
	if mayStop {
		return pair(entry, optional(pair(separator, more)))
	}
	return sequence(entry, separator, more)
}

// several matches an entry from least to most times, and at least once.
func several(entry, separator *node, least, most int) *node {
	least, most = fewer(least, most)
	return pair(entry, repeat(pair(separator, entry), least, most))
}

func member(name, value *node) *node { return sequence(name, colon, value) }

// A notation is a way to write an object. Names and values must satisfy all of their schemas.
type notation interface {
	declared(name string, values []*schema) *node
	extra(name, values []*schema) *node
	list(members *selection) *node
}

// notation is how the compiler's objects are written.
func (c *compiler) notation() notation {
	if c.quoting != "" {
		return bareKeyNotation{c}
	}
	return jsonNotation{c}
}

type jsonNotation struct{ c *compiler }

func (n jsonNotation) declared(name string, values []*schema) *node {
	return member(literal(quoteJSON(name)), n.c.value(values...))
}

func (n jsonNotation) extra(name, values []*schema) *node {
	return member(n.c.value(name...), n.c.value(values...))
}

func (jsonNotation) list(members *selection) *node { return members.in(objectBrackets) }

// members matches the objects of a branch.
func (c *compiler) members(b branch, written notation) *node {
	shape := c.resolver.objectShape(b)
	if c.err != nil || shape.count.least > shape.count.most {
		return nothing
	}
	var nameRules []*schema
	for _, s := range b.parts {
		switch {
		case len(shape.names)-len(shape.required) > MaxAlternatives:
			return c.refuse(s, `"properties" has over %d that are not required`, MaxAlternatives)
		case s.patterned != nil && len(shape.names) > 0:
			return c.refuse(s, `"patternProperties" is not supported together with "properties" or "required"`)
		case shape.open && s.members.least > len(shape.names)+1:
			return c.refuse(s, `"minProperties" above %d is not supported here, as names could repeat`, len(shape.names)+1)
		case s.propertyNames != nil:
			nameRules = append(nameRules, s.propertyNames)
		}
	}
	members := selection{extra: nothing, count: shape.count}
	var validNames *node
	if nameRules != nil {
		validNames = c.value(c.propertyName(nameRules, nil)...)
	}
	for _, name := range shape.names {
		entry := nothing
		if c.spend(12+len(b.parts)*(1+len(name)/4096)) && (validNames == nil || matches(c.budget, validNames, c.quoting.quoted(name))) {
			entry = written.declared(name, b.property(name))
		}
		members.add(entry, shape.required[name])
	}
	if shape.open {
		members.extra = written.extra(c.extraMember(b, shape.names, nameRules))
	}
	return written.list(&members)
}

// extraMember returns the schemas of the name and the value of a property that is not declared.
func (c *compiler) extraMember(b branch, declared []string, nameRules []*schema) (name, values []*schema) {
	var names []automaton
	for _, s := range b.parts {
		if s.patterned != nil {
			names, values = append(names, s.patterned.names), append(values, s.patterned.schema)
		} else {
			values = append(values, s.additional)
		}
	}
	if len(declared) > 0 {
		names = append(names, allBut(c.budget, declared))
	}
	return c.propertyName(nameRules, names), values
}

func (c *compiler) propertyName(rules []*schema, automata []automaton) []*schema {
	s := c.parser.schemaOfTypes(nil, "propertyNames", stringType)
	s.hinted = stringType
	s.automata = automata
	return append(slices.Clip(rules), s)
}

func (c *compiler) array(b branch) *node {
	count, fixed := noBounds, 0
	var unique *schema
	for _, s := range b.parts {
		count, fixed = count.and(s.items), max(fixed, len(s.prefix))
		if s.uniqueItems {
			unique = s
		}
	}
	switch {
	case count.least > count.most:
		return nothing
	case unique != nil && count.most > 1:
		return c.set(b, unique, count, fixed)
	}
	list, left := nothing, count.most
	if left != Unbounded {
		left -= fixed
	}
	if left > 0 {
		list = several(c.value(b.item(fixed)...), comma, count.least-fixed, left)
	}
	for i := min(fixed, count.most) - 1; i >= 0 && c.spend(4+len(b.parts)); i-- {
		list = followed(c.value(b.item(i)...), comma, list, i+1 >= count.least)
	}
	return arrayBrackets.enclose(list, count.least == 0)
}

func (b branch) item(i int) (schemas []*schema) {
	for _, s := range b.parts {
		if i < len(s.prefix) {
			schemas = append(schemas, s.prefix[i])
		} else {
			schemas = append(schemas, s.rest)
		}
	}
	return schemas
}
