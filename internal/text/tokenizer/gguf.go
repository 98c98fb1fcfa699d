package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/lockstep/lockstep/internal/files/gguf"
)

// A GGUF file's vocabulary is read as llama.cpp reads it.

const (
	ggufKey       = "tokenizer.ggml."
	byteLevelName = "gpt2"
	piecesName    = "llama"  // SentencePiece BPE
	gemma4Name    = "gemma4" // the same, with its merges listed
	wordPieceName = "bert"

	// maxPieceBytes bounds the work on one token, which is quadratic. SentencePiece's own limit is 512 characters.
	maxPieceBytes = 2048
)

// The values of token_type.
const (
	normalToken = 1 + iota
	unknownToken
	controlToken
	userToken
	unusedToken
	byteToken
)

// ggufRoles gives the key of each role.
//
//nolint:misspell // as the format spells it
var ggufRoles = map[string]string{
	"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "sep_token": "seperator", "pad_token": "padding",
}

// ggufDefaultIDs gives, by tokenizer and by key, the tokens of a file that does not name them.
//
//nolint:misspell // as the format spells it
var ggufDefaultIDs = map[string]map[string]int{
	piecesName:    {"unknown": 0, "bos": 1, "eos": 2},
	wordPieceName: {"unknown": 100, "bos": 101, "seperator": 102},
}

// endPieces end a turn or a text. A file names one EOS token at most, where the model's folder had a list.
var endPieces = []string{
	"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<end_of_turn>", "<｜end▁of▁sentence｜>",
}

// laterEndPieces also end a reply, but keep the type that the file gives them.
var laterEndPieces = strings.Fields(`<|eot|> <|return|> <|call|> <|flush|> <|calls|> <EOT> ▁<EOT> _<EOT> [EOT] [EOS] <end_of_utterance>
	<eos> <turn|> <|tool_response> </s>
	<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame> <|file_sep|>`)

// notEndsBeside gives, for a piece that ends nothing in some vocabularies, the pieces by which those are known.
var notEndsBeside = map[string][]string{
	"</s>":    {"<eos>"},                   // Gemma's is an HTML tag.
	"<|end|>": {"<|return|>", "<|calls|>"}, // It ends one of a reply's messages.
}

// ggufVocabulary is the keys that say which tokens are special, and how a text is framed.
type ggufVocabulary struct {
	*gguf.Header
	model string
	pre   pre
	size  int
}

func newGGUFVocabulary(h *gguf.Header) (*ggufVocabulary, error) {
	v := &ggufVocabulary{Header: h, model: h.Text(ggufKey + "model"), size: h.Len(ggufKey + "tokens")}
	var err error
	switch {
	case v.size == 0:
		err = errors.New("it has no vocabulary: give the original model's name or folder to --tokenizer")
	case v.size > maxTokens:
		err = fmt.Errorf("it claims %d tokens: download it again", v.size)
	case v.model == byteLevelName:
		v.pre, err = findPre(cmp.Or(h.Text(ggufKey+"pre"), "default"))
	case v.model == piecesName, v.model == gemma4Name:
		v.pre.addBOS = true
	case v.model != wordPieceName:
		err = fmt.Errorf("the tokenizer %.40q is not supported, only %s, %s, %s and %s: give the original model's name or folder to --tokenizer",
			v.model, byteLevelName, piecesName, gemma4Name, wordPieceName)
	}
	return v, err
}

// id is that of a role's token, or noToken.
func (v *ggufVocabulary) id(role string) int32 {
	fallback, ok := ggufDefaultIDs[v.model][role]
	if !ok {
		fallback = noToken
	}
	if id := v.Int(ggufKey+role+"_token_id", fallback); id >= 0 && id < v.size {
		return int32(id)
	}
	return noToken
}

// added is the token, if any, that goes before or after every text.
func (v *ggufVocabulary) added(role string, fallback bool) []int32 {
	isForced := role == "bos" && v.model == gemma4Name // early conversions say no
	if id := v.id(role); id != noToken && (isForced || v.Bool(ggufKey+"add_"+role+"_token", fallback)) {
		return []int32{id}
	}
	return nil
}

