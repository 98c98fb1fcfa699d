package tokenizer_test

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

var referencePath = flag.String("reference", "testdata/reference.json", "output of tools/tokenizer_reference.py")

type reference struct {
	RunLength  int `json:"run_length"`
	Texts      []string
	Tokenizers []recorded
}

type recorded struct {
	Name             string
	Files            map[string]json.RawMessage
	Size             int
	EOS              int32
	IDs              [][]int32
	Decoded, Skipped []string
	Runs             map[string]string
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func readReference(t testing.TB) (r reference) {
	if err := json.Unmarshal(readFile(t, *referencePath), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func folderWith(t testing.TB, files map[string]json.RawMessage) string {
	dir := t.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func load(t testing.TB, dir string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func (r recorded) load(t testing.TB) *tokenizer.Tokenizer {
	switch r.Name {
	case modeltest.SmolLMName:
		return load(t, modeltest.SmolLM(t))
	case modeltest.GPT2Name:
		return load(t, modeltest.GPT2(t))
	}
	return load(t, folderWith(t, r.Files))
}

func loadRecorded(t testing.TB, name string) *tokenizer.Tokenizer {
	all := readReference(t).Tokenizers
	return all[slices.IndexFunc(all, func(r recorded) bool { return r.Name == name })].load(t)
}

func TestEqualsTheHuggingFaceReference(t *testing.T) {
	ref := readReference(t)
	for _, want := range ref.Tokenizers {
		t.Run(want.Name, func(t *testing.T) {
			tok := want.load(t)
			if eos, _ := tok.EOS(); eos != want.EOS || tok.Size() != want.Size {
				t.Errorf("EOS %d and size %d, want %d and %d", eos, tok.Size(), want.EOS, want.Size)
			}
			for i, text := range ref.Texts {
				if got := tok.Encode(text, true); !slices.Equal(got, want.IDs[i]) {
					t.Errorf("Encode(%+q) = %v, want %v", text, got, want.IDs[i])
				}
				if got := tok.Decode(want.IDs[i], false); got != want.Decoded[i] {
					t.Errorf("decoded %+q, want %+q", got, want.Decoded[i])
				}
				if got := tok.Decode(want.IDs[i], true); got != want.Skipped[i] {
					t.Errorf("decoded without special tokens %+q, want %+q", got, want.Skipped[i])
				}
			}
			for run, digest := range want.Runs {
				ids := strings.Trim(fmt.Sprint(tok.Encode(strings.Repeat(run, ref.RunLength), false)), "[]")
				if fmt.Sprintf("%x", sha256.Sum256([]byte(ids))) != digest {
					t.Errorf("%d times %q gives other ids: %.40s", ref.RunLength, run, ids)
				}
			}
		})
	}
}
