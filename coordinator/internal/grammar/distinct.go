package grammar

import (
	"slices"
	"sort"
	"strings"
)

// distinct is a list of scalars of which no two are equal, as far as a text has come in it. An item is recorded as it
// is written, and the next one cannot be spelled like any before it. A string in such a list has only one spelling.
type distinct struct {
	item *node
	// count bounds the items that remain. The most is never above the values that remain, so a comma is no dead end.
	count bounds
	// seen has every spelling of the items so far, sorted.
	seen  []string
	bytes int
	hash  uint64
}

// isUnrecorded is the state of an itemNode that has left out its text, because it is only part of making a mask.
const isUnrecorded = 1

// undecided stands for what follows an item whose text was left out. No token goes on into it.
var undecided = &node{hash: mix(leafNode, 2, 0)}

func newDistinct(item *node, count bounds) *distinct {
	return &distinct{item: item, count: count, hash: mix(itemNode, item.hash, uint64(count.least)<<32|uint64(count.most))}
}

func (l *distinct) after(text string) *distinct {
	const headerBytes = 16
	next := &distinct{item: l.item, seen: slices.Clone(l.seen), bytes: l.bytes, hash: mix(itemNode, l.hash, hashOf(text))}
	next.count.least, next.count.most = fewer(l.count.least, l.count.most)
	for _, spelling := range spellingsOf(text) {
		at, _ := slices.BinarySearch(next.seen, spelling)
		next.seen = slices.Insert(next.seen, at, spelling)
		next.bytes += headerBytes + len(spelling)
	}
	return next
}

// spellingsOf lists the texts with the same value as a scalar. Those of a number differ in the zeros at their end.
func spellingsOf(text string) []string {
	if !strings.Contains("-0123456789", text[:1]) {
		return []string{text}
	}
	whole, fraction, _ := strings.Cut(text, ".")
	fraction = strings.TrimRight(fraction, "0")
	wholes := []string{whole}
	if fraction == "" && strings.TrimPrefix(whole, "-") == "0" {
		wholes = []string{"0", "-0"}
	}
	spellings := []string{text}
	for _, whole := range wholes {
		longest := whole + "." + fraction + strings.Repeat("0", max(0, maxFractionDigits-len(fraction)))
		for end := len(whole) + 1 + len(fraction); end <= len(longest); end++ {
			spellings = append(spellings, strings.TrimSuffix(longest[:end], "."))
		}
	}
	return spellings
}

// beginningWith returns the part of a sorted list that begins with a prefix.
func beginningWith(texts []string, prefix string) []string {
	from, _ := slices.BinarySearch(texts, prefix)
	texts = texts[from:]
	return texts[:sort.Search(len(texts), func(i int) bool { return !strings.HasPrefix(texts[i], prefix) })]
}

// byNextByte cuts sorted texts that agree on their first skip bytes into runs with the same byte after those.
func byNextByte(texts []string, skip int) func(func(byte, []string) bool) {
	return func(yield func(byte, []string) bool) {
		rest := texts[sort.Search(len(texts), func(i int) bool { return len(texts[i]) > skip }):]
		for len(rest) > 0 {
			run := beginningWith(rest, rest[0][:skip+1])
			if !yield(run[0][skip], run) {
				return
			}
			rest = rest[len(run):]
		}
	}
}

// itemNode matches the rest of an item that began with text, and then the items after it.
func (d *deriver) itemNode(l *distinct, left *node, text string) *node {
	rivals := beginningWith(l.seen, text)
	n := &node{kind: itemNode, rule: l, left: left, text: text, first: left.first}
	// Texts that can no longer become an earlier item all have the same mask.
	if d.isMasking && len(rivals) == 0 {
		n.state = isUnrecorded
		n.text = ""
	}
	for b, run := range byNextByte(rivals, len(text)) {
		if n.first.has(b) && !d.escapes(d.aside(left, b), run, len(text)+1) {
			n.first.remove(b)
		}
	}
	return d.finishItem(n, left.nullable && (len(rivals) == 0 || rivals[0] != text))
}

func (d *deriver) finishItem(n *node, mayEnd bool) *node {
	l := n.rule.(*distinct)
	n.nullable = mayEnd && l.count.least <= 1
	if mayEnd && l.count.most > 1 {
		n.first.add(',')
	}
	n.hash = hashOf([4]uint64{l.hash, n.left.hash, uint64(n.state), hashOf(n.text)})
	d.work += 4 + len(n.text)/64
	return n
}

// escapes reports whether n matches anything but the rest of some texts, which agree on their first skip bytes.
func (d *deriver) escapes(n *node, texts []string, skip int) bool {
	others := n.first
	for b := range byNextByte(texts, skip) {
		others.remove(b)
	}
	if others != (byteSet{}) || n.nullable && len(texts[0]) > skip {
		return true
	}
	for b, run := range byNextByte(texts, skip) {
		if n.first.has(b) && d.escapes(d.aside(n, b), run, skip+1) {
			return true
		}
	}
	return false
}

// aside takes a derivative in the middle of another.
func (d *deriver) aside(n *node, b byte) *node {
	next, _ := d.asideWithAlike(n, b)
	return next
}

func (d *deriver) asideWithAlike(n *node, b byte) (next *node, alike byteSet) {
	inner := deriver{work: d.work, made: d.made, limit: d.limit}
	next = inner.step(n, b)
	d.work = inner.work
	d.made = inner.made
	return next, inner.alike
}

func (d *deriver) deriveItem(n, rest *node) {
	l := n.rule.(*distinct)
	// Only a number can both end and go on, and no number has a comma.
	if n.left.nullable && d.enters(comma) {
		d.derive(comma, d.pair(d.nextItem(n), rest))
		return
	}
	left, alike := d.asideWithAlike(n.left, d.next)
	d.alike.keepOnly(&alike)
	if n.state == isUnrecorded {
		next := &node{kind: itemNode, rule: l, left: left, first: left.first, state: isUnrecorded}
		d.add(d.pair(d.own(d.finishItem(next, left.nullable)), rest))
		return
	}
	for b := range byNextByte(beginningWith(l.seen, n.text), len(n.text)) {
		if b == d.next {
			d.alike = byteSet{}
		}
		d.alike.remove(b)
	}
	d.alike.add(d.next)
	d.add(d.pair(d.own(d.itemNode(l, left, n.text+string([]byte{d.next}))), rest))
}

func (d *deriver) nextItem(last *node) *node {
	l := last.rule.(*distinct)
	if last.state != isUnrecorded {
		d.work += len(l.seen) / 16
		return d.own(d.itemNode(l.after(last.text), l.item, ""))
	}
	// Whatever the last item was, a token such as `", "` may begin the next string.
	if l.item.first == quote.first {
		return d.pair(quote, undecided)
	}
	return undecided
}

// isUnlikeEarlierItems reports whether an itemNode takes just what the rest of its item takes.
func (n *node) isUnlikeEarlierItems() bool {
	return n.state == isUnrecorded || len(beginningWith(n.rule.(*distinct).seen, n.text)) == 0
}
