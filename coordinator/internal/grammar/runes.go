package grammar

import (
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode"
)

// A runeSet is sorted, disjoint ranges, each as its first and last rune, as in regexp/syntax.
type runeSet []rune

var (
	allRunes     = runeSet{0, unicode.MaxRune}
	escapedRunes = runeSet{0, 0x1F, '"', '"', '\\', '\\'}
	lineEnds     = runeSet{'\n', '\n', '\r', '\r', 0x2028, 0x2029} // what "." leaves out in JSON Schema's patterns
	plainRunes   = allRunes.without(escapedRunes).without(lineEnds)
)

func runesOf(runes []rune) (s runeSet) {
	for _, r := range slices.Sorted(slices.Values(runes)) {
		if n := len(s); n > 0 && s[n-1] >= r-1 {
			s[n-1] = r
		} else {
			s = append(s, r, r)
		}
	}
	return s
}

// overlap reports whether s has any, and all, of the runes from low to high.
func (s runeSet) overlap(low, high rune) (some, all bool) {
	i := 2 * sort.Search(len(s)/2, func(i int) bool { return s[2*i+1] >= low })
	if i == len(s) {
		return false, false
	}
	return s[i] <= high, s[i] <= low && s[i+1] >= high
}

func (s runeSet) has(r rune) bool {
	some, _ := s.overlap(r, r)
	return some
}

func (s runeSet) intersect(other runeSet) (both runeSet) {
	for len(s) > 0 && len(other) > 0 {
		if low, high := max(s[0], other[0]), min(s[1], other[1]); low <= high {
			both = append(both, low, high)
		}
		if s[1] < other[1] {
			s = s[2:]
		} else {
			other = other[2:]
		}
	}
	return both
}

func (s runeSet) without(other runeSet) runeSet {
	gaps := runeSet{0}
	for i := 0; i < len(other); i += 2 {
		gaps = append(gaps, other[i]-1, other[i+1]+1)
	}
	return s.intersect(append(gaps, unicode.MaxRune))
}

// A spelling says how characters are written as bytes.
type spelling uint8

const (
	asUTF8      spelling = iota
	asPlainJSON          // in a JSON string, escaped only where they must be
	asJSON               // the same, or escaped if they are not ASCII
	asAnyJSON            // any character at all, with any escape that JSON has
)

func (how spelling) of(s runeSet) *node {
	switch how {
	case asUTF8:
		return utf8Node(s)
	case asAnyJSON:
		return anyJSONCharacter
	}
	var escapes []string
	for r := range rune('\\' + 1) {
		if escapedRunes.has(r) && s.has(r) {
			escapes = append(escapes, escapeJSON(string(r)))
		}
	}
	plain := either(utf8Node(s.without(escapedRunes)), literals(escapes))
	if how == asPlainJSON {
		return plain
	}
	units := hexDigits(s.intersect(runeSet{0x80, 0xD7FF, 0xE000, 0xFFFF}), 0, 4)
	if _, all := s.overlap(0x10000, unicode.MaxRune); all {
		units = either(units, sequence(hexDigits(runeSet{0xD800, 0xDBFF}, 0, 4), literal(`\u`), hexDigits(runeSet{0xDC00, 0xDFFF}, 0, 4)))
	}
	return either(plain, pair(literal(`\u`), units))
}

// hexDigits matches the last count digits of the characters of s whose earlier digits gave the bits in prefix.
func hexDigits(s runeSet, prefix rune, count int) *node {
	switch some, all := s.overlap(prefix<<(4*count), (prefix+1)<<(4*count)-1); {
	case all:
		return repeat(oneByte(setOf("0123456789abcdefABCDEF")), count, count)
	case !some:
		return nothing
	}
	var sequels [16]*node
	for digit := range sequels {
		sequels[digit] = hexDigits(s, prefix<<4|rune(digit), count-1)
	}
	return dispatch('0', 'f', func(b int) *node {
		if digit := strings.IndexRune("0123456789abcdef", unicode.ToLower(rune(b))); digit >= 0 {
			return sequels[digit]
		}
		return nothing
	})
}

func escapeJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			out.Write([]byte{'\\', `"\bfnrt`[i]})
		} else if r < ' ' {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// anyJSONCharacter takes a surrogate only as half of a pair, so that the decoded string is valid too.
var anyJSONCharacter = func() *node {
	of := func(bytes string) *node { return oneByte(setOf(bytes)) }
	hex, d := of("0123456789abcdefABCDEF"), of("dD")
	unit := either(
		sequence(of("0123456789abcefABCEF"), hex, hex, hex),
		sequence(d, either(
			sequence(of("01234567"), hex, hex),
			sequence(of("89abAB"), hex, hex, literal(`\u`), d, of("cdefCDEF"), hex, hex))))
	escape := pair(literal(`\`), either(of(`"\/bfnrt`), pair(literal("u"), unit)))
	return either(utf8Node(allRunes.without(escapedRunes)), escape)
}()

// utf8Node matches one character of s, in its shortest encoding and never a surrogate.
func utf8Node(s runeSet) *node {
	three := s.intersect(runeSet{0x800, 0xD7FF, 0xE000, 0xFFFF})
	four := s.intersect(runeSet{0x10000, unicode.MaxRune})
	return dispatch(0, 0xF4, func(lead int) *node {
		switch {
		case lead < 0x80:
			return continuation(s, rune(lead), 0)
		case lead < 0xC2:
			return nothing
		case lead < 0xE0:
			return continuation(s, rune(lead&0x1F), 1)
		case lead < 0xF0:
			return continuation(three, rune(lead&0x0F), 2)
		}
		return continuation(four, rune(lead&0x07), 3)
	})
}

var anyContinuation = func() (nodes [4]*node) {
	nodes[0] = empty
	for count := 1; count < len(nodes); count++ {
		nodes[count] = dispatch(0x80, 0xBF, func(int) *node { return nodes[count-1] })
	}
	return nodes
}()

// continuation matches the last count bytes of the characters of s whose earlier bytes gave the bits in prefix.
func continuation(s runeSet, prefix rune, count int) *node {
	switch some, all := s.overlap(prefix<<(6*count), (prefix+1)<<(6*count)-1); {
	case all:
		return anyContinuation[count]
	case !some:
		return nothing
	}
	return dispatch(0x80, 0xBF, func(b int) *node { return continuation(s, prefix<<6|rune(b&0x3F), count-1) })
}
