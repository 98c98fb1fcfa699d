package grammar

import (
	"slices"
	"strings"
)

// TextWithout matches the texts in which none of some tags occurs. The tags must not come from a request.
func TextWithout(tags ...string) *Grammar {
	machines := newMachineBuilder(&budget{})
	return &Grammar{root: machines.text(textWithout(tags...), asUTF8, 0, Unbounded), origin: instruction{Op: withoutOp, Texts: tags}}
}

// textWithout has a state for each start of a tag that a text may end with.
func textWithout(tags ...string) automaton {
	starts := []string{""}
	var letters []rune
	for _, tag := range tags {
		for at, letter := range tag {
			letters = append(letters, letter)
			if !slices.Contains(starts, tag[:at]) {
				starts = append(starts, tag[:at])
			}
		}
	}
	slices.Sort(letters)
	letters = slices.Compact(letters)
	a := make(automaton, len(starts))
	for i, start := range starts {
		var edges []edge
		var marked []rune
		for _, letter := range letters {
			text := start + string(letter)
			if slices.ContainsFunc(tags, func(tag string) bool { return strings.HasSuffix(text, tag) }) {
				marked = append(marked, letter)
			} else if to := longestSuffix(text, starts); to != 0 {
				marked = append(marked, letter)
				edges = append(edges, edge{runeSet{letter, letter}, int32(to)})
			}
		}
		a[i] = automatonState{final: true, edges: append([]edge{{allRunes.without(runesOf(marked)), 0}}, edges...)}
	}
	return a
}

// longestSuffix returns the index of the longest option that ends a text. The first option is empty.
func longestSuffix(text string, options []string) (longest int) {
	for i, option := range options {
		if len(option) > len(options[longest]) && strings.HasSuffix(text, option) {
			longest = i
		}
	}
	return longest
}
