package cpu

import (
	"math"
	"unsafe"
)

// record is one block of one token's activations, quantized.
type record struct {
	values [Block]int8
	scale  float32
	total  float32 // the sum of the values, times the scale
	// A dot product with the weights' codes begins at start, which cancels their offset. AVX2 keeps two words in each.
	start      int32
	halfStarts [2]int32
}

const (
	recordBytes      = int(unsafe.Sizeof(record{}))
	floatRecordBytes = 4 * Block
)

// encoder puts each block of x in a record, stride bytes apart. offset is the form's.
type encoder func(dst []byte, stride int, x []float32, offset int32)

// encoding is a kind of record.
type encoding struct {
	recordBytes int
	write       encoder
}

// recordKind is the same for two inputs if a block has the same record in both.
type recordKind struct {
	own              *encoding
	integer, bounded bool
	offset           int32
}

// Input is activations as a product reads them: [tile][block][token of the tile], quantized if the weights are.
type Input struct {
	form           Form
	tokens, blocks int
	width          int // tokens in a tile; the last can have fewer
	encoding
	kind   recordKind
	tabled bool // a tile is then a whole group
	data   []byte
}

// Reset makes room for the tokens that are to be multiplied by a view. Every block must then be set.
func (in *Input) Reset(v *View, tokens int) { in.data = Resize(in.data, in.arrange(v, tokens)) }

// arrange is Reset for a caller that provides the data, of which it returns the size.
func (in *Input) arrange(v *View, tokens int) int {
	in.form, in.tokens, in.blocks = v.matrix.form, tokens, v.blocks.Len()
	kernels := &active.products[in.form]
	own, limit := kernels.tileEncoding, kernels.tileTokens
	if in.tabled = kernels.pass != nil && tokens >= kernels.passTokens; in.tabled {
		own, limit = kernels.passEncoding, groupTokens
	}
	f := &forms[in.form]
	in.kind = recordKind{own: own, integer: f.integer(), bounded: f.bounded(), offset: f.offset}
	switch {
	case own != nil:
		in.encoding = *own
	case f.bounded():
		in.encoding = encoding{recordBytes, active.quantizeBounded}
	case f.integer():
		in.encoding = encoding{recordBytes, active.quantize}
	default:
		in.encoding = encoding{floatRecordBytes, copyBlocks}
	}
	in.width = evenly(tokens, limit)
	return in.tiles() * in.blocks * in.stride()
}

func (in *Input) tiles() int  { return ceilDiv(in.tokens, in.width) }
func (in *Input) stride() int { return in.width * in.recordBytes }

func (in *Input) at(tile, block int) []byte {
	return in.data[(tile*in.blocks+block)*in.stride():]
}

// Set writes whole blocks of one token, from a column that starts a block. Different tokens may be set at once.
func (in *Input) Set(token, col int, x []float32) {
	if len(x) > 0 {
		in.put(in.at(token/in.width, col/Block)[token%in.width*in.recordBytes:], in.stride(), x)
	}
}

// copyToken sets a token to one of another input of the same kind, which is several times as fast as quantizing it again.
func (in *Input) copyToken(token int, from *Input, source int) {
	size, stride, sourceStride := in.recordBytes, in.stride(), from.stride()
	dst, src := in.at(token/in.width, 0)[token%in.width*size:], from.at(source/from.width, 0)[source%from.width*size:]
	for block := range in.blocks {
		if size == recordBytes {
			*(*[recordBytes]byte)(dst[block*stride:]) = [recordBytes]byte(src[block*sourceStride:])
		} else {
			copy(dst[block*stride:][:size], src[block*sourceStride:])
		}
	}
}

func (in *Input) put(dst []byte, stride int, x []float32) {
	in.write(dst[:(len(x)/Block-1)*stride+in.recordBytes], stride, x, forms[in.form].offset)
}

func copyBlocks(dst []byte, stride int, x []float32, _ int32) {
	for i := range len(x) / Block {
		copy(dst[i*stride:], cast[byte](x[i*Block:][:Block]))
	}
}

func quantizeGo(dst []byte, stride int, x []float32, offset int32) {
	quantizeBy(largestMagnitude, dst, stride, x, offset)
}

func quantizeBoundedGo(dst []byte, stride int, x []float32, offset int32) {
	quantizeBy(boundedMagnitude, dst, stride, x, offset)
}

// quantizeBy makes the magnitude of each block 127.
func quantizeBy(magnitude func(*[Block]float32) float32, dst []byte, stride int, x []float32, offset int32) {
	for i := range len(x) / Block {
		block, r := (*[Block]float32)(x[i*Block:]), &cast[record](dst[i*stride:])[0]
		largest := magnitude(block)
		inverse := 127 / max(largest, tiny)
		var sums [2]int32
		for j, v := range block {
			r.values[j] = int8(math.Float32bits(float32(v*inverse) + roundingShift))
			sums[j/(Block/2)] += int32(r.values[j])
		}
		r.scale, r.halfStarts = largest/127, [2]int32{-offset * sums[0], -offset * sums[1]}
		r.total, r.start = float32(sums[0]+sums[1])*r.scale, r.halfStarts[0]+r.halfStarts[1]
	}
}

// octetShare keeps the magnitudes of eight rounded values within 255: 127/octetShare + 8/2 is less.
const octetShare = 65.0 / 128

// boundedMagnitude is large enough that products with any signed bytes can be summed in 16 bits, which AVX2 does half again as fast.
// No two neighbours' sum rounds to over 128, and no octet's magnitudes sum to over 255. An octet
// is the first two, or the last two, of each four values in half a block.
func boundedMagnitude(x *[Block]float32) float32 {
	largest := largestMagnitude(x)
	for i := 0; i < Block; i += 2 {
		largest = max(largest, abs(x[i]+x[i+1]))
	}
	column := func(i int) float32 { return (abs(x[i]) + abs(x[i+8])) + (abs(x[i+4]) + abs(x[i+12])) }
	for _, i := range [...]int{0, 2, 16, 18} {
		largest = max(largest, (column(i)+column(i+1))*octetShare)
	}
	return largest
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ signBit) }

func ceilDiv(n, size int) int { return (n + size - 1) / size }

// evenly is the size of the fewest, most nearly equal parts of n that are at most limit.
func evenly(n, limit int) int {
	if n == 0 {
		return 1
	}
	return ceilDiv(n, ceilDiv(n, limit))
}
