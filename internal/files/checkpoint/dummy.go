package checkpoint

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math"
	"math/bits"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// Dummy is a Source of random weights, each tensor in its stored type. An element depends only on its tensor and
// its position there, so every shard on every CPU sees one model. Its value is the same in all three float types.
func Dummy(config arch.Config) Source { return dummy{config} }

type dummy struct{ config arch.Config }

func (d dummy) Read(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error) {
	if err := ctx.Err(); err != nil {
		return "", nil, err
	}
	if err := d.config.CheckRegion(region); err != nil {
		return "", nil, err
	}
	t := d.config.Untie(region.Tensor)
	dtype, width := d.config.TypeOf(t), d.config.Whole(t).Cols.Len()
	name := fnv.New64a()
	fmt.Fprintf(name, "%s %d %t", t.Role, t.Layer+t.Expert*d.config.Layers, t.Bias)
	buf = regionBuffer(region, buf, dtype)
	rowBytes := dtype.RowBytes(region.Cols)
	if dtype.Quantized() {
		b := randomBlocks{dtype, name.Sum64(), width, level(t, width, 255) * 0.58} // the deviation of an even spread
		for i := range region.Rows.Len() {
			b.fill(buf[i*rowBytes:][:rowBytes], region.Rows.From+i, dtype.Blocks(region.Cols))
		}
		return dtype, buf, nil
	}
	var levels [256]uint32
	for i := range levels {
		levels[i] = encodeExact(level(t, width, i), dtype)
	}
	for i := range region.Rows.Len() {
		first := uint64(region.Rows.From+i)*uint64(width) + uint64(region.Cols.From)
		fillRandom(buf[i*rowBytes:][:rowBytes], dtype.BlockBytes(), &levels, name.Sum64(), first)
	}
	return dtype, buf, nil
}

// randomBlocks makes a quantized tensor out of random bytes, with scales that give its weights a deviation.
type randomBlocks struct {
	dtype     arch.DType
	seed      uint64
	width     int
	deviation float32
}

// blockSpreads has, for each type, the deviation of a block of random bytes whose scale is 1, and the second
// scale, if there is one, that then makes its mean zero.
var blockSpreads = map[arch.DType]struct{ deviation, minimum float32 }{
	arch.Q8_0: {74, 0}, arch.Q4_0: {4.6, 0}, arch.Q5_0: {9.2, 0}, arch.Q5_1: {9.2, -15.5}, arch.IQ4_NL: {68, 0}, arch.F8_E4M3: {0.6, 0},
	arch.Q4_K: {258, 7.5}, arch.Q5_K: {527, 15.5}, arch.Q6_K: {1370, 0}, arch.IQ4_XS: {1260, 0},
	arch.Q2_K: {13.9, 1.5}, arch.Q3_K: {43, 0}, arch.IQ3_S: {143, 0}, arch.IQ3_XXS: {151, 0}, arch.MXFP4: {5.8, 0},
	arch.IQ2_XXS: {55, 0}, arch.IQ2_XS: {57, 0}, arch.IQ2_S: {57, 0}, arch.IQ1_S: {7.3, 0}, arch.IQ1_M: {7.3, 0},
	arch.INT4_G32: {4.6, 0}, arch.INT4_G128: {4.6, 0},
}

func (b randomBlocks) fill(dst []byte, row int, blocks layout.Span) {
	const scaleRun = 128 // no fp8 checkpoint has finer scales
	le, spread, size, weights := binary.LittleEndian, blockSpreads[b.dtype], b.dtype.BlockBytes(), b.dtype.BlockWeights()
	var room [256]byte
	block := room[:size]
	for i := blocks.From; i < blocks.To; i++ {
		col := i * weights
		seed := splitMix(b.seed, uint64(row)<<32|uint64(col))
		for at := 0; at < size; at += 8 {
			le.PutUint64(room[at:], splitMix(seed, uint64(at)))
		}
		pick := splitMix(^b.seed, uint64(row)<<32|uint64(col/scaleRun))
		scale := b.deviation / spread.deviation * float32(96+pick%64) / 128
		switch {
		case b.dtype.IsInt4():
			zeroPoint := 7 + uint32(pick>>63)
			le.PutUint32(block, math.Float32bits(scale)>>16<<16|zeroPoint)
		case b.dtype == arch.F8_E4M3:
			le.PutUint32(block, math.Float32bits(scale))
			for at := 4; at < size; at += 8 {
				le.PutUint64(block[at:], le.Uint64(block[at:])&^0x4040404040404040) // below 2, and so never NaN
			}
			clear(block[4+min(weights, b.width-col):])
		default:
			b.putScales(block, scale*float32(1-2*int(seed>>63)), spread.minimum)
		}
		dst = dst[copy(dst, block):]
	}
}