func ggufSpecials(h *gguf.Header) (Specials, error) {
	v, err := newGGUFVocabulary(h)
	if err != nil {
		return Specials{}, err
	}
	roles := map[int32][]string{}
	for role, key := range ggufRoles {
		roles[v.id(key)] = append(roles[v.id(key)], role)
	}
	specials, id := Specials{ByRole: map[string]string{}}, int32(0)
	for piece := range h.Texts(ggufKey + "tokens") {
		for _, role := range roles[id] {
			specials.ByRole[role] = strings.Clone(piece)
		}
		id++
	}
	if v.added("bos", v.pre.addBOS) != nil {
		specials.ChatStart = specials.ByRole["bos_token"]
	}
	return specials, nil
}

func loadGGUF(h *gguf.Header) (*Tokenizer, error) {
	v, err := newGGUFVocabulary(h)
	if err != nil {
		return nil, err
	}
	t := &Tokenizer{
		framing: Framing{before: v.added("bos", v.pre.addBOS), after: v.added("eos", false)}, eos: v.id("eos"),
		guessesSplits: v.model == byteLevelName && h.Text(ggufKey+"pre") == "",
	}
	kinds, err := v.perToken("token_type", normalToken)
	if err != nil {
		return nil, err
	}
	v.setTokens(t, kinds)
	if v.model == wordPieceName {
		return t, v.setWordPiece(t)
	}
	b := &bpe{vocab: t.vocab, byteLevel: v.model == byteLevelName, ignoreMerges: v.pre.ignoreMerges}
	b.setFallbacks(t.Piece(v.id("unknown")), true)
	t.model = b
	v.setEnds(t)
	switch v.model {
	case byteLevelName:
		return t, v.setByteLevel(t, b)
	case gemma4Name:
		t.normalizers = []normalizer{replacer(" ", metaspaceMark)}
		return t, v.setMerges(b)
	}
	return t, v.setSentencePiece(t, b, kinds)
}

func (v *ggufVocabulary) setEnds(t *Tokenizer) {
	has := func(piece string) bool { _, ok := t.ID(piece); return ok }
	for _, role := range []string{"eot", "eom", "fim_pad", "fim_rep", "fim_sep"} {
		if id := v.id(role); id != noToken {
			t.ends = append(t.ends, id)
		}
	}
	for _, piece := range slices.Concat(endPieces, laterEndPieces) {
		if id, ok := t.ID(piece); ok && !slices.ContainsFunc(notEndsBeside[piece], has) {
			t.ends = append(t.ends, id)
		}
	}
	slices.Sort(t.ends)
	t.ends = slices.Compact(t.ends)
}

// perToken reads a list with a number for each token, which a file can leave out.
func (v *ggufVocabulary) perToken(key string, fallback float32) ([]float32, error) {
	if !v.Has(ggufKey + key) {
		return slices.Repeat([]float32{fallback}, v.size), nil
	}
	if n := v.Len(ggufKey + key); n < v.size || n > maxTokens {
		return nil, fmt.Errorf("it has %d tokens, but %d values in %s: download it again", v.size, n, ggufKey+key)
	}
	if numbers := v.Numbers(ggufKey + key); len(numbers) >= v.size {
		return numbers, nil
	}
	return nil, v.Err()
}

func (v *ggufVocabulary) setTokens(t *Tokenizer, kinds []float32) {
	t.tokens = make([]token, v.size)
	vocab := make([]vocabEntry, 0, v.size)
	spell, id := fromByteLevel, int32(-1)
	switch v.model {
	case piecesName, gemma4Name:
		spell = replacer(metaspaceMark, " ")
	case wordPieceName:
		spell = fromWordPiece(bertContinuation, true)
	}
	for piece := range v.Texts(ggufKey + "tokens") {
		if id++; int(id) == v.size {
			break
		}
		kind, text := kinds[id], piece
		if strings.HasPrefix(piece, "<") && slices.Contains(endPieces, piece) {
			kind = controlToken // early converters left some of these ordinary
		}
		switch kind {
		case unusedToken: // what pads the vocabulary to the model's size
			continue
		case unknownToken, controlToken, userToken:
			t.rawAdded.add(piece, &addedToken{ID: id})
		case byteToken:
			text = fromFallback(piece)
		default:
			if v.model == wordPieceName {
				piece = asWordPiece(piece)
			}
			text = spell(piece)
		}
		t.tokens[id] = token{piece, slices.Clip([]byte(text)), kind == controlToken || kind == unknownToken}
		vocab = append(vocab, vocabEntry{piece, id})
	}
	t.vocab = newTable(vocab)
}

