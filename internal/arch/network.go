package arch

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/layout"
)

// NamedTensor is a tensor of a speculator, under the name that its file gives it. A vector has one column.
type NamedTensor struct {
	Name       string
	Rows, Cols int
	IsVector   bool
}

// Region names a run of the tensor's whole rows to a source of weights.
func (t *NamedTensor) Region(rows layout.Span) Region {
	return Region{Tensor: Tensor{Role: Role(t.Name)}, Rows: rows, Cols: layout.Span{To: t.Cols}}
}

// RowsPerRead is the most rows that one read may ask for. It keeps a read within 8 MB in the widest type.
func (t *NamedTensor) RowsPerRead() int { return 2_000_000 / t.Cols }

// NamedNorm is the tensors of one of a speculator's norms.
type NamedNorm struct{ Weight, Bias *NamedTensor }

// NormedLinear is a layer that computes linear·gelu(norm(x)).
type NormedLinear struct {
	Norm   NamedNorm
	Linear *NamedTensor
}

// Stage is the part of a speculator that guesses one token.
type Stage struct {
	Embedding, Head *NamedTensor
	// Projections has one matrix or, for an LSTM, those of the forget, input, output and cell gates.
	Projections                           []*NamedTensor
	TokenLayers, StateLayers, InnerLayers []NormedLinear
	CellNorm, StateNorm                   NamedNorm
}

// Network is a speculator's stages, and each of their tensors once however many stages share it.
type Network struct {
	Stages  []Stage
	Tensors []*NamedTensor
	named   map[string]*NamedTensor
}

// Network lists the tensors of a valid speculator.
func (s Speculator) Network() *Network {
	n := &Network{named: map[string]*NamedTensor{}}
	for i := range s.Predict {
		n.Stages = append(n.Stages, n.stage(s, i))
	}
	return n
}

// WeightBytes is the most memory that the matrices take in q8_0. It is zero for a speculator that is not valid.
func (s Speculator) WeightBytes() int64 {
	if s.Validate() != nil {
		return 0
	}
	return s.Network().MatrixBytes(Q8_0)
}

// MatrixBytes is the most memory that the matrices take in a type.
func (n *Network) MatrixBytes(dtype DType) (bytes int64) {
	for _, t := range n.Tensors {
		if !t.IsVector {
			bytes += MatrixBytes(dtype, t.Rows, layout.Span{To: t.Cols})
		}
	}
	return bytes
}

// Named finds a tensor, and returns nil if there is none of that name.
func (n *Network) Named(name string) *NamedTensor { return n.named[name] }

func (n *Network) stage(c Speculator, i int) Stage {
	own, projection := i, i
	if c.Tied {
		own, projection = 0, min(i, 1)
	}
	width, last := c.Inner[0], c.Inner[len(c.Inner)-1]
	input := last
	if i == 0 {
		input = c.Hidden
	}
	// RNN wraps each module of a stage in a torch.nn.Sequential, which numbers its parts.
	name := func(module string, index, part int) string {
		if c.Kind == RNN {
			return fmt.Sprintf("%s.%d.%d", module, index, part)
		}
		return fmt.Sprintf("%s.%d", module, index)
	}
	s := Stage{Head: n.matrix(fmt.Sprintf("head.%d", own), c.Vocab, last)}
	if c.Kind == LSTM {
		s.Embedding = n.matrix("forget_emb.0", c.Vocab, width)
		for _, gate := range []string{"forget", "input", "output", "cell"} {
			s.Projections = append(s.Projections, n.matrix(name(gate+"_proj", projection, 0), width, input))
		}
		s.CellNorm = n.norm("cell_ln.0", width)
		s.StateNorm = n.norm("state_ln.0", width)
		return s
	}
	// Every extra layer is three parts, of which the activation has no weights.
	chain := func(module string, index, count int) (layers []NormedLinear) {
		for k := range count {
			norm := n.norm(name(module, index, 3*k+1), width)
			layers = append(layers, NormedLinear{norm, n.matrix(name(module, index, 3*k+3), width, width)})
		}
		return layers
	}
	s.Embedding = n.matrix(name("emb", own, 0), c.Vocab, width)
	s.Projections = []*NamedTensor{n.matrix(name("proj", projection, 0), width, input)}
	s.TokenLayers = chain("emb", own, c.TokenLayers)
	s.StateLayers = chain("proj", projection, c.StateLayers)
	for k, next := range c.Inner[1:] {
		norm := n.norm(name("ln", own, 3*k), c.Inner[k])
		s.InnerLayers = append(s.InnerLayers, NormedLinear{norm, n.matrix(name("ln", own, 3*k+2), next, c.Inner[k])})
	}
	s.StateNorm = n.norm(name("ln", own, 3*len(s.InnerLayers)), last)
	return s
}

func (n *Network) matrix(module string, rows, cols int) *NamedTensor {
	return n.add(&NamedTensor{Name: module + ".weight", Rows: rows, Cols: cols})
}

func (n *Network) norm(module string, width int) NamedNorm {
	return NamedNorm{
		Weight: n.add(&NamedTensor{Name: module + ".weight", Rows: width, Cols: 1, IsVector: true}),
		Bias:   n.add(&NamedTensor{Name: module + ".bias", Rows: width, Cols: 1, IsVector: true}),
	}
}

func (n *Network) add(t *NamedTensor) *NamedTensor {
	if n.named[t.Name] == nil {
		n.named[t.Name] = t
		n.Tensors = append(n.Tensors, t)
	}
	return n.named[t.Name]
}
