package tokenizer_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

type keys = map[string]any

var (
	byteLevelKeys = keys{
		"model": "gpt2", "pre": "llama-bpe", "bos_token_id": uint32(5), "eos_token_id": uint32(6),
		"tokens":     []string{"a", "b", "Ġ", "ab", "Ġab", "<s>", "</s>", "<think>", "<|im_end|>", "[PAD9]", "bb", "1", "11", "A", "aA"},
		"token_type": []int32{1, 1, 1, 1, 1, 3, 3, 4, 1, 5, 1, 1, 1, 1, 1},
		"merges":     []string{"a b", "Ġ ab", "b a", "1 1", "a A"},
	}
	sentencePieceKeys = keys{
		"model":      "llama",
		"tokens":     []string{"<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "ab", "ba", "aa"},
		"token_type": []int32{2, 3, 3, 6, 1, 1, 1, 1, 1, 1},
		"scores":     []float32{0, 0, 0, 0, -9, -9, -9, -2, -1, -2},
	}
	gemma4Keys = keys{"model": "gemma4", "merges": []string{"a b", "b a"}, "bos_token_id": uint32(1), "add_bos_token": false}
)

func vocabularyFile(layers ...keys) []byte {
	file := modeltest.GGUFFile{Keys: keys{}}
	for _, layer := range layers {
		for key, value := range layer {
			file.Keys["tokenizer.ggml."+key] = value
		}
	}
	maps.DeleteFunc(file.Keys, func(_ string, value any) bool { return value == nil })
	return file.Bytes()
}

func loadBytes(t *testing.T, content []byte) (*tokenizer.Tokenizer, error) {
	path := filepath.Join(t.TempDir(), "vocabulary.gguf")
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	return tokenizer.Load(path)
}

func TestGGUFEncoding(t *testing.T) {
	type ids = []int32
	for name, c := range map[string]struct {
		base, more keys
		text       string
		want       ids
	}{
		"Llama 3 adds BOS and keeps a token whole": {byteLevelKeys, nil, "bb ab", ids{5, 10, 4}},
		"Qwen2 does neither, and cuts digits":      {byteLevelKeys, keys{"pre": "qwen2"}, "bb11", ids{1, 1, 11, 11}},
		"Tekken cuts before a capital":             {byteLevelKeys, keys{"pre": "tekken"}, "aA", ids{5, 0, 13}},
		"so does GPT-4o, but not between digits":   {byteLevelKeys, keys{"pre": "gpt-4o"}, "aA11", ids{0, 13, 12}},
		"an old file has no pre":                   {byteLevelKeys, keys{"pre": nil}, "aA ab", ids{14, 4}},
		"the file has the last word":               {byteLevelKeys, keys{"add_bos_token": false, "add_eos_token": true}, "a", ids{0, 6}},
		"added tokens are cut out":                 {byteLevelKeys, nil, "<think>a<|im_end|></s>", ids{5, 7, 0, 8, 6}},
		"Gemma 4 follows its merges, after BOS":    {sentencePieceKeys, gemma4Keys, "aba b", ids{1, 7, 5, 4, 6}},
		"the highest score merges first":           {sentencePieceKeys, nil, "aba", ids{1, 4, 5, 8}},
		"the leftmost of equals does":              {sentencePieceKeys, nil, "aab", ids{1, 4, 9, 6}},
		"a space follows a special token":          {sentencePieceKeys, nil, "</s>\n?", ids{1, 2, 4, 3, 0}},
		"unless the file says no":                  {sentencePieceKeys, keys{"add_space_prefix": false}, "a b", ids{1, 5, 4, 6}},
	} {
		tok, err := loadBytes(t, vocabularyFile(c.base, c.more))
		if err != nil {
			t.Fatal(err)
		}
		if got := tok.Encode(c.text, true); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
		if pre, given := c.more["pre"]; tok.GuessesSplits() != (given && pre == nil) {
			t.Errorf("%s: GuessesSplits is %v", name, tok.GuessesSplits())
		}
	}
}

func TestGGUFTokenTypes(t *testing.T) {
	tok, err := loadBytes(t, vocabularyFile(byteLevelKeys))
	if err != nil {
		t.Fatal(err)
	}
	if got := tok.Decode([]int32{5, 7, 4, 9, 8, 6}, true); got != "<think> ab" {
		t.Errorf("got %q", got)
	}
	if eos, _ := tok.EOS(); eos != 6 || !slices.Equal(tok.Ends(), []int32{6, 8}) {
		t.Errorf("a reply ends with %d and %v", eos, tok.Ends())
	}
}

func TestF7AGGUFEndsWhereLlamaCppDoes(t *testing.T) {
	for pieces, want := range map[string]string{
		"<|fim_prefix|> <|fim_pad|> <|repo_name|> <|file_sep|> </s> <|end|>": "<|fim_pad|> <|repo_name|> <|file_sep|> </s> <|end|>",
		"<eos> </s> <|turn> <turn|> <|tool_response>":                        "<eos> <turn|> <|tool_response>",
		"<|return|> <|end|> <|call|> <|start|>":                              "<|return|> <|call|>",
	} {
		tok, err := loadBytes(t, vocabularyFile(keys{"model": "llama", "tokens": strings.Fields(pieces)}))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, id := range tok.Ends() {
			got = append(got, tok.Piece(id))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

func TestF10OtherNamesOfPreTokenizers(t *testing.T) {
	for name, want := range map[string][]int32{
		"llama-v3": {5, 10, 12}, "midm-2.0": {5, 10, 12}, "mellum": {1, 1, 12}, "a.x-4.0": {1, 1, 12}, "kormo": {1, 1, 11, 11},
		"deepseek-v3": {1, 1, 12}, "viking": {1, 1, 11, 11}, "falcon": {1, 1, 12},
	} {
		tok, err := loadBytes(t, vocabularyFile(byteLevelKeys, keys{"pre": name}))
		if err != nil {
			t.Fatal(err)
		}
		if got := tok.Encode("bb11", true); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestAGGUFHasTheTokenizerOfItsFolder(t *testing.T) {
	shape, text := modeltest.Shape{Layers: 1}, "<|im_start|>the  other\tside's 12 é😀<|im_end|>"
	file, folder := load(t, modeltest.TinyGGUF(t, shape, modeltest.GGUF{})), load(t, modeltest.Tiny(t, shape))
	if got, want := file.Encode(text, true), folder.Encode(text, true); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for id := range int32(folder.Size()) {
		if file.Piece(id) != folder.Piece(id) || file.IsSpecial(id) != folder.IsSpecial(id) || !slices.Equal(file.Bytes(id), folder.Bytes(id)) {
			t.Errorf("token %d differs", id)
		}
	}
}

func TestAGGUFTokenizerIsRefusedByName(t *testing.T) {
	for want, more := range map[string]keys{
		`tokenizer "rwkv" is not supported`:      {"model": "rwkv"},
		`pre-tokenizer "other" is not supported`: {"pre": "other"},
		"no vocabulary":                          {"tokens": nil},
		"0 merges":                               {"merges": nil},
		"15 tokens, but 1 values":                {"token_type": []int32{1}},
		"not a list of strings":                  {"tokens": make([]int32, 15)},
		"not a list of numbers":                  {"token_type": make([]string, 15)},
	} {
		if _, err := loadBytes(t, vocabularyFile(byteLevelKeys, more)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}

func FuzzLoadGGUF(f *testing.F) {
	f.Add(vocabularyFile(byteLevelKeys), "<s>bb ab\xff")
	f.Add(vocabularyFile(sentencePieceKeys), "aab</s>\né")
	f.Fuzz(func(t *testing.T, file []byte, text string) {
		tok, err := loadBytes(t, file)
		if err != nil {
			return
		}
		ids := tok.Encode(text, true)
		if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tok.Size() }) || !utf8.ValidString(tok.Decode(ids, false)) {
			t.Errorf("%v, of %d tokens, decodes to %q", ids, tok.Size(), tok.Decode(ids, false))
		}
	})
}

func BenchmarkLoadLlama3FromGGUF(b *testing.B) {
	path := filepath.Join(llamaCppVocabularies(b), "ggml-vocab-llama-bpe.gguf")
	b.ReportAllocs()
	for b.Loop() {
		load(b, path)
	}
}
