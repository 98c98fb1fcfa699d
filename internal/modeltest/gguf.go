package modeltest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// GGUF says how a tiny model is stored in that format.
type GGUF struct {
	Architecture string // llama, the default, qwen2, qwen3, qwen3moe, qwen35 or qwen35moe
	// Types go to the matrices in turn; by default the shape's. One whose blocks do not fit a matrix's rows becomes Q8_0.
	Types []arch.DType
	Parts int             // 1
	Edit  func(*GGUFFile) // changes the model before it is split and written
}

// GGUFFile is the content of a file. A key's Go type decides the type that is written.
type GGUFFile struct {
	Keys    map[string]any
	Tensors []GGUFTensor
}

// GGUFTensor has its shape in PyTorch's order.
type GGUFTensor struct {
	Name  string
	Type  string
	Shape []int
	Data  []byte
}

// Tensor finds one by its name.
func (f *GGUFFile) Tensor(name string) *GGUFTensor {
	return &f.Tensors[slices.IndexFunc(f.Tensors, func(t GGUFTensor) bool { return t.Name == name })]
}

// TinyGGUF writes a model with Tiny's tokenizer and chat template and checkpoint.Dummy's weights,
// and gives the path of its first file.
func TinyGGUF(t testing.TB, shape Shape, options GGUF) string {
	t.Helper()
	architecture := cmp.Or(options.Architecture, "llama")
	if shape.Hybrid || strings.HasPrefix(architecture, "qwen35") {
		shape.Hybrid = true
		if architecture == "qwen35moe" {
			shape.Experts = cmp.Or(shape.Experts, 6)
		}
		architecture = map[bool]string{false: "qwen35", true: "qwen35moe"}[shape.Experts > 0]
	}
	config := ggufConfig(t, shape, architecture, options.Types)
	file := GGUFFile{Keys: ggufKeys(t, config, architecture)}
	for _, tensor := range config.Tensors() {
		if startsStoredTensor(config, tensor) {
			file.add(t, config, tensor, architecture == "llama")
		}
	}
	if options.Edit != nil {
		options.Edit(&file)
	}
	dir, parts := t.TempDir(), options.Parts
	if parts <= 1 {
		writeFile(t, dir, "tiny.gguf", file.Bytes())
		return filepath.Join(dir, "tiny.gguf")
	}
	names, count := gguf.Parts(fmt.Sprintf("tiny-00001-of-%05d.gguf", parts)), len(file.Tensors)
	for i, name := range names {
		part := GGUFFile{Keys: map[string]any{}, Tensors: file.Tensors[i*count/parts : (i+1)*count/parts]}
		if i == 0 {
			part.Keys = file.Keys
		}
		part.Keys["split.no"], part.Keys["split.count"], part.Keys["split.tensors.count"] = uint16(i), uint16(parts), int32(count)
		writeFile(t, dir, name, part.Bytes())
	}
	return filepath.Join(dir, names[0])
}

func ggufConfig(t testing.TB, shape Shape, architecture string, types []arch.DType) arch.Config {
	t.Helper()
	c, err := checkpoint.ReadConfig(TinyConfig(t, shape))
	if err != nil {
		t.Fatal(err)
	}
	c.QKVBias, c.HeadNorm = c.QKVBias || architecture == "qwen2", strings.HasPrefix(architecture, "qwen3")
	if architecture == "qwen3moe" && c.Experts == 0 {
		c.Experts, c.ActiveExperts, c.ExpertMLP = 6, 2, 64
	}
	turn := 0
	for _, tensor := range c.Tensors() {
		cols := c.Whole(tensor).Cols.Len()
		if len(types) == 0 || cols == 1 || tensor.Expert > 0 || !startsStoredTensor(c, tensor) {
			continue
		}
		dtype := arch.F32 // as the quantizer leaves a router
		if tensor.Role != arch.Router && tensor.Role != arch.SharedRouter {
			dtype, turn = types[turn%len(types)], turn+1
		}
		if cols%dtype.BlockWeights() != 0 {
			dtype = arch.Q8_0
		}
		c.SetType(tensor, dtype)
	}
	return c
}

