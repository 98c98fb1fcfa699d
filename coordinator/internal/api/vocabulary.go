package api

import (
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// vocabulary is what the routes derive from the tokenizer.
type vocabulary struct {
	tokenizer *tokenizer.Tokenizer // may be nil
	endTokens []int32
	tags      map[int32]string // special tokens that count as text, since a reply.Splitter must see them
	longest   int              // bytes in the longest token

	forMasks func() *grammar.Vocabulary // built on first use
}

func newVocabulary(cfg Config) *vocabulary {
	v := &vocabulary{tokenizer: cfg.Tokenizer, endTokens: cfg.Generation.EOS, tags: map[int32]string{}}
	if v.tokenizer == nil {
		return v
	}
	if id, ok := v.tokenizer.EOS(); ok && int(id) < cfg.Vocab {
		v.endTokens = append(slices.Clip(v.endTokens), id)
	}
	for _, tag := range []string{reply.ThinkOpen, reply.ThinkClose, reply.CallOpen, reply.CallClose} {
		if id, ok := v.tokenizer.ID(tag); ok && v.tokenizer.IsSpecial(id) {
			v.tags[id] = tag
		}
	}
	for id := range int32(v.tokenizer.Size()) {
		v.longest = max(v.longest, len(v.bytes(id)))
	}
	v.forMasks = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(cfg.Vocab, v.textBytes, v.endTokens) })
	return v
}

// bytes is what a token stands for, if that is known.
func (v *vocabulary) bytes(id int32) []byte {
	if v.tokenizer == nil {
		return nil
	}
	return v.tokenizer.Bytes(id)
}

// longestIn bounds the length of a long text's tokens more tightly, by the bytes that it has.
// A normalizer may change any character outside ASCII, and put a space in front.
func (v *vocabulary) longestIn(text string) (longest int) {
	var has [256]bool
	for i := range len(text) {
		has[text[i]] = true
	}
	if slices.Contains(has[utf8.RuneSelf:], true) {
		return v.longest
	}
	has[' '] = true
	for id := range int32(v.tokenizer.Size()) {
		if token := v.bytes(id); len(token) > longest && !slices.ContainsFunc(token, func(b byte) bool { return !has[b] }) {
			longest = len(token)
		}
	}
	return max(longest, 1)
}

// textBytes is what a token adds to a reply.
func (v *vocabulary) textBytes(id int32) []byte {
	if v.tokenizer.IsSpecial(id) {
		return []byte(v.tags[id])
	}
	return v.tokenizer.Bytes(id)
}
