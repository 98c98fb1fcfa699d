// Package tokenizer turns text into token ids and back, as a model's tokenizer.json or GGUF file says.
//
// Encoding cuts out the added tokens, normalizes what lies between them, splits that into words, and cuts
// each word into tokens by BPE or WordPiece. Decoding joins each token's bytes.
package tokenizer

import "strings"

// Tokenizer is immutable, and safe for concurrent use.
type Tokenizer struct {
	rawAdded        addedSet // matched before normalizing
	normalizedAdded addedSet // matched after it
	normalizers     []normalizer
	splitters       []splitter
	spaceGrowth     int // The splitters add so many bytes for each space.
	vocab           *vocabTable
	model           model
	framing         Framing

	tokens            []token // by id
	addedIDs          map[string]int32
	stripLeadingSpace bool // decoding drops the space that encoding put before the text
	eos               int32
	ends              []int32

	guessesSplits bool
}

// A model cuts words into tokens.
type model interface {
	// encode appends the tokens of a word to out.
	encode(out []int32, word string, scratch *merger) []int32
}

type token struct {
	piece   string
	bytes   []byte
	special bool
}

const noToken = -1

// Encode returns the ids of text. With addSpecial it also adds the tokens that the model wants around every
// text, such as BOS. Special tokens spelled out in text are always recognized. Invalid UTF-8 counts as U+FFFD.
func (t *Tokenizer) Encode(text string, addSpecial bool) []int32 {
	e := encoding{Tokenizer: t, out: make([]int32, 0, len(text)/4+t.framing.Size())}
	if addSpecial {
		e.out = append(e.out, t.framing.before...)
	}
	t.rawAdded.split(span{strings.ToValidUTF8(text, "\uFFFD"), true}, e.emit, func(s span) {
		s.text = t.normalize(s.text)
		t.normalizedAdded.split(s, e.emit, func(s span) { e.splitWords(s, t.splitters) })
	})
	if addSpecial {
		e.out = append(e.out, t.framing.after...)
	}
	return e.out
}

// Framing is what Encode adds with addSpecial, for a caller that must first shorten a text or join two.
func (t *Tokenizer) Framing() *Framing { return &t.framing }

// These bound the memory of Encode. All but the first are for each byte of the normalized text.
const (
	scratchMemory  = 256 << 10
	textMemory     = 4 // The text is copied as it is made valid and normalized.
	wordMemory     = 5 // A word is held as ids, with marks where its tokens begin.
	outputMemory   = 9 // Each byte may be a token, and the list is copied as it grows.
	splitterMemory = 4 // Each splitter holds its part of the text as runes.
)

// MemoryToEncode returns the most memory that Encode holds at one time for a text, its result included. That is 18 bytes,
// and 4 more for each step of the pre-tokenizer, for each byte of the normalized text. It takes little memory itself.
func (t *Tokenizer) MemoryToEncode(text string) int {
	const chunk = 4 << 10
	size := t.spaceGrowth * strings.Count(text, " ")
	for text != "" {
		end := min(chunk, len(text))
		size += max(end, len(t.normalize(strings.ToValidUTF8(text[:end], "\uFFFD"))))
		text = text[end:]
	}
	return scratchMemory + size*(textMemory+wordMemory+outputMemory+splitterMemory*len(t.splitters))
}

// A span is part of the text being encoded.
type span struct {
	text  string
	first bool // it begins the whole text
}

func (s span) slice(start, end int) span { return span{s.text[start:end], s.first && start == 0} }

// encoding is the state of one call of Encode.
type encoding struct {
	*Tokenizer
	out    []int32
	merger merger
}

func (e *encoding) emit(id int32) { e.out = append(e.out, id) }

func (e *encoding) splitWords(s span, splitters []splitter) {
	switch {
	case s.text == "":
	case len(splitters) == 0:
		e.out = e.model.encode(e.out, s.text, &e.merger)
	default:
		splitters[0](s, func(word span) { e.splitWords(word, splitters[1:]) })
	}
}

func (t *Tokenizer) normalize(text string) string {
	for _, step := range t.normalizers {
		text = step(text)
	}
	return text
}

// Size is one more than the highest id. A model's vocabulary may be padded beyond it.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// Bytes returns what a token adds in the middle of a text, which need not be whole characters. It is the spelling
// of a special token, and empty for an id that has no token. The caller must not change it.
func (t *Tokenizer) Bytes(id int32) []byte { return t.token(id).bytes }

// Piece returns a token as tokenizer.json spells it, or "" for an id that has no token.
func (t *Tokenizer) Piece(id int32) string { return t.token(id).piece }

// IsSpecial reports whether a token is one of those that decoding can skip.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.token(id).special }

// ID is the inverse of Piece.
func (t *Tokenizer) ID(piece string) (int32, bool) {
	if id, ok := t.addedIDs[piece]; ok {
		return id, true
	}
	id, ok := t.vocab.get(piece)
	return id, ok
}

// EOS returns the tokenizer's end-of-sequence token. A model's generation_config.json may name others.
func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != noToken }

// Ends returns the other tokens that end a reply. It stands in for generation_config.json, so only a GGUF file has any.
func (t *Tokenizer) Ends() []int32 { return t.ends }

func (t *Tokenizer) token(id int32) token {
	if id < 0 || int(id) >= len(t.tokens) {
		return token{}
	}
	return t.tokens[id]
}

// GuessesSplits reports a file that does not say how text is cut into words.
func (t *Tokenizer) GuessesSplits() bool { return t.guessesSplits }