func ggufKeys(t testing.TB, c arch.Config, architecture string) map[string]any {
	t.Helper()
	tokens, pairs := tinyVocabulary(t, c.Vocab)
	kinds, merges := slices.Repeat([]int32{1}, len(tokens)), []string{}
	kinds[TinyPad], kinds[TinyBOS], kinds[TinyEOS] = 3, 3, 3
	for _, pair := range pairs {
		merges = append(merges, pair[0]+" "+pair[1])
	}
	keys := map[string]any{
		"general.architecture": architecture, "tokenizer.chat_template": chatML,
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2",
		"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.ggml.merges": merges,
		"tokenizer.ggml.bos_token_id": uint32(TinyBOS), "tokenizer.ggml.eos_token_id": uint32(TinyEOS),
		architecture + ".attention.layer_norm_rms_epsilon": c.NormEpsilon, architecture + ".rope.freq_base": float32(c.RopeTheta),
	}
	for key, size := range map[string]int{
		"block_count": c.Layers, "context_length": c.Context, "embedding_length": c.Hidden, "feed_forward_length": c.MLP,
		"attention.head_count": c.Heads, "attention.head_count_kv": c.KVHeads,
		"attention.key_length": c.HeadDim, "attention.value_length": c.HeadDim,
		"expert_count": c.Experts, "expert_used_count": c.ActiveExperts, "expert_feed_forward_length": c.ExpertMLP,
		"expert_shared_feed_forward_length": c.SharedMLP, "rope.dimension_count": c.RotaryDim, "ssm.conv_kernel": c.Delta.Taps,
		"ssm.group_count": c.Delta.KeyHeads, "ssm.time_step_rank": c.Delta.ValueHeads,
		"ssm.state_size": c.Delta.KeyDim, "ssm.inner_size": c.Delta.ValueHeads * c.Delta.ValueDim,
	} {
		if size > 0 {
			keys[architecture+"."+key] = uint32(size)
		}
	}
	return keys
}

func (f *GGUFFile) add(t testing.TB, c arch.Config, tensor arch.Tensor, interleave bool) {
	t.Helper()
	whole := c.Whole(tensor)
	dtype, shape, data := storedTensor(t, c, tensor, true)
	if interleave && (tensor.Role == arch.Query || tensor.Role == arch.Key) {
		rows := slices.Collect(slices.Chunk(data, dtype.RowBytes(whole.Cols)))
		data = nil
		for head := range slices.Chunk(rows, c.HeadDim) {
			for i := range c.HeadDim / 2 {
				data = append(append(data, head[i]...), head[c.HeadDim/2+i]...)
			}
		}
	}
	name := checkpoint.GGUFName(tensor)
	switch {
	case tensor.Expert > 0:
		f.Tensor(name).Data = append(f.Tensor(name).Data, data...)
		return
	case strings.Contains(name, "_exps"):
		shape = slices.Insert(shape, 0, c.Experts)
	case tensor.Role == arch.SharedRouter:
		shape = shape[1:]
	case tensor.Role == arch.MLPNorm && c.GatedAttention:
		name = strings.Replace(name, "ffn_norm", "post_attention_norm", 1)
	}
	f.Tensors = append(f.Tensors, GGUFTensor{name, string(dtype), shape, data})
}

// Bytes is the file.
func (f *GGUFFile) Bytes() []byte {
	file := f.header(func(tensor GGUFTensor) int64 { return int64(len(tensor.Data)) })
	for _, tensor := range f.Tensors {
		file = append(alignGGUF(file), tensor.Data...)
	}
	return file
}

// header is all that comes before the tensors' data, given the size of each.
func (f *GGUFFile) header(bytesOf func(GGUFTensor) int64) []byte {
	header := appendGGUF([]byte("GGUF"), uint32(3), uint64(len(f.Tensors)), uint64(len(f.Keys)))
	for _, key := range slices.Sorted(maps.Keys(f.Keys)) {
		header = appendGGUF(appendGGUF(appendGGUF(header, key), ggufKind(f.Keys[key])...), f.Keys[key])
	}
	var offset int64
	for _, tensor := range f.Tensors {
		header = appendGGUF(header, tensor.Name, uint32(len(tensor.Shape)))
		for _, n := range slices.Backward(tensor.Shape) {
			header = appendGGUF(header, uint64(n))
		}
		var id gguf.Type
		for id.String() != tensor.Type {
			id++
		}
		header = appendGGUF(header, uint32(id), uint64(offset))
		offset += (bytesOf(tensor) + 31) &^ 31
	}
	return alignGGUF(header)
}

func alignGGUF(b []byte) []byte { return append(b, make([]byte, -len(b)&31)...) }

// ggufKind is what comes between a key and its value.
func ggufKind(value any) []any {
	const array = uint32(9)
	switch v := value.(type) {
	case []string:
		return []any{array, uint32(8), uint64(len(v))}
	case []int32:
		return []any{array, uint32(5), uint64(len(v))}
	case []bool:
		return []any{array, uint32(7), uint64(len(v))}
	case []float32:
		return []any{array, uint32(6), uint64(len(v))}
	}
	kinds := []string{"uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool", "string", "", "uint64", "int64", "float64"}
	return []any{uint32(slices.Index(kinds, fmt.Sprintf("%T", value)))}
}

func appendGGUF(b []byte, values ...any) []byte {
	for _, value := range values {
		switch v := value.(type) {
		case string:
			b = append(appendGGUF(b, uint64(len(v))), v...)
		case []string:
			for _, item := range v {
				b = appendGGUF(b, item)
			}
		default:
			var err error
			if b, err = binary.Append(b, binary.LittleEndian, v); err != nil {
				panic(err)
			}
		}
	}
	return b
}
