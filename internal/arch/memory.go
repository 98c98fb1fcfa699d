package arch

import "github.com/lockstep/lockstep/internal/layout"

// heldBlocks gives the bytes that one block of a row takes in memory. In some types, a run of blocks also shares
// some bytes of scales.
var heldBlocks = map[DType]struct{ bytes, run, sharedBytes int }{
	F32: {bytes: 128}, F16: {bytes: 64}, BF16: {bytes: 64}, FP8: {bytes: 33},
	Q8_0: {bytes: 34}, Q4_0: {bytes: 18}, Q5_0: {bytes: 22}, Q5_1: {bytes: 24}, IQ4_NL: {bytes: 18},
	Q4_K: {18, 8, 4}, Q5_K: {22, 8, 4}, Q6_K: {26, 8, 2}, IQ4_XS: {17, 8, 2}, F8_E4M3: {32, E4M3Run / Block, 4},
}

// MatrixBytes is the most memory that a device takes for some rows of a run of a tensor's columns.
func MatrixBytes(dtype DType, rows int, cols layout.Span) int64 {
	// A device may round the squares of Block by Block weights up to four equal streams of whole cache lines.
	const streams, cacheLine = 4, 64
	held := heldBlocks[dtype]
	rowBlocks := blocks(cols.Len())
	streamBytes := ceilDiv(blocks(rows)*rowBlocks, streams) * Block * held.bytes
	bytes := streams * ceilDiv(streamBytes, cacheLine) * cacheLine
	if held.run > 0 && rowBlocks > 0 {
		runs := ceilDiv(cols.From/Block%held.run+rowBlocks, held.run)
		bytes += Padded(rows) * runs * held.sharedBytes
	}
	return int64(bytes)
}

// WeightBytes is the most memory that this rank's weights take.
func (s Spec) WeightBytes() (bytes int64) {
	c := s.Config
	held := s.Held()
	isFirst, isLast := held.Layers.From == 0, held.Layers.To == c.Layers
	outer := func(role Role) int64 { return s.tensorBytes(Tensor{Role: role}, held) }
	if isFirst {
		bytes += outer(Positions) + outer(Embedding)
	}
	if held.Layers.To > c.EarlyLayers() {
		bytes += outer(LateNorm)
	}
	if isLast {
		bytes += outer(FinalNorm)
	}
	if isLast && !(isFirst && c.TiedEmbedding) {
		bytes += outer(Head)
	}
	for layer := held.Layers.From; layer < held.Layers.To; layer++ {
		for _, role := range layerRoles {
			copies := 1
			if role.OfExpert() {
				copies = held.Experts.Len()
			}
			bytes += int64(copies) * s.tensorBytes(Tensor{Role: role, Layer: layer}, held)
		}
	}
	return bytes
}

// tensorBytes is the memory of the held part of a tensor and of its bias, or zero if the model has no such tensor.
func (s Spec) tensorBytes(t Tensor, held layout.Share) (bytes int64) {
	c := s.Config
	if !c.has(t.Role, t.Layer) {
		return 0
	}
	rows, width, biased := c.size(t.Role)
	cols := layout.Span{To: width}
	switch t.Role {
	case Embedding, Head:
		rows = c.VocabRun(held.VocabSlices).Len()
	case Query:
		rows = held.Heads.Len() * Padded(c.HeadDim)
	case Key, Value:
		rows = held.KVHeads.Len() * Padded(c.HeadDim)
	case Output:
		cols = layout.Span{To: held.Heads.Len() * Padded(c.HeadDim)}.Plus(held.Heads.From * c.HeadDim)
	case Gate, Up:
		rows = c.MLPRun(held.MLPSlices).Len()
	case Down:
		cols = c.MLPRun(held.MLPSlices)
	}
	vectorBytes := 4 * int64(Padded(rows))
	if biased {
		bytes = vectorBytes
	}
	if t.IsVector() {
		return bytes + vectorBytes
	}
	return bytes + MatrixBytes(s.HeldType(t), rows, cols)
}
