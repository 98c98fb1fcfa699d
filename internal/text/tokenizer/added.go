package tokenizer

import (
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is found in the text as a whole, before BPE sees it.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // it does not match inside a word
	LStrip     bool   `json:"lstrip"`      // it swallows the white space before it
	RStrip     bool   `json:"rstrip"`      // and after it
	Normalized bool   `json:"normalized"`  // it is matched in the normalized text
	Special    bool   `json:"special"`
}

// UnmarshalJSON also takes a bare string, as tokenizer_config.json may have it.
func (a *addedToken) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &a.Content)
	}
	type fields addedToken
	return json.Unmarshal(data, (*fields)(a))
}

// addedSet is a trie of added tokens. Node 0 is the root.
type addedSet struct {
	starts   [256]bool
	children map[addedEdge]int
	ends     map[int]*addedToken
	// skipsSpecial leaves the spellings of special tokens as text.
	skipsSpecial bool
}

type addedEdge struct {
	node int
	next byte
}

func (set *addedSet) add(pattern string, a *addedToken) {
	if pattern == "" {
		return
	}
	if set.children == nil {
		set.children, set.ends = map[addedEdge]int{}, map[int]*addedToken{}
	}
	set.starts[pattern[0]] = true
	node := 0
	for i := range len(pattern) {
		edge := addedEdge{node, pattern[i]}
		if node = set.children[edge]; node == 0 {
			node = len(set.children) + 1
			set.children[edge] = node
		}
	}
	set.ends[node] = a
}

// longest returns the longest token that text begins with, and its length.
func (set *addedSet) longest(text string) (match *addedToken, size int) {
	if !set.starts[text[0]] {
		return nil, 0
	}
	node := 0
	for i := range len(text) {
		if node = set.children[addedEdge{node, text[i]}]; node == 0 {
			break
		}
		if a := set.ends[node]; a != nil && (!a.Special || !set.skipsSpecial) {
			match, size = a, i+1
		}
	}
	return match, size
}

// split reports, in order, the added tokens in s and the text between them.
func (set *addedSet) split(s span, found func(id int32), between func(span)) {
	done := 0
	for i := 0; i < len(s.text); {
		a, size := set.longest(s.text[i:])
		if a == nil {
			i++
			continue
		}
		start, end := i, i+size
		i = end
		if a.SingleWord && touchesWord(s.text[:start], s.text[end:]) {
			continue
		}
		if a.LStrip {
			start = done + len(strings.TrimRightFunc(s.text[done:start], unicode.IsSpace))
		}
		if a.RStrip {
			i = len(s.text) - len(strings.TrimLeftFunc(s.text[end:], unicode.IsSpace))
		}
		if start > done {
			between(s.slice(done, start))
		}
		found(a.ID)
		done = i
	}
	if done < len(s.text) {
		between(s.slice(done, len(s.text)))
	}
}

// wordCharacters is Unicode's \w.
var wordCharacters = []*unicode.RangeTable{
	unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control,
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return unicode.In(last, wordCharacters...) || unicode.In(next, wordCharacters...)
}

// Plain returns a tokenizer that takes the spelling of a special token for ordinary text.
func (t *Tokenizer) Plain() *Tokenizer {
	plain := *t
	plain.rawAdded.skipsSpecial = true
	plain.normalizedAdded.skipsSpecial = true
	return &plain
}

// Prefix returns the tokens that the model wants before every text, such as BOS. The caller must not change them.
func (t *Tokenizer) Prefix() []int32 { return t.framing.before }
