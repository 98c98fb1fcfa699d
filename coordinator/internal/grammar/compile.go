package grammar

import "slices"

// A compiler turns the branches of one document's schemas into nodes.
type compiler struct {
	*budget
	parser   *schemaParser
	resolver resolver
	machines *machineBuilder
	strings  *stringBuilder
	quoting  quoting
	// documentHash tells this document's recursive nodes from those of others.
	documentHash uint64

	// These hold the nodes of one pass, by the key of their branch. A node is nil in built while it is being built.
	built, recursions map[string]*node
	// previous is what the pass before built.
	previous map[string]*node
}

func newCompiler(cost *budget, document *value, documentHash uint64, mark quoting) *compiler {
	patterns := newPatternCache(cost)
	machines := newMachineBuilder(cost)
	return &compiler{
		budget:       cost,
		parser:       newSchemaParser(cost, patterns, document),
		resolver:     resolver{cost},
		machines:     machines,
		strings:      &stringBuilder{budget: cost, patterns: patterns, machines: machines, quoting: mark, built: map[stringKey]*node{}},
		quoting:      mark,
		documentHash: documentHash,
	}
}

// root compiles the document. Where a schema contains itself, its node is needed before it is known whether it matches
// anything, and how it begins. So the first pass assumes that it matches nothing, and each further pass assumes what
// the one before found, until the assumptions hold.
func (c *compiler) root(top func(*compiler, *schema) *node) *node {
	s := c.parser.parse(c.parser.document, nil, "#")
	for c.err == nil {
		c.previous, c.built, c.recursions = c.built, map[string]*node{}, map[string]*node{}
		root, settled := top(c, s), true
		for key, recursion := range c.recursions {
			settled = settled && recursion.first == c.built[key].first
			if recursion != nothing {
				recursion.left = c.built[key]
			}
		}
		if settled {
			return root
		}
	}
	return nothing
}

// value matches JSON that satisfies all of some schemas.
func (c *compiler) value(schemas ...*schema) *node {
	var options []*node
	for _, b := range c.resolver.branches(schemas) {
		options = append(options, c.branch(b))
	}
	return either(options...)
}

func (c *compiler) branch(b branch) *node {
	b = c.resolver.excludeRivals(b)
	if !c.spend(4 + len(b.parts) + textWork(b.forced)) {
		return nothing
	}
	key := b.key()
	n, started := c.built[key]
	if !started {
		c.built[key] = nil
		n = c.build(b)
		c.built[key] = n
	}
	if n != nil {
		return n
	}
	if c.recursions[key] == nil {
		c.recursions[key] = nothing
		if before := c.previous[key]; before != nil && before != nothing {
			hash := mix(recursiveNode, c.documentHash, hashOf([2]string{key, string(c.quoting)}))
			c.recursions[key] = &node{kind: recursiveNode, left: nothing, first: before.first, hash: hash}
		}
	}
	return c.recursions[key]
}

func (c *compiler) build(b branch) *node {
	if values, ok := c.enumerate(b); ok {
		return c.values(values)
	}
	return c.ofTypes(b, b.generatedTypes())
}

var (
	quote    = literal(`"`)
	null     = literal("null")
	booleans = either(literal("true"), literal("false"))
)

func (c *compiler) ofTypes(b branch, allowed types) *node {
	var options []*node
	if allowed&stringType != 0 {
		options = append(options, c.strings.quoted(b))
	}
	if allowed&numberType != 0 {
		options = append(options, either(numberNodes(c.budget, b, allowed&fractionType == 0)))
	}
	if allowed&objectType != 0 {
		options = append(options, c.members(b, c.notation()))
	}
	if allowed&arrayType != 0 {
		options = append(options, c.array(b))
	}
	if allowed&booleanType != 0 {
		options = append(options, booleans)
	}
	if allowed&nullType != 0 {
		options = append(options, null)
	}
	return either(options...)
}

// enumerate returns the values that a branch with enum or const allows, and false for any other branch.
func (c *compiler) enumerate(b branch) (values []*value, ok bool) {
	var enums []enum
	var hinted types
	for _, s := range b.parts {
		enums, hinted = append(enums, s.enums...), hinted|s.hinted
	}
	if len(enums) == 0 {
		return nil, false
	}
	allowed := b.types()
	others := c.ofTypes(b, allowed&hinted) // the other keywords must hold too
	for i, v := range enums[0].values {
		key := enums[0].keys[i]
		if !c.spend(3 + len(enums) + v.size/8 + v.nodes) {
			break
		}
		if v.kind&allowed == 0 || slices.ContainsFunc(enums, func(e enum) bool { return !e.has[key] }) {
			continue
		}
		if v.kind&hinted == 0 || matches(c.budget, others, c.quoting.spelled(v)) {
			values = append(values, v)
		}
	}
	return values, true
}

func (c *compiler) values(values []*value) *node {
	var texts []string
	var options []*node
	for _, v := range values {
		var parts []*node
		switch {
		case len(values) > MaxAlternatives: // too many to follow side by side, so they go into the trie without white space
			texts = append(texts, c.quoting.compact(v))
		case v.kind == arrayType:
			for _, item := range v.items {
				parts = append(parts, c.values([]*value{item}))
			}
			options = append(options, arrayBrackets.around(parts))
		case v.kind == objectType:
			for _, name := range v.names {
				parts = append(parts, member(literal(c.quoting.name(name)), c.values([]*value{v.members[name]})))
			}
			options = append(options, objectBrackets.around(parts))
		default:
			texts = append(texts, c.quoting.compact(v))
		}
	}
	return either(append(options, literals(texts))...)
}

// matches reports whether a node matches the whole of a text.
func matches(cost *budget, n *node, text string) bool {
	var d deriver
	for i := 0; i < len(text) && n != nothing; i++ {
		d.work = 0
		if n = d.step(n, text[i]); !cost.spend(1 + d.work/8) {
			return false
		}
	}
	return n.nullable
}
