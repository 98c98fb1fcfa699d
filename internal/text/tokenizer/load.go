package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// maxTokens bounds the ids in a file, and so the memory that it can ask for. The largest vocabularies have 262,144.
const maxTokens = 1 << 21

// Load reads the vocabulary of a GGUF file, or a model folder's tokenizer.json and the config files beside it.
func Load(model string) (*Tokenizer, error) {
	if gguf.IsFile(model) {
		return gguf.Read(model, loadGGUF)
	}
	return loadFolder(model)
}

// Exists reports whether a model has a tokenizer of its own, without reading that.
func Exists(model string) bool {
	if gguf.IsFile(model) {
		size, _ := gguf.Read(model, func(h *gguf.Header) (int, error) { return h.Len(ggufKey + "tokens"), nil })
		return size > 0
	}
	_, err := os.Stat(filepath.Join(model, "tokenizer.json"))
	return err == nil
}

func loadFolder(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	var f file
	if err := userfile.ReadJSON(path, &f); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no tokenizer.json: transformers' AutoTokenizer writes one with save_pretrained", dir)
	} else if err != nil {
		return nil, err
	}
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	t, err := build(&f, c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func build(f *file, c *config) (t *Tokenizer, err error) {
	if err := f.Model.check(); err != nil {
		return nil, err
	}
	c.override(f)
	t = &Tokenizer{eos: noToken}
	if err := t.setStages(f); err != nil {
		return nil, err
	}
	if t.vocab, err = parseVocab(f.Model.Vocab); err != nil {
		return nil, err
	}
	if m := &f.Model; m.isWordPiece() {
		t.model, err = newWordPiece(t.vocab, m.ContinuingPrefix, m.Unknown, m.LongestWord)
	} else {
		t.model, err = newBPE(m, t.vocab, f.PreTokenizer.has("ByteLevel"))
	}
	if err != nil {
		return nil, err
	}
	spell, err := newSpelling(f.Decoder)
	if err != nil {
		return nil, err
	}
	t.stripLeadingSpace = spell.stripLeadingSpace
	if err := t.setTokens(f, c); err != nil {
		return nil, err
	}
	for id := range t.tokens {
		t.tokens[id].bytes = slices.Clip(spell.bytes(t.tokens[id].piece))
	}
	for _, a := range t.normalizedAdded.ends { // these are decoded as they are matched
		t.tokens[a.ID].bytes = slices.Clip(spell.bytes(t.normalize(a.Content)))
	}
	if eos, ok := c.named["eos_token"]; ok {
		t.eos, _ = t.ID(eos.Content)
	}
	t.framing, err = newFraming(f.PostProcessor, t.Size())
	if c.SplitsSpecial {
		t = t.Plain()
	}
	return t, err
}

// isWordPiece also knows the oldest files, which name no type.
func (m *modelFile) isWordPiece() bool {
	return m.Type == "WordPiece" || m.Type == "" && m.LongestWord > 0
}

func (m *modelFile) check() error {
	switch {
	case m.isWordPiece():
	case m.Type != "BPE" && m.Type != "":
		return unsupported("model type", m.Type)
	case m.Dropout != 0:
		return unsupported("BPE option", "dropout")
	case m.ContinuingPrefix != "":
		return unsupported("BPE option", "continuing_subword_prefix")
	case m.EndOfWordSuffix != "":
		return unsupported("BPE option", "end_of_word_suffix")
	}
	return nil
}

func newBPE(m *modelFile, vocab *vocabTable, byteLevel bool) (b *bpe, err error) {
	b = &bpe{vocab: vocab, byteLevel: byteLevel, fuseUnknown: m.FuseUnknown, ignoreMerges: m.IgnoreMerges}
	if b.merges, err = parseMerges(m.Merges, b.vocab); err != nil {
		return nil, err
	}
	b.setFallbacks(m.Unknown, m.ByteFallback)
	return b, nil
}

// setFallbacks finds the tokens for bytes, and the one for what has no other.
func (b *bpe) setFallbacks(unknown string, byteFallback bool) {
	lookup := func(piece string) int32 {
		if id, ok := b.vocab.get(piece); ok && piece != "" {
			return id
		}
		return noToken
	}
	b.unknown = lookup(unknown)
	for i := range b.byteIDs {
		switch {
		case b.byteLevel:
			b.byteIDs[i] = lookup(string(byteLevelRunes[i]))
		case byteFallback:
			b.byteIDs[i] = lookup(fallbackPiece(i))
		default:
			b.byteIDs[i] = noToken
		}
	}
}

func (t *Tokenizer) setStages(f *file) error {
	for _, s := range f.Normalizer.flatten() {
		step, err := newNormalizer(s)
		if err != nil {
			return err
		}
		t.normalizers = append(t.normalizers, step)
	}
	stages := f.PreTokenizer.flatten()
	for i, s := range stages {
		if i > 0 && stages[i-1].Type == "ByteLevel" {
			return unsupported("pre_tokenizer after ByteLevel", s.Type)
		}
		step, err := newSplitter(s)
		if err != nil {
			return err
		}
		t.splitters = append(t.splitters, step)
		if s.Type == "Metaspace" {
			t.spaceGrowth += max(len(s.Replacement)-1, 0)
		}
	}
	return nil
}

// setTokens numbers the model's tokens, the file's added ones, and those that only the config names.
func (t *Tokenizer) setTokens(f *file, c *config) error {
	t.addedIDs = map[string]int32{}
	t.tokens = make([]token, 0, len(t.vocab.entries)+len(f.AddedTokens))
	for _, e := range t.vocab.entries {
		piece, id := e.key, e.value
		if other := t.Piece(id); other != "" {
			return fmt.Errorf("model.vocab gives id %d to both %q and %q", id, min(piece, other), max(piece, other))
		}
		t.setToken(id, token{piece: piece})
	}
	added := map[string]*addedToken{}
	for _, a := range slices.Concat(f.AddedTokens, c.addedTokens(f.AddedTokens)) {
		if id, ok := t.ID(a.Content); ok {
			a.ID = id
		}
		if a.ID < 0 || a.ID >= maxTokens {
			return fmt.Errorf("the id of added token %q is not between 0 and %d", a.Content, maxTokens)
		}
		added[a.Content], t.addedIDs[a.Content] = &a, a.ID
		t.setToken(a.ID, token{piece: a.Content, special: a.Special})
	}
	for _, a := range c.specials() {
		id, ok := t.ID(a.Content)
		if !ok {
			id = int32(len(t.tokens))
		}
		if added[a.Content] == nil {
			a.ID, a.Special = id, true
			added[a.Content], t.addedIDs[a.Content] = &a, id
			t.setToken(id, token{piece: a.Content, special: true})
		}
	}
	for _, content := range slices.Sorted(maps.Keys(added)) {
		if a := added[content]; a.Normalized {
			t.normalizedAdded.add(t.normalize(content), a)
		} else {
			t.rawAdded.add(content, a)
		}
	}
	return nil
}

func (t *Tokenizer) setToken(id int32, tok token) {
	if missing := int(id) + 1 - len(t.tokens); missing > 0 {
		t.tokens = append(t.tokens, make([]token, missing)...)
	}
	t.tokens[id] = tok
}
