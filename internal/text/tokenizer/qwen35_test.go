package tokenizer_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// asGGUF loads the vocabulary and merges of a tokenizer.json from a GGUF file that names a pre-tokenizer.
func asGGUF(t *testing.T, file []byte, pre string) *tokenizer.Tokenizer {
	var parsed struct {
		Model struct {
			Vocab  map[string]int
			Merges [][2]string
		}
	}
	if err := json.Unmarshal(file, &parsed); err != nil {
		t.Fatal(err)
	}
	tokens := make([]string, len(parsed.Model.Vocab))
	for token, id := range parsed.Model.Vocab {
		tokens[id] = token
	}
	var merges []string
	for _, pair := range parsed.Model.Merges {
		merges = append(merges, pair[0]+" "+pair[1])
	}
	types := slices.Repeat([]int32{1}, len(tokens))
	tok, err := loadBytes(t, vocabularyFile(keys{"model": "gpt2", "pre": pre, "tokens": tokens, "token_type": types, "merges": merges}))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func TestQwen35EqualsTheTokenizersPackage(t *testing.T) {
	var want struct {
		File  json.RawMessage
		Texts []string
		IDs   [][]int32
	}
	if err := json.Unmarshal(readFile(t, "testdata/qwen35.json"), &want); err != nil {
		t.Fatal(err)
	}
	sources := map[string]*tokenizer.Tokenizer{
		"tokenizer.json": load(t, folderWith(t, map[string]json.RawMessage{"tokenizer.json": want.File})),
		"GGUF":           asGGUF(t, want.File, "qwen35"),
	}
	qwen2 := asGGUF(t, want.File, "qwen2")
	differences := 0
	for i, text := range want.Texts {
		for name, tok := range sources {
			if got := tok.Encode(text, true); !slices.Equal(got, want.IDs[i]) {
				t.Errorf("from %s, Encode(%+q) = %v, want %v", name, text, got, want.IDs[i])
			}
		}
		if !slices.Equal(qwen2.Encode(text, true), want.IDs[i]) {
			differences++
		}
	}
	if differences <= len(want.Texts)/2 {
		t.Errorf("only %d of %d texts tell qwen35 from qwen2", differences, len(want.Texts))
	}
}
