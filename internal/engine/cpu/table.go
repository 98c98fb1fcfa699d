package cpu

import "math/bits"

// pass is one call of a kernel for many tokens. It unpacks one square into a table, and then passes over
// a whole group of tokens, whose sums stay in memory. The assembly reads it by field.
// For each token it adds the square's product to from, then adds merges sums from below, nearest first, and sets to.
type pass struct {
	table   [4 + 4*groups][Block]int32 //nolint:unused // for the assembly
	scratch [2][Block]int32            //nolint:unused // for the assembly
	stack   [maxPending][groupTokens * Block]float32
	zeros   [Block]float32

	// These are addresses because they change with each square, and slices would cost a step of 16 tokens a twentieth of its time.
	square, scales, records, ahead uintptr
	tokens, merges                 int
	from, to                       []float32
	fromStride, toStride           int       // values from token to token
	below                          []float32 // the level of the stack under the sums
}

// sum multiplies one sum's squares of a panel by a tile's records.
func (s *pass) sum(dst []float32, stride int, v *View, panel int, of sum, in *Input, tile int) {
	m, multiply := v.matrix, active.products[in.form].pass
	f := &forms[m.form]
	data, headers := address(m.data), address(m.headers)+uintptr(panel*m.headerBytes)
	runShift, runBytes := bits.TrailingZeros(uint(f.shared)), f.headerBytes()
	block, last := v.blocks.From+of.blocks.From, v.blocks.From+of.blocks.To-1
	recordStride := in.stride()
	s.records = address(in.at(tile, of.blocks.From)[:of.blocks.Len()*recordStride])
	depth := 0
	for _, l := range of.leaves {
		s.from, s.fromStride, s.merges = s.zeros[:], 0, 0
		s.to, s.toStride = s.stack[depth][:], Block
		for left := l.blocks; left > 0; left-- {
			if left == 1 && l.merges > 0 {
				s.merges, s.below = int(l.merges), s.stack[depth-1][:]
				depth -= s.merges
				s.to = s.stack[depth][:]
			}
			if block == last {
				s.to, s.toStride = dst[:(s.tokens-1)*stride+Block], stride
			}
			s.square = data + uintptr(m.offset(panel, block))
			s.ahead = data + uintptr(m.offset(panel, block+squaresAhead))
			s.scales = s.square
			if f.shared > 0 {
				s.scales = headers + uintptr(m.number(block)>>runShift*runBytes)
			}
			multiply(s)
			if left == l.blocks {
				s.from, s.fromStride = s.to, Block
			}
			s.records += uintptr(recordStride)
			block++
		}
		depth++
	}
}
