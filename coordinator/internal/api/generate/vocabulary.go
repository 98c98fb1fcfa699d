package generate

import (
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// vocabulary is what is derived from the tokenizer.
type vocabulary struct {
	// tokenizer is nil if the model has none.
	tokenizer *tokenizer.Tokenizer
	// size is the model's, which may differ from the tokenizer's.
	size      int
	endTokens []int32
	// tags are the special tokens that count as text, since a reply.Splitter must see them.
	tags map[int32]string
	// longest is the number of bytes in the longest token.
	longest int
	infill  infillMarks
	// forMasks builds its result on first use.
	forMasks func() *grammar.Vocabulary
}

func newVocabulary(cfg *Config, d *dialect) *vocabulary {
	v := &vocabulary{tokenizer: cfg.Tokenizer, size: cfg.Vocab, endTokens: cfg.EndTokens, tags: map[int32]string{}}
	if v.tokenizer == nil {
		return v
	}
	if id, ok := v.tokenizer.EOS(); ok && int(id) < cfg.Vocab {
		v.endTokens = append(slices.Clip(v.endTokens), id)
	}
	v.setEndTokens(d)
	for _, tag := range slices.Concat(reply.ThinkTags.Tokens, reply.Hermes.Tokens, d.think.Tokens, d.calls.Tokens) {
		if id, ok := v.tokenizer.ID(tag); ok && v.tokenizer.IsSpecial(id) {
			v.tags[id] = tag
		}
	}
	for id := range int32(v.tokenizer.Size()) {
		v.longest = max(v.longest, len(v.bytes(id)))
	}
	v.infill = infillMarksOf(v.tokenizer, cfg.Vocab)
	v.forMasks = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(cfg.Vocab, v.textBytes, v.endTokens) })
	return v
}

// setEndTokens adds the tokens with which a family ends a turn or a call, since not every file lists them. It takes
// away the one that ends Harmony's thinking, which ends a turn in other families.
func (v *vocabulary) setEndTokens(d *dialect) {
	for _, text := range d.calls.EndTokens {
		if id, ok := v.tokenizer.ID(text); ok && int(id) < v.size {
			v.endTokens = append(slices.Clip(v.endTokens), id)
		}
	}
	if id, ok := v.tokenizer.ID(reply.HarmonyEnd); ok && d.calls == reply.Harmony {
		v.endTokens = slices.DeleteFunc(slices.Clone(v.endTokens), func(end int32) bool { return end == id })
	}
}

// need refuses a field that cannot do without a tokenizer, if there is none.
func (v *vocabulary) need(f Field) error {
	if v.tokenizer == nil {
		return f.errorf("needs a tokenizer, and this model has none; send token ids as the prompt of /v1/completions")
	}
	return nil
}

// checkKnown refuses a text with a token that the model lacks.
func (v *vocabulary) checkKnown(f Field, tokens []int32) error {
	for _, id := range tokens {
		if int(id) >= v.size {
			return f.errorf("has the token %q, which is in the tokenizer but not in the model", v.bytes(id))
		}
	}
	return nil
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

func (v *vocabulary) decodedBytes(ids []int32) (size int) {
	for _, id := range ids {
		size += len(v.bytes(id))
	}
	return size
}
