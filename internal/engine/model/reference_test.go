package model

import (
	"cmp"
	"context"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// plain is the decoder as a paper would give it, in float64, sharing no code with the real one.
type plain struct {
	seeded
	layer, expert int
	early         []float64 // the input of the late layers' keys and values
	widened       map[arch.Tensor][]float32
	keys, values  [][][]float64 // [layer][position]
	deltas        map[int]*plainDelta
}

// tensor is the current layer's and expert's, row after row.
func (p *plain) tensor(role arch.Role, bias bool) []float32 {
	t := arch.Tensor{Role: role, Layer: p.layer, Bias: bias, Expert: p.expert}
	if role == arch.LateNorm {
		t.Layer = 0
	}
	if p.widened[t] == nil {
		whole := p.Whole(t)
		dtype, data, _ := p.Read(context.Background(), whole, nil)
		p.widened[t] = make([]float32, whole.Rows.Len()*whole.Cols.Len())
		cpu.Widen(p.widened[t], cpu.FormOf(dtype), data)
	}
	return p.widened[t]
}

func (p *plain) linear(role arch.Role, rows int, bias bool, x []float64) []float64 {
	y, weights := make([]float64, rows), p.tensor(role, false)
	for row := range y {
		for col, v := range x {
			y[row] += float64(weights[row*len(x)+col]) * v
		}
		if bias {
			y[row] += p.at(role, true, row)
		}
	}
	return y
}

func (p *plain) at(role arch.Role, bias bool, i int) float64 {
	return float64(p.tensor(role, bias)[i])
}

func (p *plain) norm(role arch.Role, x []float64) []float64 {
	var mean, variance float64
	for _, v := range x {
		if p.LayerNorm {
			mean += v / float64(len(x))
		}
	}
	for _, v := range x {
		variance += (v - mean) * (v - mean) / float64(len(x))
	}
	y := make([]float64, len(x))
	for i, v := range x {
		y[i] = (v - mean) / math.Sqrt(variance+float64(p.NormEpsilon)) * p.at(role, false, i)
		if p.LayerNorm {
			y[i] += p.at(role, true, i)
		}
	}
	return y
}

func (p *plain) rope(x []float64, position int) []float64 {
	half, s := p.Rotated()/2, p.RopeScaling
	for i := 0; i < half && p.RopeTheta != 0; i++ {
		frequency := math.Pow(p.RopeTheta, -float64(i)/float64(half))
		if p.RopeDivisors != nil {
			frequency /= float64(p.RopeDivisors[i])
		}
		if s.OriginalContext != 0 {
			turns := float64(s.OriginalContext) * frequency / (2 * math.Pi)
			kept := min(1, max(0, (turns-s.LowFreqFactor)/(s.HighFreqFactor-s.LowFreqFactor)))
			frequency *= kept + (1-kept)/s.Factor
		} else if s.Factor != 0 {
			frequency /= s.Factor
		}
		sin, cos := math.Sincos(float64(position) * frequency)
		for j := i; j < len(x); j += p.HeadDim {
			x[j], x[j+half] = x[j]*cos-x[j+half]*sin, x[j+half]*cos+x[j]*sin
		}
	}
	return x
}

func (p *plain) normHeads(role arch.Role, x []float64) []float64 {
	for head := range slices.Chunk(x, p.HeadDim) {
		if p.HeadNorm {
			copy(head, p.norm(role, head))
		}
	}
	return x
}

func (p *plain) attention(h []float64, position int) []float64 {
	dim := p.HeadDim
	q := p.rope(p.normHeads(arch.QueryNorm, p.linear(arch.Query, p.Heads*dim, p.QKVBias, h)), position)
	if p.layer >= p.Layers-p.LateLayers {
		h = p.early
	}
	k := p.normHeads(arch.KeyNorm, p.linear(arch.Key, p.KVHeads*dim, p.QKVBias, h))
	p.keys[p.layer] = append(p.keys[p.layer], p.rope(k, position))
	p.values[p.layer] = append(p.values[p.layer], p.linear(arch.Value, p.KVHeads*dim, p.QKVBias, h))
	out := make([]float64, len(q))
	for head := range p.Heads {
		kv, total := head/(p.Heads/p.KVHeads)*dim, 0.0
		for j, key := range p.keys[p.layer] {
			if window := p.Layer(p.layer).Window; window > 0 && position-j >= window {
				continue
			}
			var score float64
			for i := range dim {
				score += q[head*dim+i] * key[kv+i]
			}
			weight := math.Exp(score / math.Sqrt(float64(dim)))
			total += weight
			for i := range dim {
				out[head*dim+i] += weight * p.values[p.layer][j][kv+i]
			}
		}
		for i := range dim {
			out[head*dim+i] /= total
		}
	}
	if p.GatedAttention {
		for i, gate := range p.linear(arch.AttentionGate, len(out), false, h) {
			out[i] *= sigmoid(gate)
		}
	}
	return p.linear(arch.Output, p.Hidden, p.OutputBias, out)
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// plainDelta is one recurrent layer's memory.
type plainDelta struct {
	inputs map[arch.Role][][]float64 // the latest comes first
	state  []float64                 // [head][key dimension][value dimension]
}

// convolved projects h, and returns SiLU of the convolution over that and the projections before it.
func (p *plain) convolved(role, taps arch.Role, size int, h []float64) []float64 {
	inputs := p.deltas[p.layer].inputs
	inputs[role] = slices.Insert(inputs[role], 0, p.linear(role, size, false, h))
	y := make([]float64, size)
	for i := range y {
		for back, x := range inputs[role][:min(len(inputs[role]), p.Delta.Taps)] {
			y[i] += x[i] * p.at(taps, false, (i+1)*p.Delta.Taps-1-back)
		}
		y[i] *= sigmoid(y[i])
	}
	return y
}

func unit(x []float64) (y []float64) {
	squares := 1e-6
	for _, v := range x {
		squares += v * v
	}
	for _, v := range x {
		y = append(y, v/math.Sqrt(squares))
	}
	return y
}

func (p *plain) recurrence(h []float64, _ int) []float64 {
	d := p.Delta
	keys, values := d.KeyHeads*d.KeyDim, d.ValueHeads*d.ValueDim
	if p.deltas[p.layer] == nil {
		p.deltas[p.layer] = &plainDelta{map[arch.Role][][]float64{}, make([]float64, values*d.KeyDim)}
	}
	allQ, allK := p.convolved(arch.DeltaQuery, arch.QueryTaps, keys, h), p.convolved(arch.DeltaKey, arch.KeyTaps, keys, h)
	v, z := p.convolved(arch.DeltaValue, arch.ValueTaps, values, h), p.linear(arch.DeltaGate, values, false, h)
	a, b := p.linear(arch.DeltaDecay, d.ValueHeads, false, h), p.linear(arch.DeltaStrength, d.ValueHeads, false, h)
	out := make([]float64, values)
	for head := range d.ValueHeads {
		q, k := unit(allQ[head/d.Group()*d.KeyDim:][:d.KeyDim]), unit(allK[head/d.Group()*d.KeyDim:][:d.KeyDim])
		decay := math.Exp(p.at(arch.DecayRate, false, head) * math.Log1p(math.Exp(a[head]+p.at(arch.DecayBias, false, head))))
		state, o := p.deltas[p.layer].state[head*d.KeyDim*d.ValueDim:], make([]float64, d.ValueDim)
		for j := range o {
			update := v[head*d.ValueDim+j]
			for i := range k {
				state[i*d.ValueDim+j] *= decay
				update -= state[i*d.ValueDim+j] * k[i]
			}
			for i := range k {
				state[i*d.ValueDim+j] += k[i] * update * sigmoid(b[head])
				o[j] += state[i*d.ValueDim+j] * q[i] / math.Sqrt(float64(d.KeyDim))
			}
		}
		place := head
		if d.TiledOutput {
			place = d.Tiled(head)
		}
		for j, normed := range p.norm(arch.DeltaNorm, o) {
			gate := z[head*d.ValueDim+j]
			out[place*d.ValueDim+j] = normed * gate * sigmoid(gate)
		}
	}
	return p.linear(arch.DeltaOutput, p.Hidden, false, out)
}

func (p *plain) mlp(h []float64, size int, gateRole, upRole, downRole arch.Role) []float64 {
	up := p.linear(upRole, size, p.MLPBias, h)
	if p.GatedMLP {
		for i, g := range p.linear(gateRole, size, p.MLPBias, h) {
			up[i] *= g / (1 + math.Exp(-g))
		}
	} else {
		for i, u := range up {
			up[i] *= (1 + math.Tanh(math.Sqrt(2/math.Pi)*(u+0.044715*u*u*u))) / 2
		}
	}
	return p.linear(downRole, p.Hidden, p.MLPBias, up)
}

func (p *plain) mix(h []float64) []float64 {
	if !p.HasExperts(p.layer) {
		return p.mlp(h, p.MLP, arch.Gate, arch.Up, arch.Down)
	}
	scores, ranked := p.linear(arch.Router, p.Experts, false, h), make([]int, p.Experts)
	for i := range ranked {
		ranked[i] = i
	}
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	y, total := make([]float64, p.Hidden), 0.0
	for i, expert := range ranked {
		if i < p.ActiveExperts || !p.NormalizeRouting {
			total += math.Exp(scores[expert])
		}
	}
	for _, p.expert = range ranked[:p.ActiveExperts] {
		for i, v := range p.mlp(h, p.ExpertMLP, arch.ExpertGate, arch.ExpertUp, arch.ExpertDown) {
			y[i] += v * math.Exp(scores[p.expert]) / total
		}
	}
	p.expert = 0
	if p.SharedMLP > 0 {
		weight := sigmoid(p.linear(arch.SharedRouter, 1, false, h)[0])
		for i, v := range p.mlp(h, p.SharedMLP, arch.SharedGate, arch.SharedUp, arch.SharedDown) {
			y[i] += v * weight
		}
	}
	return y
}

func (p *plain) logits(token int32, position int) []float64 {
	x := make([]float64, p.Hidden)
	for i := range x {
		x[i] = p.at(arch.Embedding, false, int(token)*p.Hidden+i)
		if p.RopeTheta == 0 {
			x[i] += p.at(arch.Positions, false, position*p.Hidden+i)
		}
	}
	for p.layer = range p.Layers {
		if p.layer == p.Layers-p.LateLayers {
			p.early = p.norm(arch.LateNorm, x)
		}
		mixer := p.attention
		if p.Layer(p.layer).Mixer == arch.Recurrence {
			mixer = p.recurrence
		}
		for i, v := range mixer(p.norm(arch.AttentionNorm, x), position) {
			x[i] += v
		}
		for i, v := range p.mix(p.norm(arch.MLPNorm, x)) {
			x[i] += v
		}
	}
	p.layer = 0
	if p.TiedEmbedding {
		return p.linear(arch.Embedding, p.Vocab, false, p.norm(arch.FinalNorm, x))
	}
	return p.linear(arch.Head, p.Vocab, false, p.norm(arch.FinalNorm, x))
}

func TestLogitsAreThoseOfAPlainDecoder(t *testing.T) {
	// The bounds are on the root mean square error, relative to the logits'. Unquantized, it is the float16 KV's.
	bounds := map[string]float64{"": 0.002, "q8_0": 0.05, "fp8": 0.2, "q4_0": 0.5}
	for name, config := range configs() {
		if config.HasVariants() {
			continue // e2e/accuracy compares these with transformers.
		}
		t.Run(name, func(t *testing.T) {
			tokens := randomTokens(config, 1, 40)
			p := &plain{seeded: seeded{config}, widened: map[arch.Tensor][]float32{}, deltas: map[int]*plainDelta{}}
			p.keys, p.values = make([][][]float64, config.Layers), make([][][]float64, config.Layers)
			var want [][]float64
			for position, token := range tokens {
				want = append(want, p.logits(token, position))
			}
			for _, quantization := range changing(config, append(arch.Quantizations(), "")...) {
				bound := bounds[quantization]
				if config.DType.Quantized() {
					bound = bounds["q8_0"] // its activations are rounded alike
				}
				if name == "compact" {
					bound *= 1.8 // Most of its activations are bounded, which makes their step that much coarser.
				}
				c := newCluster(t, arch.Spec{Config: config, Quantization: quantization, Layout: layout.Single(), Pages: 3, States: 1}, 1)
				var wrong, size float64
				for i, row := range c.step(&Batch{Chunks: []Chunk{{Tokens: tokens, Pages: []int32{2, 0, 1}, Logits: len(tokens)}}}) {
					for j, w := range want[i] {
						wrong, size = wrong+math.Pow(float64(row[j])-w, 2), size+w*w
					}
				}
				relative := math.Sqrt(wrong / size)
				t.Logf("%q: %.5f", quantization, relative)
				if !(relative < bound) {
					t.Errorf("quantization %q: the logits are off by %.4f of their size, want under %v", quantization, relative, bound)
				}
			}
		})
	}
}