func (b randomBlocks) putScales(block []byte, scale, minimum float32) {
	switch b.dtype {
	case arch.Q6_K, arch.Q3_K:
		block = block[len(block)-2:]
	case arch.Q2_K:
		block = block[len(block)-4:]
	case arch.MXFP4:
		block[0] = byte(math.Float32bits(scale*math.Sqrt2)>>23) + 1 // The scale is 2^(this-128).
		return
	case arch.IQ1_M:
		// The scale is in the top nibbles of the last four words.
		for i := range 4 {
			top := &block[len(block)-7+2*i]
			*top = *top&15 | byte(encodeExact(scale, arch.F16)>>(4*i))<<4
		}
		return
	}
	binary.LittleEndian.PutUint16(block, uint16(encodeExact(scale, arch.F16)))
	if minimum != 0 {
		binary.LittleEndian.PutUint16(block[2:], uint16(encodeExact(scale*minimum, arch.F16)))
	}
}

// level is the i-th of the 256 values that a tensor's elements take. Each has at most 8 significant bits.
func level(t arch.Tensor, width, i int) float32 {
	odd := float64(2*i - 255) // its deviation is about 2⁷
	switch {
	case t.Bias:
		return float32(math.Ldexp(odd, -12))
	case t.Role == arch.DecayRate:
		return -float32(64+i/2) / 128
	case t.Role == arch.DecayBias:
		return -float32(16+i/4) / 16 // states that last from a few tokens to over a hundred
	case deltaTaps.has(t.Role):
		return float32(math.Ldexp(odd, -8))
	case t.Role == arch.QueryNorm:
		return float32(112+i/8) / 32 // sharp attention, as for Query
	case t.Role.IsNorm(), t.Role == arch.LayerScale, t.Role == arch.ExpertScales:
		return float32(112+i/8) / 128
	}
	// Dividing by about √width keeps a product's elements as large as its input's.
	exponent := -7 - bits.Len(uint(width))/2
	switch t.Role {
	case arch.Embedding, arch.Head:
		exponent++ // logits that differ enough to sample from
	case arch.Query:
		exponent += 2 // sharp attention; an even one averages all tokens into one, and greedy output repeats
	case arch.Output:
		exponent--
	}
	return float32(math.Ldexp(odd, exponent))
}

// encodeExact gives the bits of a nonzero value in a float type, and drops those that do not fit.
func encodeExact(value float32, dtype arch.DType) uint32 {
	all := math.Float32bits(value)
	switch dtype {
	case arch.BF16:
		return all >> 16
	case arch.F16:
		// Scaling by the difference of the exponents' biases lines up the fields, subnormal numbers too.
		return all>>16&0x8000 | math.Float32bits(value*0x1p-112)>>13&0x7fff
	}
	return all
}

// fillRandom writes a tensor's elements from position on. One hash picks the levels of eight.
func fillRandom(dst []byte, size int, levels *[256]uint32, seed, position uint64) {
	var group [8 * 4]byte
	for n, skip := position/8, int(position%8)*size; len(dst) > 0; n, skip = n+1, 0 {
		if skip == 0 && len(dst) >= len(group) {
			putGroup((*[len(group)]byte)(dst), size, levels, splitMix(seed, n))
			dst = dst[8*size:]
			continue
		}
		putGroup(&group, size, levels, splitMix(seed, n))
		dst = dst[copy(dst, group[skip:8*size]):]
	}
}

func putGroup(dst *[8 * 4]byte, size int, levels *[256]uint32, picks uint64) {
	level := func(i int) uint64 { return uint64(levels[byte(picks>>(8*i))]) }
	if size == 2 {
		binary.LittleEndian.PutUint64(dst[0:], level(0)|level(1)<<16|level(2)<<32|level(3)<<48)
		binary.LittleEndian.PutUint64(dst[8:], level(4)|level(5)<<16|level(6)<<32|level(7)<<48)
		return
	}
	binary.LittleEndian.PutUint64(dst[0:], level(0)|level(1)<<32)
	binary.LittleEndian.PutUint64(dst[8:], level(2)|level(3)<<32)
	binary.LittleEndian.PutUint64(dst[16:], level(4)|level(5)<<32)
	binary.LittleEndian.PutUint64(dst[24:], level(6)|level(7)<<32)
}

// splitMix is the n-th output of the SplitMix64 generator.
func splitMix(seed, n uint64) uint64 {
	z := seed + (n+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
