package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// file is tokenizer.json. Its truncation and padding are not read: transformers applies them only when asked to.
type file struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stage       `json:"normalizer"`
	PreTokenizer  *stage       `json:"pre_tokenizer"`
	PostProcessor *stage       `json:"post_processor"`
	Decoder       *stage       `json:"decoder"`
	Model         modelFile    `json:"model"`
}

type modelFile struct {
	Type             string          `json:"type"`
	Dropout          float64         `json:"dropout"`
	Unknown          string          `json:"unk_token"`
	FuseUnknown      bool            `json:"fuse_unk"`
	ByteFallback     bool            `json:"byte_fallback"`
	IgnoreMerges     bool            `json:"ignore_merges"`
	ContinuingPrefix string          `json:"continuing_subword_prefix"`
	EndOfWordSuffix  string          `json:"end_of_word_suffix"`
	LongestWord      int             `json:"max_input_chars_per_word"`
	Vocab            json.RawMessage `json:"vocab"`
	Merges           json.RawMessage `json:"merges"`
}

// A stage is a normalizer, pre-tokenizer, post-processor or decoder, or a sequence of them.
type stage struct {
	Type string `json:"type"`

	Normalizers   []*stage `json:"normalizers"`
	PreTokenizers []*stage `json:"pretokenizers"`
	Processors    []*stage `json:"processors"`
	Decoders      []*stage `json:"decoders"`

	Pattern          struct{ String, Regex string } `json:"pattern"`
	Content          string                         `json:"content"`
	Prepend          string                         `json:"prepend"`
	Behavior         string                         `json:"behavior"`
	Invert           bool                           `json:"invert"`
	IndividualDigits bool                           `json:"individual_digits"`
	AddPrefixSpace   *bool                          `json:"add_prefix_space"`
	UseRegex         *bool                          `json:"use_regex"`
	Replacement      string                         `json:"replacement"`
	PrependScheme    string                         `json:"prepend_scheme"`
	Split            *bool                          `json:"split"`
	Start            int                            `json:"start"`
	StripLeft        bool                           `json:"strip_left"`
	StripRight       bool                           `json:"strip_right"`
	Stop             int                            `json:"stop"`
	Prefix           string                         `json:"prefix"`
	Cleanup          bool                           `json:"cleanup"`

	CleanText          *bool `json:"clean_text"`
	HandleChineseChars *bool `json:"handle_chinese_chars"`
	StripAccents       *bool `json:"strip_accents"`
	Lowercase          *bool `json:"lowercase"`

	Single        []templateItem                   `json:"single"`
	Pair          []templateItem                   `json:"pair"`
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`
	CLS           *numberedToken                   `json:"cls"`
	SEP           *numberedToken                   `json:"sep"`
}

func (s *stage) flatten() []*stage {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	var flat []*stage
	for _, part := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders) {
		flat = append(flat, part.flatten()...)
	}
	return flat
}

func (s *stage) has(kind string) bool {
	return slices.ContainsFunc(s.flatten(), func(part *stage) bool { return part.Type == kind })
}

// prependScheme also reads the add_prefix_space of older files.
func (s *stage) prependScheme() string {
	switch {
	case s.AddPrefixSpace != nil && !*s.AddPrefixSpace:
		return "never"
	case s.PrependScheme == "":
		return "always"
	}
	return s.PrependScheme
}

func unsupported(what, name string) error {
	return fmt.Errorf("%s %q is not supported: use a model with a WordPiece tokenizer, or a byte-level or SentencePiece BPE one", what, name)
}

// The vocabulary and the merges are nearly all of the file, and encoding/json is several times slower on them than
// the functions below. These rely on it to have checked the syntax.

// nextString returns the first string in valid JSON, and what follows it.
func nextString(data string) (s, rest string, ok bool) {
	start := strings.IndexByte(data, '"')
	if start < 0 {
		return "", "", false
	}
	end, escaped := start+1, false
	for ; data[end] != '"'; end++ {
		if data[end] == '\\' {
			escaped = true
			end++
		}
	}
	if !escaped {
		return data[start+1 : end], data[end+1:], true
	}
	var unescaped string
	err := json.Unmarshal([]byte(data[start:end+1]), &unescaped)
	return unescaped, data[end+1:], err == nil
}

func parseVocab(raw json.RawMessage) (*vocabTable, error) {
	if !bytes.HasPrefix(raw, []byte("{")) {
		return nil, errors.New("model.vocab is not an object")
	}
	vocab := make([]vocabEntry, 0, bytes.Count(raw, []byte(":")))
	for piece, rest, ok := nextString(string(raw)); ok; piece, rest, ok = nextString(rest) {
		id, err := strconv.ParseInt(strings.Trim(rest[:strings.IndexAny(rest, ",}")], ": \t\r\n"), 10, 32)
		if err != nil || id < 0 || id >= maxTokens {
			return nil, fmt.Errorf("model.vocab: the id of %q is not a whole number below %d", piece, maxTokens)
		}
		vocab = append(vocab, vocabEntry{piece, int32(id)})
	}
	return newTable(vocab), nil
}

// parseMerges reads both forms, ["a b", ...] and [["a", "b"], ...].
func parseMerges(raw json.RawMessage, vocab *vocabTable) (*mergeTable, error) {
	list, isList := strings.CutPrefix(string(raw), "[")
	if !isList {
		return nil, errors.New("model.merges is not a list")
	}
	pairs := strings.HasPrefix(strings.TrimSpace(list), "[")
	merges := make([]mergeEntry, 0, len(vocab.entries))
	for rank := int32(0); ; rank++ {
		left, rest, ok := nextString(list)
		if !ok {
			return newTable(merges), nil
		}
		var right string
		if pairs {
			right, rest, _ = nextString(rest)
		} else {
			left, right, _ = strings.Cut(left, " ")
		}
		leftID, hasLeft := vocab.get(left)
		rightID, hasRight := vocab.get(right)
		id, hasBoth := vocab.get(left + right)
		if !hasLeft || !hasRight || !hasBoth {
			return nil, fmt.Errorf("model.merges joins %q and %q, but model.vocab lacks one or the result", left, right)
		}
		merges = append(merges, mergeEntry{[2]int32{leftID, rightID}, merge{rank, id}})
		list = rest
	}
}
