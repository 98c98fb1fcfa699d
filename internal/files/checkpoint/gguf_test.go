package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var (
	ggufTypes = arch.GGMLTypes()
	smallGGUF = modeltest.Shape{Layers: 1, Heads: 2, KVHeads: 1, Hidden: 32, MLP: 32, Vocab: 260, DType: arch.F32}
)

type ggufFile = modeltest.GGUFFile

func withKeys(keys map[string]any) func(*ggufFile) {
	return func(f *ggufFile) { maps.Copy(f.Keys, keys) }
}

func editedGGUF(t testing.TB, edit func(*ggufFile)) string {
	return modeltest.TinyGGUF(t, smallGGUF, modeltest.GGUF{Edit: edit})
}

func wantDummyWeights(t *testing.T, c *checkpoint.Checkpoint) {
	t.Helper()
	config, r := c.Config(), rand.New(rand.NewPCG(3, 0))
	for _, tensor := range config.Tensors() {
		whole := config.Whole(tensor)
		for _, region := range []arch.Region{whole, randomRegion(r, whole), randomRegion(r, whole)} {
			if !bytes.Equal(read(t, c, region), read(t, checkpoint.Dummy(config), region)) {
				t.Fatalf("%+v differs", region)
			}
		}
	}
}

func TestAGGUFGivesBackWhatWasWritten(t *testing.T) {
	shape := modeltest.Shape{Layers: 3, Heads: 8, KVHeads: 2, Hidden: 256, MLP: 512, Untied: true, DType: arch.F32}
	for architecture, parts := range map[string]int{"llama": 1, "qwen2": 3, "qwen3": 1, "qwen3moe": 2} {
		t.Run(architecture, func(t *testing.T) {
			c := open(t, modeltest.TinyGGUF(t, shape, modeltest.GGUF{Architecture: architecture, Types: ggufTypes, Parts: parts}))
			if wantDummyWeights(t, c); architecture == "llama" && !slices.Equal(c.Config().StoredTypes(), ggufTypes) {
				t.Errorf("the file has only %v", c.Config().StoredTypes())
			}
		})
	}
}

func TestAGGUFIsTheModelOfItsFolder(t *testing.T) {
	shape := modeltest.Shape{Layers: 2, Biases: true, DType: arch.F16}
	file, folder := open(t, modeltest.TinyGGUF(t, shape, modeltest.GGUF{})), open(t, modeltest.Tiny(t, shape))
	if !reflect.DeepEqual(file.Config(), folder.Config()) {
		t.Errorf("got %+v, want %+v", file.Config(), folder.Config())
	}
	wantDummyWeights(t, file)
}

func TestQueriesKeysAndValuesMayBeOneTensor(t *testing.T) {
	wantDummyWeights(t, open(t, editedGGUF(t, func(f *ggufFile) {
		q, k, v := f.Tensor("blk.0.attn_q.weight"), *f.Tensor("blk.0.attn_k.weight"), *f.Tensor("blk.0.attn_v.weight")
		q.Name, q.Shape[0], q.Data = "blk.0.attn_qkv.weight", 128, slices.Concat(q.Data, k.Data, v.Data)
		f.Tensors = slices.DeleteFunc(f.Tensors, func(t modeltest.GGUFTensor) bool { return t.Name == k.Name || t.Name == v.Name })
	})))
}

