package modeltest

import (
	"embed"
	"encoding/json"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

//go:embed testdata/mtp
var mtpFiles embed.FS

// MTPCase is what PyTorch's head guesses after some tokens, with its logits for each guess.
type MTPCase struct {
	Tokens, Guesses []int32
	Logits          [][]float32
}

// TrainedMTP writes the small Qwen3.5 of tools/mtp_reference.py into a new temporary folder. The model and its MTP head
// have learned sentences such as "the miller weighs wet flour. ", in which byte b is token b.
func TrainedMTP(t testing.TB) (dir string, cases []MTPCase) {
	t.Helper()
	dir = t.TempDir()
	files, _ := fs.Sub(mtpFiles, "testdata/mtp")
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	config, err := checkpoint.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	writeTokenizer(t, dir, config.Vocab)
	writeJSON(t, dir, checkpoint.GenerationFile, map[string]any{"eos_token_id": TinyEOS})
	expected, _ := fs.ReadFile(files, "expected.json")
	if err := json.Unmarshal(expected, &cases); err != nil {
		t.Fatal(err)
	}
	return dir, cases
}

// addMTP adds the tensors that a head does not share with its model. They are checkpoint.Dummy's.
func addMTP(t testing.TB, file *safetensors, head arch.Config) {
	t.Helper()
	for _, tensor := range head.Tensors() {
		if tensor.Role == arch.Embedding || tensor.Role == arch.Head || !startsStoredTensor(head, tensor) {
			continue
		}
		dtype, shape, elements := storedTensor(t, head, tensor, false)
		dtype, shape, elements = asTransformersHasIt(tensor, dtype, shape, elements)
		file.add(strings.Replace(llamaName(head, tensor), "model.", "mtp.", 1), dtype, shape, elements)
	}
}
