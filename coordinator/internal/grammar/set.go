package grammar

import "slices"

// maxSetItems is the longest array with uniqueItems that is generated, unless its items come from a short enum.
const maxSetItems = 4096

// set matches the arrays of a branch that has uniqueItems.
func (c *compiler) set(b branch, owner *schema, count bounds, fixed int) *node {
	if fixed > 0 {
		return c.refuse(owner, `"uniqueItems" is not supported together with "prefixItems"`)
	}
	options := c.resolver.branches(b.item(0))
	for i := range options {
		options[i] = c.resolver.excludeRivals(options[i])
	}
	if items, ok := c.enumeratedSet(options, count); ok {
		return items.in(arrayBrackets)
	}
	if c.quoting != "" {
		return c.refuse(owner, `"uniqueItems" is enforced in this model's call format only for items from an "enum"`)
	}
	var scalars []*node
	spellings := 1
	for _, option := range options {
		scalars = append(scalars, c.scalar(option, owner))
		if option.generatedTypes()&fractionType != 0 {
			spellings = len(spellingsOf("0"))
		}
	}
	item := either(scalars...)
	values := countTexts(c.budget, item, maxSetItems*spellings) / spellings
	if spellings > 1 && values < maxSetItems {
		return c.refuse(owner, `"uniqueItems" is not enforced for so few numbers: use an "enum"`)
	}
	count.most = min(count.most, values)
	if count.most == 0 || count.least > count.most {
		return arrayBrackets.enclose(nothing, count.least == 0)
	}
	var d deriver
	return arrayBrackets.enclose(d.itemNode(newDistinct(item, count), item, ""), count.least == 0)
}

// enumeratedSet reports false unless the items have few values.
func (c *compiler) enumeratedSet(options []branch, count bounds) (*selection, bool) {
	items := &selection{extra: nothing, count: count}
	seen := map[string]bool{}
	for _, option := range options {
		values, ok := c.enumerate(option)
		if !ok || len(seen)+len(values) > MaxAlternatives {
			return nil, false
		}
		for _, v := range values {
			if key := v.key(); !seen[key] {
				seen[key] = true
				items.add(c.values([]*value{v}), false)
			}
		}
	}
	return items, true
}

// scalar matches the values of a branch in only the spellings that spellingsOf knows.
func (c *compiler) scalar(b branch, owner *schema) *node {
	const containers = objectType | arrayType
	if values, ok := c.enumerate(b); ok {
		var texts []string
		for _, v := range values {
			if v.kind&containers == 0 {
				texts = append(texts, plainSpelling(v))
			}
		}
		if len(texts) == len(values) {
			return literals(texts)
		}
	} else if allowed := b.generatedTypes(); allowed&containers == 0 || allowed == anyType {
		options := []*node{c.ofTypes(b, allowed&(booleanType|nullType))}
		if allowed&stringType != 0 {
			automata, length := c.strings.rules(b)
			options = append(options, sequence(quote, c.machines.text(intersectAll(c.budget, automata), asPlainJSON, length.least, length.most), quote))
		}
		if allowed&numberType != 0 {
			plain, _ := numberNodes(c.budget, b, allowed&fractionType == 0)
			options = append(options, plain)
		}
		return either(options...)
	}
	return c.refuse(owner, `"uniqueItems" is enforced for arrays and objects only if they come from an "enum" of at most %d`, MaxAlternatives)
}

// countTexts counts what a node matches, but stops at enough.
func countTexts(cost *budget, n *node, enough int) (count int) {
	if n.nullable || n != nothing && enough == 1 {
		count = 1
	}
	var d deriver
	for left := n.first; count < enough && left != (byteSet{}); {
		b := slices.Collect(left.all)[0]
		d.work = 0
		next := d.step(n, b)
		if !cost.spend(4 + d.work/8) {
			return enough
		}
		alike := 0
		for same := range d.alike.all {
			if left.has(same) {
				left.remove(same)
				alike++
			}
		}
		count += alike * countTexts(cost, next, (enough-count+alike-1)/alike)
	}
	return min(count, enough)
}
