package checkpoint

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// scales is the grid of factors of a matrix in fp8.
type scales struct {
	grid       placement
	name       string
	rows, cols int // of the weights that share one
}

func findScales(weights stored, all map[string]stored, key string, blocks [][]int) (*scales, error) {
	s, ok := all[key+"_scale"]
	if !ok {
		s, ok = all[key+"_scale_inv"] // which multiplies too
	}
	if !ok {
		return nil, fmt.Errorf("%s is in fp8 but has no weight_scale or weight_scale_inv: download the model again", weights.name)
	} else if !s.isFloat() {
		return nil, fmt.Errorf("%s has the type %.20q, not F32, F16 or BF16: %s", s.name, s.DType, useUnquantized)
	}
	rows, cols := weights.Shape[0], weights.Shape[1]
	shape := slices.Concat(s.Shape, []int64{1, 1})[:max(len(s.Shape), 2)]
	for _, block := range append(slices.Clip(blocks), []int{1, int(cols)}, []int{int(rows), int(cols)}) {
		n, k := int64(block[0]), int64(block[1])
		if slices.Equal(shape, []int64{(rows + n - 1) / n, (cols + k - 1) / k}) {
			grid := placement{file: s.file, dtype: s.DType, offset: s.Offsets[0], rowBytes: int(shape[1]) * s.DType.BlockBytes()}
			return &scales{grid, s.name, block[0], block[1]}, nil
		}
	}
	return nil, fmt.Errorf("%s has the shape %v, which is not one scale for each matrix, row or block of %v: use the %s that came with the weights",
		s.name, s.Shape[:min(len(s.Shape), 8)], weights.Shape, ConfigFile)
}

// read gives whole rows of the grid.
func (s *scales) read(rows layout.Span) ([]float32, error) {
	width := s.grid.rowBytes / s.grid.dtype.BlockBytes()
	data, factors := make([]byte, rows.Len()*s.grid.rowBytes), make([]float32, rows.Len()*width)
	if err := s.grid.readRows(data, rows, layout.Span{To: s.grid.rowBytes}); err != nil {
		return nil, err
	}
	for i := range factors {
		factors[i] = floatAt(s.grid.dtype, data, i)
	}
	if i := slices.IndexFunc(factors, func(f float32) bool { return !(math.Abs(float64(f)) <= math.MaxFloat32) }); i >= 0 {
		return nil, fmt.Errorf("%s: %s holds %v: quantize the model again", s.grid.file.Name(), s.name, factors[i])
	}
	return factors, nil
}

// floatAt reads one value of a float type, exactly.
func floatAt(dtype arch.DType, data []byte, i int) float32 {
	switch dtype {
	case arch.F16:
		return float16.Frombits(binary.LittleEndian.Uint16(data[2*i:])).Float32()
	case arch.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
	}
	return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
}

// readFP8 puts each block's scale before its values.
func (p placement) readFP8(dst []byte, rows, cols layout.Span) error {
	const scaleBytes = 4
	s, size, blocks := p.scales, arch.F8_E4M3.BlockWeights(), arch.F8_E4M3.Blocks(cols)
	gridRows := layout.Span{From: rows.From / s.rows, To: (rows.To + s.rows - 1) / s.rows}
	factors, err := s.read(gridRows)
	if err != nil {
		return err
	}
	values := layout.Span{From: blocks.From * size, To: min(blocks.To*size, p.rowBytes)}
	band := takeBand(rows.Len() * values.Len())
	defer bands.Put(band)
	if err := p.readRows(*band, rows, values); err != nil {
		return err
	}
	for i := range rows.Len() {
		row, rowFactors := (*band)[i*values.Len():][:values.Len()], factors[((rows.From+i)/s.rows-gridRows.From)*(len(factors)/gridRows.Len()):]
		for col := values.From; col < values.To; col, dst = col+size, dst[scaleBytes+size:] {
			binary.LittleEndian.PutUint32(dst, math.Float32bits(rowFactors[col/s.cols]))
			block := dst[scaleBytes:][:size]
			clear(block[copy(block, row[col-values.From:]):])
		}
	}
	return nil
}
