package cpu

// pass is one call of a kernel for many tokens. It unpacks one square into a table, and then passes over
// a whole group of tokens, whose sums stay in memory. The assembly reads it by field.
// For each token it adds the square's product to from, then adds merges sums from below, nearest first, and sets to.
type pass struct {
	table   [4 + 4*groups][Block]int32 //nolint:unused // for the assembly
	scratch [2][Block]int32            //nolint:unused // for the assembly
	stack   [maxPending][groupTokens * Block]float32
	zeros   [Block]float32

	square, scales, records []byte
	ahead                   uintptr
	tokens, merges          int
	from, to                []float32
	fromStride, toStride    int       // values from token to token
	below                   []float32 // the level of the stack under the sums
}

// sum multiplies one sum's squares of a panel by a tile's records.
func (s *pass) sum(dst []float32, stride int, v *View, panel int, of sum, in *Input, tile int) {
	m, multiply, depth, block := v.matrix, active.products[in.form].pass, 0, of.blocks.From
	for _, l := range of.leaves {
		s.from, s.fromStride, s.merges = s.zeros[:], 0, 0
		s.to, s.toStride = s.stack[depth][:], Block
		for left := l.blocks; left > 0; left-- {
			if left == 1 && l.merges > 0 {
				s.merges, s.below = int(l.merges), s.stack[depth-1][:]
				depth -= s.merges
				s.to = s.stack[depth][:]
			}
			if block == of.blocks.To-1 {
				s.to, s.toStride = dst[:(s.tokens-1)*stride+Block], stride
			}
			s.square, s.scales = m.at(panel, v.blocks.From+block)
			s.records = in.at(tile, block)[:s.tokens*in.recordBytes]
			s.ahead = address(m.data) + uintptr(m.offset(panel, v.blocks.From+block+squaresAhead))
			multiply(s)
			s.from, s.fromStride = s.to, Block
			block++
		}
		depth++
	}
}
