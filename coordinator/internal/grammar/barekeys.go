package grammar

import "strings"

// BareKeys is like JSONSchema, for values whose names have no quotes, and whose strings stand unescaped between two
// of a mark.
func (e Effort) BareKeys(source, mark string) (*Grammar, Effort, error) {
	return e.schema(bareKeysOp, []string{source, mark}, func(c *compiler, s *schema) *node {
		c.quoting = mark
		return c.value(s)
	})
}

// notInBareNames has the characters that would end a name early, or make it a string.
const notInBareNames = ":,{}[]<\"' \t\r\n"

type bareKeyNotation struct{ c *compiler }

func (n bareKeyNotation) declared(name string, values []*schema) *node {
	return member(literal(n.c.name(name)), n.c.value(values...))
}

func (n bareKeyNotation) extra(name, values []*schema) *node {
	return member(n.c.bareName(name, notInBareNames), n.c.value(values...))
}

func (bareKeyNotation) list(members *selection) *node { return members.in(objectBrackets) }

// quoted spells a string. One that has the mark in it can only be written as JSON.
func (c *compiler) quoted(text string) string {
	if c.quoting == "" || strings.Contains(text, c.quoting) {
		return quoteJSON(text)
	}
	return c.quoting + text + c.quoting
}

// name spells a property's name. A space within a bare one does no harm.
func (c *compiler) name(name string) string {
	isPlain := name != "" && name == strings.TrimSpace(name) && !strings.ContainsAny(strings.ReplaceAll(name, " ", ""), notInBareNames)
	if c.quoting != "" && isPlain {
		return name
	}
	return c.quoted(name)
}

// compact spells a value with no white space.
func (c *compiler) compact(v *value) string {
	var parts []string
	switch {
	case c.quoting == "":
	case v.kind == stringType:
		return c.quoted(v.text)
	case v.kind == arrayType:
		for _, item := range v.items {
			parts = append(parts, c.compact(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case v.kind == objectType:
		for _, name := range v.names {
			parts = append(parts, c.name(name)+":"+c.compact(v.members[name]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	return v.compact()
}

// spelled is compact, with a number as bounded ones are generated.
func (c *compiler) spelled(v *value) string {
	if v.number != nil {
		return plainSpelling(v)
	}
	return c.compact(v)
}
