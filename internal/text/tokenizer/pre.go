package tokenizer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A GGUF file has only a name, its "pre", for how byte-level BPE cuts a text into words.
type pre struct {
	patterns     []string // each cuts the words that the one before it left
	ignoreMerges bool
	addBOS       bool // unless the file says otherwise
}

const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead         = `[^\r\n\p{L}\p{N}]?`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	symbols      = ` ?[^\s\p{L}\p{N}]+`
	spaces       = `\s*[\r\n]+|\s+(?!\S)|\s+`

	llama3Pattern = contractions + `|` + lead + `\p{L}+|\p{N}{1,3}|` + symbols + `[\r\n]*|` + spaces
	qwen2Pattern  = contractions + `|` + lead + `\p{L}+|\p{N}|` + symbols + `[\r\n]*|` + spaces
	qwen35Pattern = contractions + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|` + spaces
	tekkenPattern = lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower + `*|\p{N}|` + symbols + `[\r\n/]*|` + spaces
	gpt4oPattern  = lead + upper + `*` + lower + `+` + contractions + `?|` + lead + upper + `+` + lower + `*` + contractions +
		`?|\p{N}{1,3}|` + symbols + `[\r\n/]*|` + spaces
	seedPattern = contractions + `|` + lead + `\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|` + spaces

	// DeepSeek's first tokenizers know the letters with case of an older Unicode.
	deepSeekLetters = `\s?[\p{Lu}\p{Ll}\p{Lt}-[` +
		"\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C88\u2D00-\u2D2D\uA790-\uA7FA\uAB30-\uAB68\U00010570-\U000105BC\U00016E40-\U0001DFFF]]+"
	deepSeekSymbols = `\s?` + "[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"
	deepSeekAsian   = "[\u0800-\u9FA5\uAC00-\uD7FF]+"
)

// pres is keyed by the names that mean the same.
var pres = map[string]pre{
	"default":                  {patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Pattern, `\p{N}+`, `[0-9]{3}`}},
	"gpt-2 mpt olmo":           {patterns: []string{gpt2Pattern}},
	"smollm starcoder refact":  {patterns: []string{`\p{N}`, gpt2Pattern}},
	"llama-bpe llama3 falcon3": {patterns: []string{llama3Pattern}, ignoreMerges: true, addBOS: true},
	"smaug-bpe dbrx":           {patterns: []string{llama3Pattern}},
	"qwen2 deepseek-r1-qwen":   {patterns: []string{qwen2Pattern}},
	"qwen35":                   {patterns: []string{qwen35Pattern}},
	"tekken pixtral":           {patterns: []string{tekkenPattern}, ignoreMerges: true, addBOS: true},
	"gpt-4o":                   {patterns: []string{gpt4oPattern}},
	"seed-coder":               {patterns: []string{seedPattern}},
	"deepseek-coder":           {patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, deepSeekAsian, `\p{N}`}},
	"deepseek-llm":             {patterns: []string{`[\r\n]`, deepSeekLetters, deepSeekSymbols, `\s+$`, deepSeekAsian, `\p{N}+`}},
}

func findPre(name string) (pre, error) {
	for names, p := range pres {
		if slices.Contains(strings.Fields(names), name) {
			return p, nil
		}
	}
	known := strings.Fields(strings.Join(slices.Collect(maps.Keys(pres)), " "))
	slices.Sort(known)
	return pre{}, fmt.Errorf("the pre-tokenizer %.40q is not supported, only %s: give the original model's name or folder to --tokenizer",
		name, strings.Join(known, ", "))
}

func (p pre) splitters() (splitters []splitter, err error) {
	for _, pattern := range p.patterns {
		find, err := newRegexFinder(pattern)
		if err != nil {
			return nil, err
		}
		split, err := splitAt(find, "Isolated")
		if err != nil {
			return nil, err
		}
		splitters = append(splitters, split)
	}
	return splitters, nil
}
