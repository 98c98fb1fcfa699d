package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// bpe merges the characters of a word into tokens.
type bpe struct {
	vocab        *vocabTable
	merges       *mergeTable
	byteLevel    bool       // a word starts as its bytes, not as its characters
	byteIDs      [256]int32 // the token for each byte, where bytes have tokens
	unknown      int32
	fuseUnknown  bool
	ignoreMerges bool // a word that is a token stays whole
}

type merge struct{ rank, id int32 }

type (
	vocabTable = table[string, int32]
	vocabEntry = entry[string, int32]
	mergeTable = table[[2]int32, merge]
	mergeEntry = entry[[2]int32, merge]
)

// appendMerge passes over a pair that is not in the vocabulary.
func (b *bpe) appendMerge(merges []mergeEntry, left, right string, m merge) []mergeEntry {
	if leftID, ok := b.vocab.get(left); ok {
		if rightID, ok := b.vocab.get(right); ok {
			return append(merges, mergeEntry{[2]int32{leftID, rightID}, m})
		}
	}
	return merges
}

// encode appends the tokens of a word to out.
func (b *bpe) encode(out []int32, word string, m *merger) []int32 {
	if b.ignoreMerges {
		m.piece = m.piece[:0]
		if b.byteLevel {
			m.piece = appendByteLevel(m.piece, word)
		} else {
			m.piece = append(m.piece, word...)
		}
		if id, ok := b.vocab.get(string(m.piece)); ok {
			return append(out, id)
		}
	}
	m.word = slices.Grow(m.word[:0], len(word))
	if b.byteLevel {
		for i := range len(word) {
			b.addSymbol(m, b.byteIDs[word[i]])
		}
	} else {
		for i, r := range word {
			b.addCharacter(m, word[i:i+utf8.RuneLen(r)])
		}
	}
	return m.mergeWord(out, b.merges, windowSymbols)
}

func (b *bpe) addCharacter(m *merger, character string) {
	if id, ok := b.vocab.get(character); ok {
		b.addSymbol(m, id)
		return
	}
	for i := range len(character) {
		if b.byteIDs[character[i]] == noToken {
			b.addSymbol(m, noToken)
			return
		}
	}
	for i := range len(character) {
		b.addSymbol(m, b.byteIDs[character[i]])
	}
}

// addSymbol adds a token to the word. What has no token becomes the unknown token, or is dropped if there is none.
func (b *bpe) addSymbol(m *merger, id int32) {
	n := len(m.word)
	if id == noToken {
		id = b.unknown
		if id == noToken || b.fuseUnknown && n > 0 && m.word[n-1] == id {
			return
		}
	}
	m.word = append(m.word, id)
}
