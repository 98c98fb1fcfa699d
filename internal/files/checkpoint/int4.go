package checkpoint

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// wordCodes is how many four-bit codes are packed in an I32.
	wordCodes = 8
	wordBytes = 4
	// symmetricZero is the zero point of a matrix that has none.
	symmetricZero = 8
)

// int4Matrix is a matrix of four-bit integers, in the tensors of one of three methods. For R rows, C columns and G groups
// in a row, those have these shapes, where /8 marks the dimension that is packed:
//
//	                    codes     zero points  scales
//	compressed-tensors  R × C/8   R/8 × G      R × G
//	GPTQ                C/8 × R   G × R/8      G × R
//	AWQ                 C × R/8   G × R/8      G × R
type int4Matrix struct {
	int4Scheme
	method               string
	codes, zeros, scales stored // zeros has no file if the matrix is symmetric
	rows, cols           int
}

// findInt4 presents the tensors of a four-bit module as one stored matrix. It returns none if there are no such tensors.
func findInt4(all map[string]stored, module string, q *quantizationSettings) (_ stored, isFound bool, _ error) {
	m := &int4Matrix{method: CompressedTensorsMethod}
	names := [...]string{".weight_packed", ".weight_zero_point", ".weight_scale", ".weight_g_idx"}
	if all[module+names[0]].file == nil {
		names = [...]string{".qweight", ".qzeros", ".scales", ".g_idx"}
		m.method = GPTQMethod
		if q != nil && q.Method == AWQMethod {
			m.method = AWQMethod
		}
	}
	m.codes, m.zeros, m.scales = all[module+names[0]], all[module+names[1]], all[module+names[2]]
	if m.codes.file == nil {
		return stored{}, false, nil
	}
	schemes, _ := q.int4Schemes()
	if len(schemes) == 0 || q.Method != m.method {
		return stored{}, true, fmt.Errorf("%s is already quantized, but not as the quantization_config of %s says: use the %[2]s that came with the weights",
			m.codes.name, ConfigFile)
	}
	if err := m.measure(schemes); err != nil {
		return stored{}, true, err
	}
	if err := m.checkOrder(all[module+names[3]]); err != nil {
		return stored{}, true, err
	}
	matrix := m.codes
	matrix.DType = m.dtype()
	matrix.Shape = []int64{int64(m.rows), int64(m.cols)}
	matrix.int4 = m
	return matrix, true, nil
}

func (m *int4Matrix) isByRow() bool { return m.method == CompressedTensorsMethod }

// oriented puts two values that belong to the rows and to the columns in the order of the stored dimensions.
func oriented[T any](m *int4Matrix, ofRows, ofCols T) (first, second T) {
	if m.isByRow() {
		return ofRows, ofCols
	}
	return ofCols, ofRows
}

func (m *int4Matrix) hasShape(s stored, ofRows, ofCols int) bool {
	first, second := oriented(m, int64(ofRows), int64(ofCols))
	return slices.Equal(s.Shape, []int64{first, second})
}

// measure finds the matrix's size and its scheme from the shapes of its tensors.
func (m *int4Matrix) measure(schemes []int4Scheme) error {
	shape := m.codes.Shape
	if !m.codes.isWords() || len(shape) != 2 || max(shape[0], shape[1]) > maxSize || min(shape[0], shape[1]) < 1 {
		return fmt.Errorf("%s is not a matrix of I32: %s", m.codes.name, useUnquantized)
	}
	m.rows, m.cols = oriented(m, int(shape[0]), int(shape[1]))
	if m.method == AWQMethod {
		m.rows *= wordCodes
	} else {
		m.cols *= wordCodes
	}
	if m.cols%arch.Block != 0 {
		return fmt.Errorf("%s has rows of %d weights, which is no multiple of %d: %s", m.codes.name, m.cols, arch.Block, useUnquantized)
	}
	if m.scales.DType != arch.F16 && m.scales.DType != arch.BF16 {
		return fmt.Errorf("%s needs scales in F16 or BF16, and has %.20q: %s", m.codes.name, m.scales.DType, useUnquantized)
	}
	for _, m.int4Scheme = range schemes {
		groups := m.groupOf(m.cols-1) + 1
		fitsZeros := m.zeros.isWords() && m.hasShape(m.zeros, (m.rows+wordCodes-1)/wordCodes, groups)
		if m.hasShape(m.scales, m.rows, groups) && (fitsZeros || m.zeros.file == nil && !m.isAsymmetric) {
			return nil
		}
	}
	return fmt.Errorf("the scales and zero points of %s do not fit %d by %d weights of four bits in the groups that %s names: "+
		"use the %[4]s that came with the weights", m.codes.name, m.rows, m.cols, ConfigFile)
}

func (m *int4Matrix) groupOf(col int) int {
	if m.group == 0 {
		return 0
	}
	return col / m.group
}

// checkOrder refuses a list of each column's group, unless the groups are consecutive.
func (m *int4Matrix) checkOrder(order stored) error {
	if order.file == nil {
		return nil
	}
	if !order.isWords() || !slices.Equal(order.Shape, []int64{int64(m.cols)}) {
		return fmt.Errorf("%s is not %d values in I32: download the model again", order.name, m.cols)
	}
	groups, err := readWindow(order, wordBytes, layout.Span{To: 1}, layout.Span{To: m.cols})
	if err != nil {
		return err
	}
	for col := range m.cols {
		if int(groups.word(0, col)) != m.groupOf(col) {
			return fmt.Errorf("the weights are quantized %s (%s), which is not supported: use a checkpoint made without desc_act or actorder",
				reordered, order.name)
		}
	}
	return nil
}

