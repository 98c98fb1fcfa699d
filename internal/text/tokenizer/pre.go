package tokenizer

import (
	"fmt"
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

	deepSeek3Asian = "[\u4E00-\u9FA5\u3040-\u30FF]+"
	deepSeek3Words = "[!-/:-@\\[-`{-~][A-Za-z]+|" + `[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|` + spaces
	bloomPattern   = ` ?[^(\s|.,!?…。，、।۔،)]+`
	falconSymbols  = `[\p{P}$+<=>^~|` + "`]+"
)

// pres is keyed by the names that mean the same.
var pres = map[string]pre{
	"gpt-2 mpt olmo phi-2 jina-es jina-de jina-v2-es jina-v2-de gigachat a.x-4.0 mellum modern-bert exaone4 jais trillion granite-docling": {
		patterns: []string{gpt2Pattern},
	},
	"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": {
		patterns: []string{`\p{N}`, gpt2Pattern},
	},
	"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 jina-v5-nano lfm2": {
		patterns: []string{llama3Pattern}, ignoreMerges: true, addBOS: true,
	},
	"qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2": {
		patterns: []string{qwen2Pattern},
	},
	"gpt-4o llama4 kanana2 talkie minimax-m2": {
		patterns: []string{gpt4oPattern},
	},
	"deepseek-v3 hunyuan-dense joyai-llm hy_v4": {
		patterns: []string{`\p{N}{1,3}`, deepSeek3Asian, deepSeek3Words},
	},
	"default":                      {patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Pattern, `\p{N}+`, `[0-9]{3}`}},
	"falcon":                       {patterns: []string{falconSymbols, gpt2Pattern, `[0-9]{3}`}},
	"smaug-bpe dbrx chatglm-bpe":   {patterns: []string{llama3Pattern}},
	"glm4 glm5":                    {patterns: []string{llama3Pattern}, ignoreMerges: true},
	"minicpm5":                     {patterns: []string{`\p{N}{1,3}`, llama3Pattern}, ignoreMerges: true},
	"qwen35":                       {patterns: []string{qwen35Pattern}},
	"tekken pixtral":               {patterns: []string{tekkenPattern}, ignoreMerges: true, addBOS: true},
	"seed-coder":                   {patterns: []string{seedPattern}},
	"bloom poro-chat gpt3-finnish": {patterns: []string{bloomPattern}},
	"viking":                       {patterns: []string{bloomPattern, `\p{N}`}},
	"deepseek-coder":               {patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, deepSeekAsian, `\p{N}`}},
	"deepseek-llm":                 {patterns: []string{`[\r\n]`, deepSeekLetters, deepSeekSymbols, `\s+$`, deepSeekAsian, `\p{N}+`}},
}

func findPre(name string) (pre, error) {
	for names, p := range pres {
		if slices.Contains(strings.Fields(names), name) {
			return p, nil
		}
	}
	return pre{}, fmt.Errorf("the pre-tokenizer %.40q is not supported: give the original model's name or folder to --tokenizer", name)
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