func TestGGUFRopeScaling(t *testing.T) {
	type keys = map[string]any
	const key = "llama.rope.scaling."
	for name, c := range map[string]struct {
		keys keys
		want arch.RopeScaling
	}{
		"a factor alone is linear": {keys{key + "factor": float32(4)}, arch.RopeScaling{Factor: 4}},
		"the older key":            {keys{"llama.rope.scale_linear": float32(2)}, arch.RopeScaling{Factor: 2}},
		"none has no factor":       {keys{key + "type": "none", key + "factor": float32(4)}, arch.RopeScaling{}},
		"YaRN with its own settings": {
			keys{
				key + "type": "yarn", key + "factor": float32(4), key + "original_context_length": uint64(1024),
				key + "yarn_beta_fast": float32(16), key + "yarn_attn_factor": float32(1.2), key + "yarn_truncate": false,
			},
			arch.RopeScaling{Factor: 4, OriginalContext: 1024, FastTurns: 16, SlowTurns: 1, Magnitude: 1.2, Unrounded: true},
		},
	} {
		if got := open(t, editedGGUF(t, withKeys(c.keys))).Config().RopeScaling; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// DeepSeek-R1-0528-Qwen3-8B has this attn_factor, to cancel YaRN's magnitude.
func TestF12AttnFactorScalesTheMagnitudeOfYaRN(t *testing.T) {
	const key = "llama.rope.scaling."
	file := editedGGUF(t, withKeys(map[string]any{key + "type": "yarn", key + "factor": float32(4), key + "yarn_attn_factor": float32(0.87824886)}))
	folder := t.TempDir()
	write(t, folder, "config.json", llama(`, "rope_scaling": {"rope_type": "yarn", "factor": 4, "attn_factor": 0.8782488562869419}`))
	for _, path := range []string{file, folder} {
		if got := must(checkpoint.ReadConfig(path)).RopeScaling.Magnitude; math.Abs(got-1) > 1e-6 {
			t.Errorf("%s: the magnitude is %v, want 1", path, got)
		}
	}
}

func TestQ41IsReadAsQ51WithoutFifthBits(t *testing.T) {
	shape := modeltest.Shape{Layers: 1, Heads: 4, KVHeads: 2, Hidden: 128, MLP: 96, DType: arch.F32}
	as := func(name string, fifths []byte) *checkpoint.Checkpoint {
		return open(t, modeltest.TinyGGUF(t, shape, modeltest.GGUF{Types: []arch.DType{arch.Q5_1}, Edit: func(f *ggufFile) {
			for i := range f.Tensors {
				if tensor := &f.Tensors[i]; tensor.Type == "Q5_1" {
					var data []byte
					for block := range slices.Chunk(tensor.Data, 24) {
						data = append(data, slices.Concat(block[:4], fifths, block[8:])...)
					}
					tensor.Type, tensor.Data = name, data
				}
			}
		}}))
	}
	narrow, wide, r := as("Q4_1", nil), as("Q5_1", make([]byte, 4)), rand.New(rand.NewPCG(4, 1))
	for _, tensor := range wide.Config().Tensors() {
		whole := wide.Config().Whole(tensor)
		for _, region := range []arch.Region{whole, randomRegion(r, whole), randomRegion(r, whole)} {
			if !bytes.Equal(read(t, narrow, region), read(t, wide, region)) {
				t.Fatalf("%+v differs", region)
			}
		}
	}
}

func TestGGUFSamplingDefaults(t *testing.T) {
	got := must(checkpoint.ReadGeneration(editedGGUF(t, withKeys(map[string]any{
		"general.sampling.temp": float32(0.6), "general.sampling.top_k": int32(20), "general.sampling.top_p": float32(7),
		"tokenizer.ggml.eot_token_id": uint32(5), "tokenizer.ggml.eom_token_id": uint32(math.MaxUint32),
	}))))
	if want := (checkpoint.Generation{EOS: []int32{modeltest.TinyEOS, 5}, Temperature: new(float32(0.6)), TopK: new(20)}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func cutAfterHeader(path string) {
	file := must(gguf.Open(path))
	file.Close()
	must(0, os.Truncate(path, file.Data))
}

func TestTheHeadersAloneGiveTheConfig(t *testing.T) {
	path := modeltest.TinyGGUF(t, smallGGUF, modeltest.GGUF{Types: ggufTypes, Parts: 2})
	want := open(t, path).Config()
	for _, part := range gguf.Parts(path) {
		cutAfterHeader(part)
	}
	if got := must(checkpoint.ReadConfig(path)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAGGUFIsRefusedFromItsHeader(t *testing.T) {
	const up = "blk.0.ffn_up.weight"
	key := func(key string, value any) func(*ggufFile) { return withKeys(map[string]any{key: value}) }
	for want, edit := range map[string]func(*ggufFile){
		`"rwkv7" is not supported: use a model of bert, gemma3, gemma4, gpt-oss, gpt2, llama, phi3, qwen2`: key("general.architecture", "rwkv7"),
		"type TQ2_0, which is not supported: use a quantization such as Q4_K_M or Q8_0, made only of BF16, F16, F32, IQ1_M": func(f *ggufFile) {
			f.Tensor(up).Type = "TQ2_0"
		},
		"type number 99":                                  func(f *ggufFile) { f.Tensor(up).Type = "number 99" },
		"LoRA adapter":                                    key("general.type", "adapter"),
		"llama.block_count is missing":                    func(f *ggufFile) { delete(f.Keys, "llama.block_count") },
		"llama.embedding_length is missing or out":        key("llama.embedding_length", uint64(1<<62)),
		"head_count that is not one whole number":         key("llama.attention.head_count", []int32{2}),
		"freq_base is NaN":                                key("llama.rope.freq_base", float32(math.NaN())),
		`rope.scaling.type "longrope" is not supported`:   key("llama.rope.scaling.type", "longrope"),
		"rope.dimension_count 16 is not supported":        key("llama.rope.dimension_count", uint32(16)),
		"general.alignment":                               key("general.alignment", uint32(0)),
		`lacks the tensor "blk.1.attn_norm.weight"`:       key("llama.block_count", uint32(1000)),
		"[32 32], but the file's keys call for [64 32]":   key("llama.feed_forward_length", uint32(64)),
		"is part 1 of 3 of a model":                       key("split.count", uint16(3)),
		"are not whole blocks of Q4_K":                    func(f *ggufFile) { f.Tensor(up).Type = "Q4_K" },
		"starts before the tensor before it ends":         func(f *ggufFile) { f.Tensor(up).Shape[0] = 1 << 20 },
		"elements along a side of":                        func(f *ggufFile) { f.Tensor(up).Shape = []int{1 << 32, 1 << 32} },
		`the vector "output_norm.weight" has the type Q8`: func(f *ggufFile) { f.Tensor("output_norm.weight").Type = "Q8_0" },
		"a vocabulary alone":                              func(f *ggufFile) { f.Tensors = nil },
		"twice":                                           func(f *ggufFile) { f.Tensors = append(f.Tensors, f.Tensors[0]) },
		`"output.bias" has no place`: func(f *ggufFile) {
			f.Tensors = append(f.Tensors, modeltest.GGUFTensor{Name: "output.bias", Type: "F32", Shape: []int{1}, Data: make([]byte, 4)})
		},
	} {
		t.Run(want, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "model.gguf")
			content := must(os.ReadFile(editedGGUF(t, edit)))
			write(t, "", path, string(content[:min(len(content), 8<<10)]))
			_, err := checkpoint.Open(path)
			wantError(t, err, want)
		})
	}
}

func TestADamagedGGUFIsRefusedInLittleMemory(t *testing.T) {
	good := string(must(os.ReadFile(editedGGUF(t, nil))))
	// lie replaces the count that lies some bytes after a text.
	lie := func(after string, skip int, count uint64) string {
		at := strings.Index(good, after) + len(after) + skip
		return good[:at] + string(binary.LittleEndian.AppendUint64(nil, count)) + good[at+8:]
	}
	for _, c := range []struct {
		content string
		size    int64 // to which zeros fill the file
		want    string
	}{
		{good[:len(good)-1], 0, fmt.Sprintf("is truncated (it has %d bytes and needs %d)", len(good)-1, len(good))},
		{good[:1000], 0, "is truncated"},
		{"GG", 0, "is truncated"},
		{"", 0, "is empty"},
		{"version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n", 0, "git lfs pull"},
		{"\n<!DOCTYPE html>\n<html>", 0, "is a web page"},
		{"Entry not found", 0, "is not a GGUF file"},
		{"tjgg\x03\x00\x00\x00", 0, "the GGML format"},
		{"GGUF\x01" + good[5:], 0, "GGUF version 1"},
		{"GGUF\x00\x00\x00\x03" + good[8:], 0, "big-endian"},
		{lie("GGUF", 4, 1<<40), 0, "claims 1099511627776 tensors"},
		{lie("GGUF", 12, math.MaxUint64), 0, "keys"},
		{lie("GGUF", 20, 1<<31), 4 << 30, "bytes for a name"},
		{lie("general.architecture", 4, 1<<31), 4 << 30, "larger than 128 MiB"},
		{lie("tokenizer.ggml.token_type", 8, 1<<61), 0, "items in tokenizer.ggml.token_type"},
		{lie("tokenizer.ggml.tokens", 8, 1<<26)[:strings.Index(good, "ggml.tokens")+27], 4 << 30, "larger than 128 MiB"},
	} {
		path := filepath.Join(t.TempDir(), "model.gguf")
		write(t, "", path, c.content)
		must(0, os.Truncate(path, max(c.size, int64(len(c.content)))))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := checkpoint.Open(path)
		runtime.ReadMemStats(&after)
		if wantError(t, err, c.want); after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("%s: took %d bytes", c.want, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestThePartsMustBelongTogether(t *testing.T) {
	other := gguf.Parts(modeltest.TinyGGUF(t, modeltest.Shape{Layers: 2}, modeltest.GGUF{Parts: 3}))
	for want, damage := range map[string]func(parts []string) error{
		"00002-of-00003.gguf, part 2 of the model's 3, is missing": func(parts []string) error { return os.Remove(parts[1]) },
		"00003-of-00003.gguf is truncated":                         func(parts []string) error { return os.Truncate(parts[2], 2000) },
		"it is part 3 of 3, not 2 of 3":                            func(parts []string) error { return os.Rename(other[2], parts[1]) },
		"the model has 11 tensors, but its parts hold":             func(parts []string) error { return os.Rename(other[1], parts[1]) },
	} {
		path := modeltest.TinyGGUF(t, smallGGUF, modeltest.GGUF{Parts: 3})
		must(0, damage(gguf.Parts(path)))
		_, err := checkpoint.Open(path)
		wantError(t, err, want)
	}
}

func TestAWorkerDoesNotReadTheVocabulary(t *testing.T) {
	path := editedGGUF(t, withKeys(map[string]any{"tokenizer.ggml.merges": slices.Repeat([]string{"left right"}, 200_000)}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	open(t, path)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 256<<10 {
		t.Errorf("opening took %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func FuzzOpenGGUF(f *testing.F) {
	shape := modeltest.Shape{Layers: 1, Heads: 1, HeadDim: 2, Hidden: 2, MLP: 2, Vocab: 260}
	for _, architecture := range []string{"llama", "qwen2", "qwen3moe"} {
		f.Add(must(os.ReadFile(modeltest.TinyGGUF(f, shape, modeltest.GGUF{Architecture: architecture, Edit: func(file *ggufFile) {
			maps.DeleteFunc(file.Keys, func(key string, _ any) bool { return strings.HasPrefix(key, "tokenizer") })
		}}))))
	}
	path := filepath.Join(f.TempDir(), "model.gguf")
	f.Fuzz(func(t *testing.T, content []byte) {
		write(t, "", path, string(content))
		c, err := checkpoint.Open(path)
		if err != nil {
			wantError(t, err, path)
			return
		}
		defer c.Close()
		for _, tensor := range c.Config().Tensors() {
			read(t, c, c.Config().Whole(tensor))
		}
	})
}
