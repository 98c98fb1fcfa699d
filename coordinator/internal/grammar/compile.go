package grammar

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// maxWork bounds the time and memory of compiling. A unit is about what making one node costs.
const maxWork = 250_000

var errTooComplex = errors.New("too complex to enforce: use fewer or simpler properties, patterns and unions, or smaller counts")

// compiler keeps the first error. After it, every step returns quickly with something that is not used.
type compiler struct {
	err      error
	work     int
	moves    map[uint64]move
	patterns map[patternKey]automaton
	texts    map[stringKey]*node

	// quoting surrounds strings, which then have no escapes, and names are bare. It is empty for JSON.
	quoting string

	document     *value
	documentHash uint64
	parsed       map[*value]*schema
	lastID       int

	// For one pass, by branch.
	built      map[string]*node // nil while it is being built
	recursions map[string]*node
	previous   map[string]*node // what the pass before built
}

type patternKey struct {
	pattern  string
	anywhere bool
}

func newCompiler() *compiler {
	return &compiler{moves: map[uint64]move{}, patterns: map[patternKey]automaton{}, texts: map[stringKey]*node{}, parsed: map[*value]*schema{}}
}

// spend reports whether compiling may go on.
func (c *compiler) spend(work int) bool {
	if c.work += work; c.work > maxWork && c.err == nil {
		c.err = errTooComplex
	}
	return c.err == nil
}

// textWork is the work of hashing or copying names, which is nothing unless they are long.
func textWork(names []string) (work int) {
	for _, name := range names {
		work += len(name) / 32
	}
	return work
}

func (c *compiler) refuse(s *schema, format string, args ...any) *node {
	if c.err == nil {
		c.err = fmt.Errorf("at %.200q: %s", s.path(), fmt.Sprintf(format, args...))
	}
	return nothing
}

func (c *compiler) finish(root *node, ifNothing string) (*Grammar, error) {
	if c.err != nil {
		return nil, c.err
	}
	if root == nothing {
		return nil, errors.New(ifNothing)
	}
	return &Grammar{root: root}, nil
}

func (c *compiler) cachedPattern(pattern string, anywhere bool) (a automaton, err error) {
	key := patternKey{pattern, anywhere}
	if c.patterns[key] == nil {
		c.patterns[key], err = c.parsePattern(pattern, anywhere)
	}
	return c.patterns[key], err
}

// root compiles the document. Where a schema contains itself, its node is needed before it is known whether it matches
// anything, and how it begins. So the first pass assumes that it matches nothing, and each further pass assumes what
// the one before found, until the assumptions hold.
func (c *compiler) root(top func(*compiler, *schema) *node) *node {
	s := c.parse(c.document, nil, "#")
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
	for _, b := range c.branches(schemas) {
		options = append(options, c.branch(b))
	}
	return either(options...)
}

func (c *compiler) branch(b branch) *node {
	b = c.excludeRivals(b)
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
			hash := mix(recursiveNode, c.documentHash, hashOf([2]string{key, c.quoting}))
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
		options = append(options, c.quotedString(b))
	}
	if allowed&numberType != 0 {
		options = append(options, either(c.number(b, allowed&fractionType == 0)))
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

// stringRules returns the automata that a branch's strings must all be in, and the bounds on their length.
func (c *compiler) stringRules(b branch) (automata []automaton, length bounds) {
	length = noBounds
	for _, s := range b.parts {
		length, automata = length.and(s.length), append(automata, s.automata...)
		if pattern := formats[s.format]; pattern != "" {
			a, err := c.cachedPattern(pattern, false)
			if err != nil {
				c.refuse(s, `"format": %v`, err)
				return nil, length
			}
			automata = append(automata, a)
		}
	}
	return automata, length
}

func (c *compiler) quotedString(b branch) *node {
	automata, length := c.stringRules(b)
	// Generators repeat a format's pattern wherever it is used, and intersecting the two is costly.
	key := stringKey{length: length}
	if len(automata) == 0 || len(automata) > len(key.automata) || c.err != nil {
		return c.newString(automata, length)
	}
	for i, a := range automata {
		key.automata[i] = &a[0]
	}
	if c.texts[key] == nil {
		c.texts[key] = c.newString(automata, length)
	}
	return c.texts[key]
}

type stringKey struct {
	automata [2]*automatonState
	length   bounds
}

func (c *compiler) newString(automata []automaton, length bounds) *node {
	mark, how := quote, asJSON
	if c.quoting != "" {
		mark, how = literal(c.quoting), asUTF8
		automata = append(automata, textWithout(c.quoting))
	} else if len(automata) == 0 {
		how = asAnyJSON
	}
	return sequence(mark, c.text(c.intersectAll(automata), how, length.least, length.most), mark)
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
		if v.kind&hinted == 0 || c.matches(others, c.spelled(v)) {
			values = append(values, v)
		}
	}
	return values, true
}

// plainSpelling writes a number as bounded ones are generated.
func plainSpelling(v *value) string {
	if v.number == nil {
		return v.compact()
	}
	return v.number.FloatString(fractionDigits(v.number))
}

func (c *compiler) matches(n *node, text string) bool {
	var d deriver
	for i := 0; i < len(text) && n != nothing; i++ {
		d.work = 0
		if n = d.step(n, text[i]); !c.spend(1 + d.work/8) {
			return false
		}
	}
	return n.nullable
}

func (c *compiler) values(values []*value) *node {
	var texts []string
	var options []*node
	for _, v := range values {
		var parts []*node
		switch {
		case len(values) > MaxAlternatives: // too many to follow side by side, so they go into the trie without white space
			texts = append(texts, c.compact(v))
		case v.kind == arrayType:
			for _, item := range v.items {
				parts = append(parts, c.values([]*value{item}))
			}
			options = append(options, arrayBrackets.around(parts))
		case v.kind == objectType:
			for _, name := range v.names {
				parts = append(parts, member(literal(c.name(name)), c.values([]*value{v.members[name]})))
			}
			options = append(options, objectBrackets.around(parts))
		default:
			texts = append(texts, c.compact(v))
		}
	}
	return either(append(options, literals(texts))...)
}

// key tells branches apart.
func (b branch) key() string {
	var key []byte
	for _, s := range b.parts {
		key = append(strconv.AppendInt(key, int64(s.id), 36), ' ')
	}
	for _, name := range b.forced {
		key = strconv.AppendQuote(key, name)
	}
	return string(key)
}
