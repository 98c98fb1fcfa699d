package grammar

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

const (
	maskCacheBytes = 16 << 20
	maxPlainLength = 32 // characters; the few longer tokens are checked one by one
	notPlain       = math.MaxUint8
	noToken        = -1
	noNode         = -1
)

// Vocabulary is a model's tokens, arranged for making masks. It is safe for concurrent use.
type Vocabulary struct {
	texts   []string // by id; empty for a token that is never text
	eos     []int32
	trie    []trieNode
	depth   int     // the longest token's bytes
	singles byteSet // the bytes that are tokens

	allTokens []byte // This is the mask of a reply that no grammar holds.

	// plainMasks[n] has the tokens that are at most n characters which need no escape in JSON. Most tokens are such,
	// so a mask inside a string starts from one of these and leaves little of the trie to walk.
	plainMasks [maxPlainLength + 1][]byte

	// masks is indexed by a state's hash. A new entry replaces the one in its slot.
	masks []atomic.Pointer[cachedMask]
}

// trieNode is one byte of a token. Nodes are stored depth first, so a node's children follow it.
type trieNode struct {
	token   int32 // that ends here, or noToken
	end     int32 // the index after its last descendant
	depth   int32 // the bytes before this one
	value   byte
	longest uint8 // the most characters in a token at or below it, or notPlain if one is not plain
}

type cachedMask struct {
	hash uint64
	bits []byte
}

// NewVocabulary arranges the tokens 0 to size-1. One with no bytes is never allowed, so bytesOf should give none for
// special tokens. The eos tokens end a text and are never part of it; there must be at least one.
func NewVocabulary(size int, bytesOf func(id int32) []byte, eos []int32) *Vocabulary {
	maskBytes := (size + 7) / 8
	v := &Vocabulary{
		texts: make([]string, size),
		eos:   slices.DeleteFunc(slices.Clone(eos), func(id int32) bool { return id < 0 || int(id) >= size }),
		masks: make([]atomic.Pointer[cachedMask], maskCacheBytes/max(maskBytes, 1024)+1),
	}
	v.allTokens = make([]byte, maskBytes)
	for n := range v.plainMasks {
		v.plainMasks[n] = make([]byte, maskBytes)
	}
	var ids []int32
	for id := range int32(size) {
		allow(v.allTokens, id)
		if text := bytesOf(id); len(text) > 0 && !slices.Contains(eos, id) {
			v.texts[id], ids = string(text), append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b int32) int { return strings.Compare(v.texts[a], v.texts[b]) })
	v.buildTrie(ids)
	return v
}

func (v *Vocabulary) buildTrie(sorted []int32) {
	var path []int
	previous := ""
	for _, id := range sorted {
		text := v.texts[id]
		// Two tokens may have the same bytes. Each gets its own last node.
		path = path[:commonPrefix(previous, text[:len(text)-1])]
		for depth := len(path); depth < len(text); depth++ {
			path = append(path, len(v.trie))
			v.trie = append(v.trie, trieNode{token: noToken, depth: int32(depth), value: text[depth]})
		}
		v.trie[len(v.trie)-1].token = id
		length := plainLength(text)
		for _, i := range path {
			v.trie[i].end, v.trie[i].longest = int32(len(v.trie)), max(v.trie[i].longest, length)
		}
		for n := int(length); n <= maxPlainLength; n++ {
			allow(v.plainMasks[n], id)
		}
		if len(text) == 1 {
			v.singles.add(text[0])
		}
		previous, v.depth = text, max(v.depth, len(text))
	}
}

// longestToken finds the longest token that text begins with, and the node that spells all of text.
func (v *Vocabulary) longestToken(text []byte) (token, whole int32) {
	token, whole = noToken, noNode
	from, to := int32(0), int32(len(v.trie))
	for _, b := range text {
		whole = noNode
		for i := from; i < to && v.trie[i].value <= b; i = v.trie[i].end {
			if v.trie[i].value == b {
				whole = i // of tokens with equal bytes, the last has the children
			}
		}
		if whole == noNode {
			break
		}
		if v.trie[whole].token != noToken {
			token = v.trie[whole].token
		}
		from, to = whole+1, v.trie[whole].end
	}
	return token, whole
}

// continues reports whether some token goes on from a node with one of these bytes.
func (v *Vocabulary) continues(at int32, next byteSet) bool {
	for i := at + 1; i < v.trie[at].end; i = v.trie[i].end {
		if next.has(v.trie[i].value) {
			return true
		}
	}
	return false
}

func plainLength(text string) uint8 {
	n := utf8.RuneCountInString(text)
	if n > maxPlainLength || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !plainRunes.has(r) }) {
		return notPlain
	}
	return uint8(n)
}

func allow(mask []byte, id int32) { mask[id>>3] |= 1 << (id & 7) }
