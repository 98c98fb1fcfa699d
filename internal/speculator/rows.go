package speculator

import (
	"math"

	"github.com/lockstep/lockstep/internal/engine/cpu"
)

// A draft never changes an answer, so the arithmetic here need not give the same bits on every CPU.

// rows is scratch memory with a row per sequence, padded to whole blocks.
type rows struct {
	data         []float32
	count, width int
}

// reset leaves arbitrary values in the rows.
func (r *rows) reset(count, width int) {
	r.count, r.width = count, cpu.Padded(width)
	r.data = cpu.Resize(r.data, r.count*r.width)
}

func (r *rows) row(i int) []float32 { return r.data[i*r.width:][:r.width] }

func (r *rows) activate(n norm) {
	for i := range r.count {
		n.activate(r.row(i))
	}
}

// activate sets x to gelu(norm(x)), and its padding to zero. Unlike LayerNorm, the norm removes no mean.
func (n norm) activate(x []float32) {
	weight, bias := n.weight.vector, n.bias.vector
	scale := inverseRMS(x[:len(weight)])
	for i, w := range weight {
		v := float64(x[i]*scale*w + bias[i])
		x[i] = float32(v / 2 * (1 + math.Erf(v*(1/math.Sqrt2))))
	}
	clear(x[len(weight):])
}

func inverseRMS(x []float32) float32 {
	const epsilon = 1e-6
	var squares float64
	for _, v := range x {
		squares += float64(v) * float64(v)
	}
	return float32(1 / math.Sqrt(squares/float64(len(x))+epsilon))
}

func sigmoid(x []float32) {
	cpu.ExpSum(x, x, 0, -1)
	for i, e := range x {
		x[i] = 1 / (1 + e)
	}
}

func addScaled(dst, x []float32, scale float32) {
	for i, v := range x {
		dst[i] += scale * v
	}
}
