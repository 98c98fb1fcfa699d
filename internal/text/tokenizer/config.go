package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// config is what transformers lays over tokenizer.json. It ignores add_bos_token and add_eos_token when that file
// exists, and so do we: the post-processor says what is added.
type config struct {
	Class          string               `json:"tokenizer_class"`
	Legacy         bool                 `json:"legacy"`
	AddPrefixSpace *bool                `json:"add_prefix_space"`
	SplitsSpecial  bool                 `json:"split_special_tokens"`
	AddedTokens    map[int32]addedToken `json:"added_tokens_decoder"`

	// These are BERT's.
	Lowercase    *bool `json:"do_lower_case"`
	SpacesHan    *bool `json:"tokenize_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`

	modelType   string
	named       map[string]addedToken // by role, such as "eos_token"
	ownRoles    []string              // those that only this model has, in the order in which new tokens get their ids
	legacyAdded map[string]int32      // added_tokens.json
	extra       []addedToken          // special, with no role
}

var roles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// defaultRoles are the tokens that a tokenizer class has when its config does not mention them.
var defaultRoles = map[string]map[string]string{
	"BertTokenizer":    {"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]"},
	"GemmaTokenizer":   {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"},
	"GPT2Tokenizer":    {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"},
	"LlamaTokenizer":   {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
	"Qwen3_5Tokenizer": {"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
	"Qwen2Tokenizer":   {"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
}

var defaultClasses = map[string]string{
	"gpt2": "GPT2Tokenizer", "qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer",
	"qwen3_moe": "Qwen2Tokenizer", "bert": "BertTokenizer",
}

// Specials is what a chat template needs of a tokenizer.
type Specials struct {
	ByRole map[string]string // the text of each token that has a role, such as "bos_token"
	// ChatStart begins every chat, whether the template writes it or not, as llama.cpp has it for a GGUF file's BOS.
	ChatStart string
}

// ReadSpecials does not build the vocabulary.
func ReadSpecials(model string) (Specials, error) {
	if gguf.IsFile(model) {
		return gguf.Read(model, ggufSpecials)
	}
	c, err := readConfig(model)
	if err != nil {
		return Specials{}, err
	}
	texts := map[string]string{}
	for role, a := range c.named {
		texts[role] = a.Content
	}
	return Specials{ByRole: texts}, nil
}

func readConfig(dir string) (*config, error) {
	c := &config{named: map[string]addedToken{}}
	var model struct {
		Type string `json:"model_type"`
	}
	if err := readOptional(filepath.Join(dir, "config.json"), &model); err != nil {
		return nil, err
	}
	fields := map[string]json.RawMessage{}
	var settings, legacy object
	if err := readOptional(filepath.Join(dir, "tokenizer_config.json"), c, &fields, &settings); err != nil {
		return nil, err
	}
	if c.AddedTokens == nil { // an older layout
		if err := readOptional(filepath.Join(dir, "special_tokens_map.json"), &fields, &legacy); err != nil {
			return nil, err
		}
		if err := readOptional(filepath.Join(dir, "added_tokens.json"), &c.legacyAdded); err != nil {
			return nil, err
		}
	}
	c.modelType = model.Type
	if c.Class = strings.TrimSuffix(c.Class, "Fast"); c.Class == "" {
		c.Class = defaultClasses[c.modelType]
	}
	for _, role := range roles {
		a := addedToken{Content: defaultRoles[c.Class][role]}
		if raw, ok := fields[role]; ok {
			a = addedToken{}
			if err := json.Unmarshal(raw, &a); err != nil {
				return nil, fmt.Errorf("%s in the tokenizer's config in %s: %w", role, dir, err)
			}
		}
		if a.Content != "" {
			c.named[role] = a
		}
	}
	for _, key := range []string{"additional_special_tokens", "extra_special_tokens"} {
		var list []addedToken
		if json.Unmarshal(fields[key], &list) == nil {
			c.extra = append(c.extra, list...)
		}
	}
	c.addOwnRoles(settings, legacy)
	return c, nil
}

// specials lists the special tokens that the config names, in the order in which new ones get their ids.
func (c *config) specials() []addedToken {
	var list []addedToken
	for _, role := range slices.Concat(roles, c.ownRoles) {
		if a, ok := c.named[role]; ok {
			list = append(list, a)
		}
	}
	return append(list, c.extra...)
}

// override replaces stages as transformers 5 does. For these model types it takes only the vocabulary and the merges
// from the file, and the rest from the tokenizer class.
func (c *config) override(f *file) {
	if c.Class == "BertTokenizer" && f.Model.isWordPiece() {
		f.Normalizer = &stage{Type: "BertNormalizer", Lowercase: c.Lowercase, HandleChineseChars: c.SpacesHan, StripAccents: c.StripAccents}
		f.PreTokenizer = &stage{Type: "BertPreTokenizer"}
		f.Decoder = &stage{Type: "WordPiece", Prefix: bertContinuation, Cleanup: true}
	}
	if c.modelType != "llama" && c.modelType != "gpt2" && c.modelType != "" {
		return
	}
	switch byteLevel := f.PreTokenizer.has("ByteLevel"); {
	case c.Class == "GPT2Tokenizer" && byteLevel:
		// This drops SmolLM's Digits stage, which changes how white space before a digit is split.
		f.Normalizer = nil
		f.PreTokenizer = &stage{Type: "ByteLevel", AddPrefixSpace: new(c.AddPrefixSpace != nil && *c.AddPrefixSpace)}
	case c.Class == "LlamaTokenizer" && !byteLevel:
		metaspace := &stage{
			Type: "Metaspace", Replacement: metaspaceMark, PrependScheme: "first", AddPrefixSpace: c.AddPrefixSpace, Split: new(false),
		}
		if c.Legacy {
			metaspace.PrependScheme = "always"
		}
		f.Normalizer, f.PreTokenizer = nil, metaspace
		f.Decoder = &stage{Type: "Sequence", Decoders: []*stage{metaspace, {Type: "ByteFallback"}}}
		f.Model.ByteFallback = true
	}
}

func readOptional(path string, targets ...any) error {
	if err := userfile.ReadJSON(path, targets...); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
