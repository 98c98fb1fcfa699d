package grammar

// BareKeys is like JSONSchema, for values whose names have no quotes, and whose strings stand unescaped between two
// of a mark.
func (e Effort) BareKeys(source, mark string) (*Grammar, Effort, error) {
	return e.schema(bareKeysOp, []string{source, mark}, quoting(mark), anyValue)
}

// notInBareNames has the characters that would end a name early, or make it a string.
const notInBareNames = ":,{}[]<\"' \t\r\n"

type bareKeyNotation struct{ c *compiler }

func (n bareKeyNotation) declared(name string, values []*schema) *node {
	return member(literal(n.c.quoting.name(name)), n.c.value(values...))
}

func (n bareKeyNotation) extra(name, values []*schema) *node {
	return member(n.c.bareName(name, notInBareNames), n.c.value(values...))
}

func (bareKeyNotation) list(members *selection) *node { return members.in(objectBrackets) }