// window is a rectangle of a stored matrix, in memory. It is addressed as the whole matrix is.
type window struct {
	data         []byte
	lines, items layout.Span
}

func readWindow(s stored, itemBytes int, lines, items layout.Span) (window, error) {
	p := placement{file: s.file, offset: s.Offsets[0], rowBytes: int(s.Shape[len(s.Shape)-1]) * itemBytes}
	w := window{make([]byte, lines.Len()*items.Len()*itemBytes), lines, items}
	return w, p.readRows(w.data, lines, items.Times(itemBytes))
}

func (w *window) index(line, item int) int {
	return (line-w.lines.From)*w.items.Len() + item - w.items.From
}

func (w *window) word(line, item int) uint32 {
	return binary.LittleEndian.Uint32(w.data[wordBytes*w.index(line, item):])
}

func (m *int4Matrix) readOriented(s stored, itemBytes int, ofRows, ofCols layout.Span) (window, error) {
	lines, items := oriented(m, ofRows, ofCols)
	return readWindow(s, itemBytes, lines, items)
}

// wordsOf is the run of words that covers a run of packed codes.
func wordsOf(codes layout.Span) layout.Span {
	return layout.Span{From: codes.From / wordCodes, To: (codes.To + wordCodes - 1) / wordCodes}
}

// shiftOf is where a row's code is in a word that packs eight rows. AWQ has the even rows first.
func (m *int4Matrix) shiftOf(row int) int {
	if row %= wordCodes; m.method == AWQMethod {
		return 4 * (row/2 + row%2*4)
	}
	return 4 * row
}

// read gives the blocks that package arch describes.
func (m *int4Matrix) read(dst []byte, rows, cols layout.Span) error {
	cols = m.dtype().Blocks(cols).Times(arch.Block)
	if err := m.readHeads(dst, rows, cols); err != nil {
		return err
	}
	return m.readCodes(dst, rows, cols)
}

// readHeads sets the scale and the zero point that start each block.
func (m *int4Matrix) readHeads(dst []byte, rows, cols layout.Span) error {
	groups, blockBytes := layout.Span{From: m.groupOf(cols.From), To: m.groupOf(cols.To-1) + 1}, m.dtype().BlockBytes()
	scales, err := m.readOriented(m.scales, m.scales.DType.BlockBytes(), rows, groups)
	var zeros window
	if err == nil && m.zeros.file != nil {
		zeros, err = m.readOriented(m.zeros, wordBytes, wordsOf(rows), groups)
	}
	if err != nil {
		return err
	}
	for row := rows.From; row < rows.To; row++ {
		for col := cols.From; col < cols.To; col, dst = col+arch.Block, dst[blockBytes:] {
			group, zero := m.groupOf(col), uint32(symmetricZero)
			scale := floatAt(m.scales.DType, scales.data, scales.index(oriented(m, row, group)))
			if !(math.Abs(float64(scale)) <= math.MaxFloat32) {
				return fmt.Errorf("%s: %s holds %v: quantize the model again", m.scales.file.Name(), m.scales.name, scale)
			}
			if m.zeros.file != nil {
				zero = zeros.word(oriented(m, row/wordCodes, group)) >> m.shiftOf(row)
			}
			if m.lowersZeros {
				zero++
			}
			binary.LittleEndian.PutUint32(dst, math.Float32bits(scale)|zero&15)
		}
	}
	return nil
}

// readCodes sets the four words that follow each block's head. It takes eight rows at a time, which AWQ packs together.
func (m *int4Matrix) readCodes(dst []byte, rows, cols layout.Span) error {
	const blockWords = arch.Block / wordCodes
	ofRows, ofCols := rows, wordsOf(cols)
	if m.method == AWQMethod {
		ofRows, ofCols = wordsOf(rows), cols
	}
	codes, err := m.readOriented(m.codes, wordBytes, ofRows, ofCols)
	if err != nil {
		return err
	}
	rowBytes := m.dtype().RowBytes(cols)
	for first := rows.From / wordCodes * wordCodes; first < rows.To; first += wordCodes {
		for n := range cols.Len() / wordCodes {
			col, at := cols.From+n*wordCodes, wordBytes*(n+n/blockWords+1)
			var turned [wordCodes]uint32
			if m.method == AWQMethod {
				for i := range turned {
					turned[i] = codes.word(col+i, first/wordCodes)
				}
				transposeNibbles(&turned)
			}
			for row := max(first, rows.From); row < min(first+wordCodes, rows.To); row++ {
				word := turned[m.shiftOf(row)/4]
				if m.method != AWQMethod {
					word = codes.word(oriented(m, row, col/wordCodes))
				}
				binary.LittleEndian.PutUint32(dst[(row-rows.From)*rowBytes+at:], word)
			}
		}
	}
	return nil
}

// transposeNibbles moves nibble i of word j to nibble j of word i, by swapping ever smaller squares.
func transposeNibbles(words *[wordCodes]uint32) {
	for step, mask := range [...]uint32{0x0000ffff, 0x00ff00ff, 0x0f0f0f0f} {
		distance := 4 >> step
		for i := range words {
			if i&distance == 0 {
				swapped := (words[i]>>(4*distance) ^ words[i+distance]) & mask
				words[i] ^= swapped << (4 * distance)
				words[i+distance] ^= swapped
			}
		}
	}
}
