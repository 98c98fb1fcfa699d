package modeltest

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/arch"
)

func (s Shape) hybridConfig() map[string]any {
	d := s.Delta
	config := map[string]any{
		"architectures": []string{"Qwen3_5ForCausalLM"}, "model_type": "qwen3_5_text", "partial_rotary_factor": 0.25,
		"linear_num_key_heads": cmp.Or(d.KeyHeads, 2), "linear_num_value_heads": cmp.Or(d.ValueHeads, 6),
		"linear_key_head_dim": cmp.Or(d.KeyDim, 32), "linear_value_head_dim": cmp.Or(d.ValueDim, 32), "linear_conv_kernel_dim": cmp.Or(d.Taps, 4),
	}
	if s.Experts > 0 {
		maps.Copy(config, map[string]any{
			"architectures": []string{"Qwen3_5MoeForCausalLM"}, "model_type": "qwen3_5_moe_text", "num_experts": s.Experts,
			"num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 96,
		})
	}
	return config
}

var hybridNames = map[arch.Role]string{
	arch.DeltaQuery: "linear_attn.in_proj_qkv.weight", arch.DeltaGate: "linear_attn.in_proj_z.weight",
	arch.DeltaDecay: "linear_attn.in_proj_a.weight", arch.DeltaStrength: "linear_attn.in_proj_b.weight",
	arch.QueryTaps: "linear_attn.conv1d.weight", arch.DecayRate: "linear_attn.A_log", arch.DecayBias: "linear_attn.dt_bias",
	arch.DeltaNorm: "linear_attn.norm.weight", arch.DeltaOutput: "linear_attn.out_proj.weight",
	arch.SharedRouter: "mlp.shared_expert_gate.weight", arch.SharedGate: "mlp.shared_expert.gate_proj.weight",
	arch.SharedUp: "mlp.shared_expert.up_proj.weight", arch.SharedDown: "mlp.shared_expert.down_proj.weight",
}

// followers lists, for a role, those that a file keeps in the same tensor.
var followers = map[arch.Role][]arch.Role{
	arch.Query: {arch.AttentionGate}, arch.DeltaQuery: {arch.DeltaKey, arch.DeltaValue}, arch.QueryTaps: {arch.KeyTaps, arch.ValueTaps},
}

// startsStoredTensor is false for a tensor that a file keeps within another.
func startsStoredTensor(c arch.Config, tensor arch.Tensor) bool {
	follows := slices.Contains(slices.Concat(slices.Collect(maps.Values(followers))...), tensor.Role)
	return !follows && (tensor.Role != arch.Head || !c.TiedEmbedding)
}

// storedTensor joins Dummy's rows of a tensor and of its followers. If tiled is set, value heads are in a GGUF's order.
func storedTensor(t testing.TB, c arch.Config, tensor arch.Tensor, tiled bool) (dtype arch.DType, shape []int, data []byte) {
	t.Helper()
	var parts [][]byte
	rows, cols := 0, c.Whole(tensor).Cols.Len()
	for _, role := range append([]arch.Role{tensor.Role}, followers[tensor.Role]...) {
		part := tensor
		part.Role = role
		if count := c.Whole(part).Rows.Len(); count > 0 {
			dtype, data = dummyTensor(t, c, part)
			if tiled {
				data = tile(c.Delta, role, data)
			}
			parts, rows = append(parts, data), rows+count
		}
	}
	turns := 1
	if tensor.Role == arch.Query {
		turns = c.Heads
	}
	data = nil
	for turn := range turns {
		for _, part := range parts {
			data = append(data, part[turn*len(part)/turns:(turn+1)*len(part)/turns]...)
		}
	}
	switch {
	case tensor.Role == arch.QueryTaps:
		return dtype, []int{rows / c.Delta.Taps, c.Delta.Taps}, data
	case cols == 1:
		return dtype, []int{rows}, data
	}
	return dtype, []int{rows, cols}, data
}

// tile moves the rows of value heads. The output projection's columns stay, since blocks cannot be cut, so Dummy's
// weights and the file's are one model only under the file's own configuration.
func tile(d arch.DeltaShape, role arch.Role, data []byte) []byte {
	if !slices.Contains([]arch.Role{
		arch.DeltaValue, arch.DeltaGate, arch.DeltaDecay, arch.DeltaStrength, arch.DecayRate, arch.DecayBias, arch.ValueTaps,
	}, role) {
		return data
	}
	moved, size := make([]byte, len(data)), len(data)/d.ValueHeads
	for head := range d.ValueHeads {
		copy(moved[d.Tiled(head)*size:][:size], data[head*size:])
	}
	return moved
}

// asTransformersHasIt undoes what reading a Qwen3.5 folder does to its norms and its rates of decay.
func asTransformersHasIt(tensor arch.Tensor, dtype arch.DType, shape []int, data []byte) (arch.DType, []int, []byte) {
	var undo func(float64) float64
	switch {
	case tensor.Role == arch.QueryTaps:
		return dtype, slices.Insert(shape, 1, 1), data
	case tensor.Role == arch.DecayRate:
		undo = func(rate float64) float64 { return math.Log(-rate) }
	case tensor.Role.IsNorm() && tensor.Role != arch.DeltaNorm:
		undo = func(weight float64) float64 { return weight - 1 }
	default:
		return dtype, shape, data
	}
	var undone []byte
	for element := range slices.Chunk(data, dtype.BlockBytes()) {
		undone = binary.LittleEndian.AppendUint32(undone, math.Float32bits(float32(undo(float64(widen(dtype, element))))))
	}
	return arch.F32, shape, undone
}

func widen(dtype arch.DType, element []byte) float32 {
	switch dtype {
	case arch.F16:
		return float16.Frombits(binary.LittleEndian.Uint16(element)).Float32()
	case arch.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(element)) << 16)
	}
	return math.Float32frombits(binary.LittleEndian.Uint32(element))
}
