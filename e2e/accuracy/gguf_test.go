package accuracy

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// ggufNotes is what tools/gguf_reference.py notes beside a file.
type ggufNotes struct {
	Version int
	Tensors map[string]string // the start of the SHA-256 of what the gguf package dequantizes

	// llama-perplexity cuts the text's tokens into chunks of Context, and scores the second half of each.
	Text       string
	Context    int
	Tokens     []int32
	Logprobs   []float64
	Perplexity float64
	// Unrounded is its perplexity for the same weights in F32, noted for the types with blocks of 256. For those it rounds
	// 256 activations to one scale, where we round 32, and that alone can cost it over 1%.
	Unrounded float64
}

func TestSmallGGUFsMatchLlamaCpp(t *testing.T) {
	var types []arch.DType
	for name, tolerance := range map[string]float64{
		"types": 0.02, "compact": 0.03, "llama": 0.002, "mixtral": 0.002, "qwen2": 0.002, "qwen3": 0.002, "qwen3moe": 0.002, "gpt2": 0.002,
	} {
		t.Run(name, func(t *testing.T) {
			config, d := compareGGUF(t, filepath.Join("testdata", "gguf", name+".gguf"))
			if d.mean > tolerance {
				t.Errorf("the mean difference is over %v", tolerance)
			}
			types = append(types, config.StoredTypes()...)
		})
	}
	for _, dtype := range arch.GGMLTypes() {
		if !slices.Contains(types, dtype) {
			t.Errorf("no file has %s", dtype)
		}
	}
}

func TestRealGGUFsMatchLlamaCpp(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("LOCKSTEP_TEST_GGUF"))
	if len(paths) == 0 {
		t.Skip("needs llama.cpp: tools/gguf_reference.py makes the files and runs it")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { compareGGUF(t, path) })
	}
}

func compareGGUF(t *testing.T, path string) (_ arch.Config, d distance) {
	var notes ggufNotes
	if readJSON(t, strings.TrimSuffix(path, ".gguf")+".json", &notes); notes.Version != 1 {
		t.Fatalf("the notes have version %d: run tools/gguf_reference.py", notes.Version)
	}
	weights := open(t, path)
	compareTensors(t, weights, notes.Tensors)

	vocabulary, err := tokenizer.Load(path)
	check(t, err)
	got := vocabulary.Encode("", true)
	// llama-perplexity takes the spelling of a special token as text, so that is cut in two.
	for piece := range strings.SplitSeq(strings.ReplaceAll(notes.Text, "<|", "<\x00|"), "\x00") {
		got = append(got, vocabulary.Encode(piece, false)...)
	}
	if !slices.Equal(got[:min(len(got), len(notes.Tokens))], notes.Tokens) {
		t.Errorf("got the tokens %v, want %v", got, notes.Tokens)
	}
	var logprobs []float64
	e := newEngine(t, weights.Config(), weights, "")
	for chunk := range slices.Chunk(notes.Tokens, notes.Context) {
		copy(chunk, vocabulary.Encode("", true)) // BOS, if the model has one
		logprobs = append(logprobs, e.score(chunk)[notes.Context/2:]...)
	}
	var sum float64
	for i, want := range notes.Logprobs {
		sum, d.mean = sum+logprobs[i], d.mean+math.Abs(logprobs[i]-want)/float64(len(logprobs))
	}
	perplexity := math.Exp(-sum / float64(len(logprobs)))
	d.perplexityChange = perplexity/notes.Perplexity - 1
	t.Logf("%v: %d tensors; %d logprobs differ by %.4f on average; perplexity %.3f against llama.cpp's %.3f (%+.2f%%)",
		weights.Config().StoredTypes(), len(notes.Tensors), len(logprobs), d.mean, perplexity, notes.Perplexity, 100*d.perplexityChange)
	if notes.Unrounded > 0 {
		t.Logf("llama.cpp has %.3f for the same weights in F32 (%+.2f%%)", notes.Unrounded, 100*(perplexity/notes.Unrounded-1))
	}
	if !(math.Abs(d.perplexityChange) <= 0.01) {
		t.Error("the perplexities are over 1% apart")
	}
	return weights.Config(), d
}

func compareTensors(t *testing.T, weights *checkpoint.Checkpoint, want map[string]string) {
	config, sums := weights.Config(), map[string]hash.Hash{}
	for _, tensor := range config.Tensors() {
		if tensor.Role == arch.Head && config.TiedEmbedding {
			continue
		}
		name := checkpoint.GGUFName(tensor)
		if _, apart := want[name]; !apart {
			name = strings.NewReplacer("_q.", "_qkv.", "_k.", "_qkv.", "_v.", "_qkv.").Replace(name)
		}
		if sums[name] == nil {
			sums[name] = sha256.New()
		}
		sums[name].Write(dequantize(t, weights, tensor))
	}
	for name, sum := range want {
		if sums[name] == nil || fmt.Sprintf("%.8x", sums[name].Sum(nil)) != sum {
			t.Errorf("%s differs from the reference's", name)
		}
	}
}

// dequantize gives the bytes of a tensor's float32 values, and checks that a packed matrix holds the same.
func dequantize(t *testing.T, weights *checkpoint.Checkpoint, tensor arch.Tensor) (values []byte) {
	whole := weights.Config().Whole(tensor)
	dtype, data, err := weights.Read(t.Context(), whole, nil)
	check(t, err)
	form := cpu.FormOf(dtype)
	rows, cols := whole.Rows.Len(), whole.Cols.Len()
	arena, err := cpu.NewArena(cpu.MatrixBytes(form, rows, cols))
	check(t, err)
	defer arena.Close()
	matrix, row, packed := arena.Matrix(form, rows, cols), make([]float32, cpu.Padded(cols)), make([]float32, cpu.Padded(cols))
	values = make([]byte, 0, 4*rows*cols)
	for i := range rows {
		stored := data[i*len(data)/rows:][:len(data)/rows]
		if cpu.Widen(row[:cols], form, stored); dtype.Quantized() {
			matrix.SetStored(i, stored)
		} else {
			matrix.SetRow(i, row)
		}
		if matrix.Row(packed, i); !slices.Equal(packed, row) {
			t.Fatalf("row %d of %+v changes when it is packed", i, tensor)
		}
		for _, value := range row[:cols] {
			if value == 0 {
				value = 0 // not negative
			}
			values = binary.LittleEndian.AppendUint32(values, math.Float32bits(value))
		}
	}
	return values
}
