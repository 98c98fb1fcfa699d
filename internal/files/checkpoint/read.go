package checkpoint

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// placement is where one of the decoder's tensors lies within a stored one.
type placement struct {
	file     *os.File
	dtype    arch.DType
	offset   int64 // of the first element
	rowBytes int   // from one stored row to the next

	transposed      bool
	narrow          bool        // stored as narrowQ5
	interleavedHead int         // the size of a head whose two halves' rows alternate, or zero
	scales          *scales     // of fp8 values, which are stored without them
	int4            *int4Matrix // int4 reads a matrix of four-bit safetensors.
	order           *rowOrder   // nil if the stored tensor has these rows alone, in order
	alternate       alternation
	exponents       *placement // of MXFP4 blocks whose codes are stored without them
	expertBytes     int64      // from one expert to the next, where the rows do not tell
	// convert, if it is set, turns each of a vector's stored values into the float32 that is read.
	convert func(float32) float32
}

func (c *Checkpoint) placementOf(t arch.Tensor) placement {
	p, ok := c.tensors[t]
	if expert := t.Expert; !ok {
		t.Expert = 0
		p = c.tensors[t]
		rows := c.config.Whole(t).Rows.Len()
		if p.order != nil {
			rows = p.order.stored
		}
		p.offset += int64(expert) * cmp.Or(p.expertBytes, int64(rows)*int64(p.rowBytes))
		if p.exponents != nil {
			p.exponents = new(*p.exponents)
			p.exponents.offset += int64(expert) * p.exponents.expertBytes
		}
	}
	return p
}

// Read implements Source. It copies from the file rather than mapping it, so that
// weights which a rank has repacked do not stay in its resident memory twice.
func (c *Checkpoint) Read(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error) {
	if err := ctx.Err(); err != nil {
		return "", nil, err
	}
	if region.Tensor.MTP {
		return c.readMTP(ctx, region, buf)
	}
	if err := c.config.CheckRegion(region); err != nil {
		return "", nil, err
	}
	p := c.placementOf(region.Tensor)
	buf = regionBuffer(region, buf, p.dtype)
	if len(buf) == 0 {
		return p.dtype, buf, nil
	}
	if err := p.read(buf, region.Rows, region.Cols); errors.Is(err, io.EOF) {
		return "", nil, fmt.Errorf("%s was cut short after it was opened: download it again, and restart", p.file.Name())
	} else if err != nil {
		return "", nil, err
	}
	if p.convert != nil {
		return arch.F32, p.converted(buf), nil
	}
	return p.dtype, buf, nil
}

func (p placement) read(dst []byte, rows, cols layout.Span) error {
	read := p.readStored
	switch {
	case p.alternate != allRows:
		read = p.readAlternate
	case p.exponents != nil:
		read = p.readMXFP4
	case p.transposed:
		read = p.readTransposed
	case p.interleavedHead > 0:
		read = p.readInterleaved
	case p.scales != nil:
		read = p.readFP8
	case p.int4 != nil:
		read = p.int4.read
	}
	if p.order == nil {
		return read(dst, rows, cols)
	}
	return p.order.read(dst, rows, func(dst []byte, stored layout.Span) error { return read(dst, stored, cols) })
}

func (p placement) converted(stored []byte) (values []byte) {
	for i := range len(stored) / p.dtype.BlockBytes() {
		values = binary.LittleEndian.AppendUint32(values, math.Float32bits(p.convert(floatAt(p.dtype, stored, i))))
	}
	return values
}

// readStored reads a rectangle in the file's own orientation.
func (p placement) readStored(dst []byte, rows, cols layout.Span) error {
	blocks, size := p.dtype.Blocks(cols), p.dtype.BlockBytes()
	if p.narrow {
		return p.readWidened(dst, rows, blocks)
	}
	return p.readRows(dst, rows, layout.Span{From: blocks.From * size, To: blocks.To * size})
}

