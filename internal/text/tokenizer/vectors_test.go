package tokenizer_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func TestGPT2Vectors(t *testing.T) {
	path := modeltest.Shared(t, "data/vocab/ggml-vocab-gpt-2.gguf")
	checkVectors(t, load(t, modeltest.GPT2(t)), path)
}

func TestLlama2Vectors(t *testing.T) {
	path := modeltest.Shared(t, "data/vocab/ggml-vocab-llama-spm.gguf")
	file := sentencePieceFile(t, readFile(t, path))
	checkVectors(t, load(t, folderWith(t, map[string]json.RawMessage{"tokenizer.json": file})), path)
}

func TestGGUFVectors(t *testing.T) {
	for _, name := range []string{"gpt-2", "llama-spm"} {
		path := modeltest.Shared(t, "data/vocab/ggml-vocab-"+name+".gguf")
		checkVectors(t, load(t, path), path)
	}
}

func llamaCppVocabularies(t testing.TB) string {
	dir := os.Getenv("LOCKSTEP_TEST_VOCABULARIES")
	if dir == "" {
		t.Skip("set LOCKSTEP_TEST_VOCABULARIES to the folder models/ of llama.cpp")
	}
	return dir
}

func TestVectorsOfLlamaCpp(t *testing.T) {
	dir := llamaCppVocabularies(t)
	for _, name := range []string{
		"llama-bpe", "qwen2", "gpt-2", "llama-spm", "phi-3", "deepseek-coder", "deepseek-llm", "starcoder", "refact", "mpt",
		"command-r", "falcon", "qwen35", "gemma-4", "bert-bge",
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(dir, "ggml-vocab-"+name+".gguf")
			checkVectors(t, load(t, path), path)
		})
	}
}

func checkVectors(t *testing.T, tok *tokenizer.Tokenizer, path string) {
	const separator = "\n__ggml_vocab_test__\n"
	texts := strings.Split(strings.TrimSuffix(string(readFile(t, path+".inp")), separator), separator)
	lines := strings.Split(strings.TrimSuffix(string(readFile(t, path+".out")), "\n"), "\n")
	if len(texts) != len(lines) || len(texts) < 2 {
		t.Fatalf("%d texts and %d lines", len(texts), len(lines))
	}
	for i, text := range texts {
		ids := tok.Encode(text, false)
		if got, want := fmt.Sprint(ids), "["+strings.TrimSpace(lines[i])+"]"; got != want {
			t.Errorf("Encode(%q) = %s, want %s", text, got, want)
		}
		if got := tok.Decode(ids, false); got != text && !strings.Contains(path, "bert") { // which keeps neither case nor spaces
			t.Errorf("%q decodes to %q", text, got)
		}
	}
}

// sentencePieceFile makes a tokenizer.json of a GGUF vocabulary: each way to split a piece into two is a merge,
// ranked by the piece's score.
func sentencePieceFile(t *testing.T, gguf []byte) []byte {
	array := func(key string) (count int, items []byte) {
		_, rest, _ := bytes.Cut(gguf, []byte(key)) // then come the value's type, the items' type and the count
		return int(binary.LittleEndian.Uint64(rest[8:])), rest[16:]
	}
	count, rest := array("tokenizer.ggml.tokens")
	_, scores := array("tokenizer.ggml.scores")
	vocab, pieces := map[string]int{}, make([]string, count)
	for id := range count {
		end := 8 + binary.LittleEndian.Uint64(rest)
		pieces[id], rest = string(rest[8:end]), rest[end:]
		vocab[pieces[id]] = id
	}
	score := func(piece string) float32 {
		return math.Float32frombits(binary.LittleEndian.Uint32(scores[4*vocab[piece]:]))
	}
	slices.SortStableFunc(pieces, func(a, b string) int { return cmp.Compare(score(b), score(a)) })
	var merges [][2]string
	for _, piece := range pieces {
		for i := range piece {
			if vocab[piece[:i]] > 0 && vocab[piece[i:]] > 0 {
				merges = append(merges, [2]string{piece[:i], piece[i:]})
			}
		}
	}
	model, err := json.Marshal(map[string]any{"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": merges})
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Appendf(nil, `{"model": %s,
		"normalizer": {"type": "Sequence", "normalizers": [
			{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
		"decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"}]}}`, model)
}