func (v *ggufVocabulary) setByteLevel(t *Tokenizer, b *bpe) (err error) {
	if v.Bool(ggufKey+"normalizer.nfc", false) {
		t.normalizers = []normalizer{func(text string) string { return toNormalForm(norm.NFC, text) }}
	}
	t.splitters, err = v.pre.splitters()
	return cmp.Or(v.setMerges(b), err)
}

func (v *ggufVocabulary) setMerges(b *bpe) error {
	count := v.Len(ggufKey + "merges")
	if count == 0 || count > maxTokens {
		return fmt.Errorf("its tokenizer has %d merges: use another conversion of the model, or give the original to --tokenizer", count)
	}
	merges, rank := make([]mergeEntry, 0, count), int32(0)
	for pair := range v.Texts(ggufKey + "merges") {
		left, right, _ := strings.Cut(pair, " ")
		// The converter respells added tokens, which leaves some merges without a result.
		if id, ok := b.vocab.get(left + right); ok {
			merges = b.appendMerge(merges, left, right, merge{rank, id})
		}
		rank++
	}
	b.merges = newTable(merges)
	return nil
}

// setSentencePiece makes a merge of every way to cut a piece in two. The highest score goes first.
func (v *ggufVocabulary) setSentencePiece(t *Tokenizer, b *bpe, kinds []float32) error {
	scores, err := v.perToken("scores", 0)
	if err != nil {
		return err
	}
	levels := slices.Compact(slices.Sorted(slices.Values(scores)))
	merges := make([]mergeEntry, 0, 2*v.size)
	for _, e := range b.vocab.entries {
		piece, id := e.key, e.value
		if kinds[id] != normalToken {
			continue
		} else if len(piece) > maxPieceBytes {
			return fmt.Errorf("token %d has %d bytes: download it again", id, len(piece))
		}
		level, _ := slices.BinarySearch(levels, scores[id])
		for cut := range piece {
			merges = b.appendMerge(merges, piece[:cut], piece[cut:], merge{int32(len(levels) - level), id})
		}
	}
	b.merges = newTable(merges)
	var start string
	if t.stripLeadingSpace = v.Bool(ggufKey+"add_space_prefix", true); t.stripLeadingSpace {
		start = metaspaceMark
	}
	t.normalizers = []normalizer{func(text string) string { return start + strings.ReplaceAll(text, " ", metaspaceMark) }}
	return nil
}

// asWordPiece undoes the converter's spelling, which marks the pieces that start a word instead of the others.
func asWordPiece(piece string) string {
	if rest, startsWord := strings.CutPrefix(piece, metaspaceMark); startsWord {
		return rest
	}
	return bertContinuation + piece
}

func (v *ggufVocabulary) setWordPiece(t *Tokenizer) (err error) {
	cls, sep := v.id("bos"), v.id(ggufRoles["sep_token"])
	if cls == noToken || sep == noToken {
		return errors.New("its tokenizer lacks [CLS] or [SEP]: use another conversion of the model, or give the original to --tokenizer")
	}
	lowers := v.Bool(ggufKey+"normalizer.lowercase", true)
	bert := bertNormalizer{cleans: true, spacesHan: true, lowers: lowers, stripsAccents: v.Bool(ggufKey+"normalizer.strip_accents", lowers)}
	t.normalizers, t.splitters = []normalizer{bert.normalize}, []splitter{splitBert}
	t.framing, t.stripLeadingSpace = bertFraming(cls, sep), true
	t.model, err = newWordPiece(t.vocab, bertContinuation, t.Piece(v.id("unknown")), bertLongestWord)
	return err
}