// Q4_1 is Q5_1 without the word of fifth bits. Files have few such tensors, so they are widened rather than given kernels.
const narrowQ5 arch.DType = "Q4_1"

const narrowQ5Bytes = 20

func (p placement) readWidened(dst []byte, rows, blocks layout.Span) error {
	const fifthsAt, codesAt = 4, 8
	size, count := p.dtype.BlockBytes(), rows.Len()*blocks.Len()
	err := p.readRows(dst[:count*narrowQ5Bytes], rows, layout.Span{From: blocks.From * narrowQ5Bytes, To: blocks.To * narrowQ5Bytes})
	for i := count - 1; i >= 0; i-- {
		from, to := dst[i*narrowQ5Bytes:], dst[i*size:][:size]
		copy(to[codesAt:], from[fifthsAt:])
		copy(to[:fifthsAt], from)
		clear(to[fifthsAt:codesAt])
	}
	return err
}

// readRows reads the same run of bytes from each of some rows.
func (p placement) readRows(dst []byte, rows, bytes layout.Span) error {
	run := bytes.Len()
	if run == p.rowBytes {
		run = len(dst)
	}
	offset := p.offset + int64(rows.From)*int64(p.rowBytes) + int64(bytes.From)
	for ; len(dst) > 0; dst, offset = dst[run:], offset+int64(p.rowBytes) {
		if _, err := p.file.ReadAt(dst[:run], offset); err != nil {
			return err
		}
	}
	return nil
}

// bands hold stored rows while they are rearranged.
var bands = sync.Pool{New: func() any { return new([]byte) }}

func takeBand(size int) *[]byte {
	band := bands.Get().(*[]byte)
	*band = slices.Grow((*band)[:0], size)[:size]
	return band
}

// readInterleaved reads a head at a time, and moves whole rows, which leaves quantized blocks as they are.
func (p placement) readInterleaved(dst []byte, rows, cols layout.Span) error {
	head, run := p.interleavedHead, p.dtype.RowBytes(cols)
	band := takeBand(head * run)
	defer bands.Put(band)
	for first := rows.From / head * head; first < rows.To; first += head {
		if err := p.readStored(*band, layout.Span{From: first, To: first + head}, cols); err != nil {
			return err
		}
		for row := max(first, rows.From); row < min(first+head, rows.To); row++ {
			half, pair := (row-first)/(head/2), (row-first)%(head/2)
			copy(dst[(row-rows.From)*run:][:run], (*band)[(2*pair+half)*run:])
		}
	}
	return nil
}

// bandRows is how many stored rows are transposed at a time: enough to fill whole cache lines of the result.
const bandRows = 32

func (p placement) readTransposed(dst []byte, rows, cols layout.Span) error {
	size := p.dtype.BlockBytes()
	band := takeBand(bandRows * rows.Len() * size)
	defer bands.Put(band)
	for from := cols.From; from < cols.To; from += bandRows {
		storedRows := layout.Span{From: from, To: min(from+bandRows, cols.To)}
		src := (*band)[:storedRows.Len()*rows.Len()*size]
		if err := p.readStored(src, storedRows, rows); err != nil {
			return err
		}
		transpose(dst[(from-cols.From)*size:], cols.Len()*size, src, rows.Len()*size, size)
	}
	return nil
}

// transpose writes each column of src as the start of a row of dst. Strides and size are in bytes.
func transpose(dst []byte, dstStride int, src []byte, srcStride, size int) {
	for col, row := 0, 0; col < srcStride; col, row = col+size, row+dstStride {
		if size == 4 {
			for from, to := col, row; from < len(src); from, to = from+srcStride, to+4 {
				*(*[4]byte)(dst[to : to+4]) = [4]byte(src[from : from+4])
			}
			continue
		}
		for from, to := col, row; from < len(src); from, to = from+srcStride, to+2 {
			*(*[2]byte)(dst[to : to+2]) = [2]byte(src[from : from+2])
		}
	}
}
