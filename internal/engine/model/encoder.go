package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
)

// encoderLayer is x = norm(x), x += attention(x), x = norm(x), x += mlp(x). The parts have no norms of their own.
// With BERT's norms each moved to the start of the next part, this is BERT.
func (b *layerBuilder) encoderLayer(number int, w weights.Layer) layer {
	a, f := w.Attention, w.FeedForward
	return layer{
		number: number, wantedOut: number == b.config.Layers-1, streamNorms: [2]*device.Norm{a.Norm, f.Norm},
		mixer: &fullAttention{
			qkv:       b.input(number, a.QKV, &device.Norm{}),
			attention: device.FullAttention{Heads: b.owned.Heads.Len(), HeadDim: b.config.HeadDim, Bias: a.QKV.Bias},
			output: mixerOutput{
				layer: number, widths: b.widths(number, arch.Output), weights: b.weights.Output(a, b.share), bias: a.OutputBias, sum: b.attentionSum,
			},
		},
		feedForward: &denseMLP{mlp: b.weights.MLP(f, b.share), bias: f.DownBias, sum: b.mlpSum},
	}
}

// fullAttention is output(attend(qkv(x))), where a token sees all of its input and nothing is cached.
type fullAttention struct {
	qkv       mixerInput
	attention device.FullAttention
	output    mixerOutput
}

func (a *fullAttention) forward(s *step, x device.Tensor, _ shared, out *selection) (partial, error) {
	heads, err := a.qkv.project(s, x, &s.all)
	if err != nil {
		return partial{}, err
	}
	attended := s.scratch.Tensor(out.count, a.output.widths[s.mode.shard])
	s.dev.AttendToAll(attended, heads, &a.attention, out.runs)
	return a.output.project(s, attended, out)
}

// renormalize returns the norm of the residual stream, or x itself for nil. The result takes turns with x in memory.
func (s *step) renormalize(x device.Tensor, norm *device.Norm) device.Tensor {
	if norm == nil {
		return x
	}
	if s.spare.Rows() < x.Rows() || s.spare.Buffer == nil {
		s.spare = s.stream.Tensor(x.Rows(), x.Width())
	}
	normed := s.spare.Slice(first(x.Rows()))
	s.dev.Normalize(normed, x, norm)
	s.spare = x
	return normed
}

// addInput lays out an encoder's chunk, which is a whole input. Its first rows are the ones that are wanted.
func (p *plan) addInput(chunk *Chunk) {
	run := device.Run{Tokens: len(chunk.Tokens), QueryRow: p.all.count, Length: len(chunk.Tokens)}
	p.tokens = append(p.tokens, chunk.Tokens...)
	for position := range int32(run.Length) {
		var kind int32
		if chunk.PairStart > 0 && int(position) >= chunk.PairStart {
			kind = 1
		}
		p.positions = append(p.positions, position)
		p.types = append(p.types, kind)
		p.all.slots = append(p.all.slots, device.Slot{Row: int32(run.QueryRow) + position, Position: position})
	}
	p.all.add(run)
	run.Tokens = chunk.Logits
	p.wanted.slots = append(p.wanted.slots, p.all.slots[run.QueryRow:][:run.Tokens]...)
	p.wanted.add(run)
}
