package arch

import (
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

// heldBlocks gives the bits that one block of a row takes in memory. In some types, a run of blocks also shares
// some bytes of scales.
var heldBlocks = map[DType]struct{ bits, run, sharedBytes int }{
	F32: {bits: 1024}, F16: {bits: 512}, BF16: {bits: 512}, FP8: {bits: 264},
	Q8_0: {bits: 272}, Q4_0: {bits: 144}, Q5_0: {bits: 176}, Q5_1: {bits: 192}, IQ4_NL: {bits: 144}, MXFP4: {bits: 136},
	Q2_K: {80, 8, 4}, Q3_K: {108, 8, 2}, Q4_K: {144, 8, 4}, Q5_K: {176, 8, 4}, Q6_K: {208, 8, 2},
	IQ4_XS: {136, 8, 2}, IQ3_S: {108, 8, 2}, IQ3_XXS: {96, 8, 2},
	IQ2_XXS: {64, 8, 2}, IQ2_XS: {72, 8, 2}, IQ2_S: {80, 8, 2}, IQ1_S: {48, 8, 2}, IQ1_M: {56, 8, 2},
	F8_E4M3: {256, E4M3Run / Block, 4}, INT4_G32: {128, 1, 4}, INT4_G128: {128, Int4Run / Block, 4},
}

// MatrixBytes is the most memory that a device takes for some rows of a run of a tensor's columns.
func MatrixBytes(dtype DType, rows int, cols layout.Span) int64 {
	// A device may round the squares of Block by Block weights up to four equal streams of whole cache lines.
	const streams, cacheLine = 4, 64
	held := heldBlocks[dtype]
	rowBlocks := blocks(cols.Len())
	streamBytes := ceilDiv(blocks(rows)*rowBlocks, streams) * Block * held.bits / 8
	bytes := streams * ceilDiv(streamBytes, cacheLine) * cacheLine
	if held.run > 0 && rowBlocks > 0 {
		runs := ceilDiv(cols.From/Block%held.run+rowBlocks, held.run)
		bytes += Padded(rows) * runs * held.sharedBytes
	}
	return int64(bytes)
}

// gatheredBytes is MatrixBytes for heads that come from different places in a tensor's rows, each of so many columns.
// Blocks then share their scales only within a head.
func gatheredBytes(dtype DType, rows, heads, size int) int64 {
	held, rowBlocks := heldBlocks[dtype], heads*blocks(size)
	bytes := MatrixBytes(dtype, rows, layout.Span{To: rowBlocks * Block})
	if held.run > 0 {
		moreRuns := rowBlocks/GatheredRun(held.run, size) - ceilDiv(rowBlocks, held.run)
		bytes += int64(Padded(rows) * moreRuns * held.sharedBytes)
	}
	return bytes
}

// GatheredRun is how many blocks still share their scales, of a run that is a power of two, in gathered heads of a size.
func GatheredRun(run, size int) int { return min(run, blocks(size)&-blocks(size)) }

// WeightBytes is the most memory that this rank's weights take.
func (s Spec) WeightBytes() (bytes int64) {
	c := s.Config
	held := s.Held()
	isFirst, isLast := held.Layers.From == 0, held.Layers.To == c.Layers
	var outer []Role
	if isFirst {
		outer = append(outer, Positions, TokenTypes, Embedding)
	}
	if held.Layers.To > c.EarlyLayers() {
		outer = append(outer, LateNorm)
	}
	if isLast {
		outer = append(outer, FinalNorm, Pooler, Classifier)
	}
	headIsEmbedding := isFirst && c.TiedEmbedding
	if isLast && !headIsEmbedding {
		outer = append(outer, Head)
	}
	if s.SharesVocabulary {
		outer = []Role{FinalNorm}
	}
	bytes = s.tensorBytes(0, slices.Concat(outer, mtpRoles, inputRoles), held)
	for layer := held.Layers.From; layer < held.Layers.To; layer++ {
		bytes += s.tensorBytes(layer, layerRoles, held)
	}
	return bytes
}

// tensorBytes is the memory of the held parts of a layer's tensors in some roles, with their biases.
func (s Spec) tensorBytes(layer int, roles []Role, held layout.Share) (bytes int64) {
	s.Config = s.Config.At(layer)
	c := s.Config
	joinedRows := 0
	for _, role := range roles {
		if !c.has(role, layer) {
			continue
		}
		t := Tensor{Role: role, Layer: layer}
		rows, cols := c.extent(role, held)
		copies := int64(1)
		if role.OfExpert() {
			copies = int64(held.Experts.Len())
		}
		bytes += copies * s.biasBytes(role, rows)
		if t.IsVector() {
			bytes += vectorBytes(rows)
			continue
		}
		if role == DeltaOutput && c.Delta.TiledOutput {
			bytes += gatheredBytes(s.HeldType(t), rows, held.ValueHeads.Len(), c.Delta.ValueDim)
			continue
		}
		joinedRows += Padded(rows)
		if s.JoinsNext(t) {
			continue
		}
		bytes += copies * MatrixBytes(s.HeldType(t), joinedRows, cols)
		joinedRows = 0
	}
	return bytes
}

// nextRoles gives, for a matrix, the one after it that has the same input.
var nextRoles = map[Role]Role{
	Query: Key, AttentionGate: Key, Key: Value, Gate: Up, ExpertGate: ExpertUp, SharedGate: SharedUp,
	DeltaGate: DeltaQuery, DeltaQuery: DeltaKey, DeltaKey: DeltaValue, DeltaValue: DeltaDecay, DeltaDecay: DeltaStrength,
}

// JoinsNext reports whether a rank holds a matrix together with the one that follows it in the layer, such as queries with
// keys, or a gate with its up projection. It does where the two have the same input and the same type.
func (s Spec) JoinsNext(t Tensor) bool {
	next := t
	next.Role = nextRoles[t.Role]
	switch {
	case next.Role == "" || t.Role == Query && t.Layer >= s.Config.PromptLayers():
		return false
	case t.Role == Query && s.Config.GatedAttention:
		next.Role = AttentionGate
	}
	return s.HeldType(t) == s.HeldType(next)
}

// biasBytes is the memory of the bias that goes with so many held rows of a tensor, or zero if it has none.
func (s Spec) biasBytes(role Role, rows int) int64 {
	if _, _, biased := s.Config.size(role); !biased {
		return 0
	}
	if role == Query || role == Key || role == Value {
		// These biases are added after Ulysses has swapped tokens for heads, so only the owned heads need them.
		rows, _ = s.Config.extent(role, s.Owned())
	}
	return vectorBytes(rows)
}

func vectorBytes(size int) int64 { return 4 * int64(Padded(size)) }

// extent gives the number of a tensor's rows, and the run of its columns, that are in a share. Heads are padded.
func (c Config) extent(role Role, share layout.Share) (rows int, cols layout.Span) {
	rows, width, _ := c.size(role)
	cols = layout.Span{To: width}
	heads, size := c.HeadsOf(role, share)
	switch role {
	case Embedding, Head:
		rows = c.VocabRun(share.VocabSlices).Len()
	case Query, AttentionGate, Key, Value, DeltaGate, DeltaQuery, DeltaKey, DeltaValue:
		rows = heads.Len() * Padded(size)
	case QueryTaps, KeyTaps, ValueTaps:
		rows = heads.Len() * Padded(size) * Taps
	case Output, DeltaOutput:
		cols = layout.Span{To: heads.Len() * Padded(size)}.Plus(heads.From * size)
	case InputEmbedding:
		cols = share.Layers.Times(c.LayerInput)
	case InputProjection:
		rows = share.Layers.Len() * c.LayerInput
	case Fusion:
		cols = layout.Span{To: 2 * Padded(c.Hidden)}
	case Gate, Up:
		rows = c.MLPRun(share.MLPSlices).Len()
	case Down:
		cols = c.MLPRun(share.MLPSlices)
	}
	return rows, cols
}
