package grammar

import (
	"slices"
	"strings"
)

// Elements is a way to write an object without JSON's punctuation. Each property is Start, its name, NameEnd,
// a line break, its value, a line break, End and a line break. A string is written as it is, and other values as JSON.
type Elements struct {
	Start, NameEnd, End string
}

// Elements is like JSONSchema, for a schema of an object that is written as elements.
func (e Effort) Elements(source string, tags Elements) (*Grammar, Effort, error) {
	return e.schema(elementsOp, []string{source, tags.Start, tags.NameEnd, tags.End}, "", func(c *compiler, s *schema) *node {
		var options []*node
		for _, b := range c.resolver.branches([]*schema{s}) {
			b = c.resolver.excludeRivals(b)
			if _, isEnum := c.enumerate(b); isEnum {
				return c.refuse(s, `"enum" and "const" are not supported for all of the arguments together in this model's call format`)
			}
			if b.types()&objectType != 0 {
				options = append(options, c.members(b, elementNotation{c, tags, s, textWithout(tags.End)}))
			}
		}
		return either(options...)
	})
}

// pythonWords are the other spellings that chat templates have shown to models.
var pythonWords = [][2]string{{"true", "True"}, {"false", "False"}, {"null", "None"}}

type elementNotation struct {
	c    *compiler
	tags Elements
	root *schema
	// text is what a string may be.
	text automaton
}

func (n elementNotation) declared(name string, values []*schema) *node {
	if name == "" || strings.ContainsAny(name, n.notInNames()) {
		return n.c.refuse(n.root, "the property name %.60q cannot be written in this model's call format", name)
	}
	return n.element(literal(name), values)
}

func (n elementNotation) extra(name, values []*schema) *node {
	return n.element(n.c.bareName(name, n.notInNames()), values)
}

// bareName matches the names that satisfy some schemas and have none of some characters.
func (c *compiler) bareName(schemas []*schema, forbidden string) *node {
	const maxNameLength = 256
	allowed := allRunes.without(runesOf([]rune(forbidden)))
	plain := automaton{{final: true, edges: []edge{{allowed, 0}}}}
	var names []*node
	for _, b := range c.resolver.branches(schemas) {
		names = append(names, c.bareString(c.resolver.excludeRivals(b), plain, bounds{1, maxNameLength}))
	}
	return either(names...)
}

func (n elementNotation) notInNames() string { return "\n" + n.tags.Start[:1] + n.tags.NameEnd }

func (n elementNotation) list(s *selection) *node {
	entries, mayBeEmpty := s.joinedBy(empty)
	if mayBeEmpty {
		return optional(entries)
	}
	return entries
}

func (n elementNotation) element(name *node, values []*schema) *node {
	var options []*node
	for _, b := range n.c.resolver.branches(values) {
		b = n.c.resolver.excludeRivals(b)
		options = append(options, n.c.bareString(b, n.text, noBounds), n.otherValue(b))
	}
	n.c.spend(12)
	return sequence(literal(n.tags.Start), name, literal(n.tags.NameEnd+"\n"), either(options...), literal("\n"+n.tags.End+"\n"))
}

// bareString matches, without quotes or escapes, the strings of a branch that are also in an automaton.
func (c *compiler) bareString(b branch, within automaton, length bounds) *node {
	if values, isEnum := c.enumerate(b); isEnum {
		valid := c.machines.text(within, asUTF8, length.least, length.most)
		var texts []string
		for _, v := range values {
			if v.kind == stringType && matches(c.budget, valid, v.text) {
				texts = append(texts, v.text)
			}
		}
		return literals(texts)
	}
	if b.generatedTypes()&stringType == 0 {
		return nothing
	}
	automata, own := c.strings.rules(b)
	for _, a := range automata {
		within = intersect(c.budget, within, a)
	}
	length = length.and(own)
	return c.machines.text(within, asUTF8, length.least, length.most)
}

// otherValue matches the values of a branch that are not strings.
func (n elementNotation) otherValue(b branch) *node {
	var asJSON *node
	if values, isEnum := n.c.enumerate(b); isEnum {
		asJSON = n.c.values(slices.DeleteFunc(values, func(v *value) bool { return v.kind == stringType }))
	} else {
		asJSON = n.c.ofTypes(b, b.generatedTypes()&^stringType)
	}
	options := []*node{asJSON}
	for _, word := range pythonWords {
		if matches(n.c.budget, asJSON, word[0]) {
			options = append(options, literal(word[1]))
		}
	}
	return either(options...)
}
