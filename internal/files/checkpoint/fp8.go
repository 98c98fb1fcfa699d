package checkpoint

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// The values of quant_method that can mean e4m3fn weights. They differ only in how they spell things.
const (
	FP8Method               = "fp8"
	CompressedTensorsMethod = "compressed-tensors"
)

// quantizationSettings is config.json's quantization_config. What it says of activations and of the KV cache is not
// read, since neither is held in fp8 here.
type quantizationSettings struct {
	Method string `json:"quant_method"`

	Encoding     string   `json:"fmt"`
	Block        []int    `json:"weight_block_size"`
	Ignored      []string `json:"ignored_layers"`
	NotConverted []string `json:"modules_to_not_convert"`

	Groups     map[string]weightGroup  `json:"config_groups"`
	Ignore     []string                `json:"ignore"`
	Sparsity   struct{ Format string } `json:"sparsity_config"`
	Transforms map[string]any          `json:"transform_config"`
}

type weightGroup struct {
	Weights *weightScheme `json:"weights"`
}

func (g weightGroup) hasWeights() bool { return g.Weights != nil }

type weightScheme struct {
	Bits      int    `json:"num_bits"`
	Type      string `json:"type"`
	Symmetric *bool  `json:"symmetric"`
	Block     []int  `json:"block_structure"`
	Group     int    `json:"group_size"`
}

// UnmarshalJSON reads no more than the name of another method, whose keys can have any type.
func (q *quantizationSettings) UnmarshalJSON(text []byte) error {
	var named struct {
		Method string `json:"quant_method"`
	}
	err := json.Unmarshal(text, &named)
	if q.Method = named.Method; err != nil || q.Method != FP8Method && q.Method != CompressedTensorsMethod {
		return err
	}
	type fields quantizationSettings
	return json.Unmarshal(text, (*fields)(q))
}

// check lets through a model that is not quantized, or is to e4m3fn.
func (q *quantizationSettings) check() error {
	if q == nil {
		return nil
	}
	if how := q.unsupported(); how != "" {
		return fmt.Errorf("the weights are already quantized (%s), which is not supported: %s", how, useUnquantized)
	}
	for _, block := range q.blocks() {
		if len(block) != 2 || block[0] < 1 || block[1] < 1 || max(block[0], block[1]) > maxSize || block[1]%arch.E4M3Run != 0 {
			return unsupported("the fp8 block size", block, fmt.Sprintf("blocks whose width is a multiple of %d", arch.E4M3Run))
		}
	}
	return nil
}

func (q *quantizationSettings) unsupported() string {
	method := fmt.Sprintf("%.40q", cmp.Or(q.Method, "quantization_config"))
	switch {
	case q.Method != FP8Method && q.Method != CompressedTensorsMethod:
		return method
	case q.Encoding != "" && q.Encoding != "e4m3":
		return fmt.Sprintf("%s in %.40q", method, q.Encoding)
	case q.Sparsity.Format != "" && q.Sparsity.Format != "dense":
		return fmt.Sprintf("%s in %.40q", method, q.Sparsity.Format)
	case len(q.Transforms) > 0:
		return method + " with transforms"
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		switch w := q.Groups[name].Weights; {
		case w == nil:
		case w.Bits != 8 || w.Type != "float":
			return fmt.Sprintf("%s with weights of %d bits and the type %.40q", method, w.Bits, w.Type)
		case w.Symmetric != nil && !*w.Symmetric:
			return method + " with zero points"
		}
	}
	return ""
}

// blocks lists the rows and columns that share a scale, where that is not a whole row or matrix.
func (q *quantizationSettings) blocks() (blocks [][]int) {
	if q == nil {
		return nil
	}
	if q.Block != nil {
		blocks = append(blocks, q.Block)
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		if w := q.Groups[name].Weights; w != nil && w.Block != nil {
			blocks = append(blocks, w.Block)
		} else if w != nil && w.Group > 0 {
			blocks = append(blocks, []int{1, w.Group})
		}
	}
	return blocks
}

// claimTypes sets the types that the settings call for, which is all that dummy weights have to go by.
func (q *quantizationSettings) claimTypes(c *arch.Config, family architecture) {
	if q == nil || q.Method != FP8Method && !slices.ContainsFunc(slices.Collect(maps.Values(q.Groups)), weightGroup.hasWeights) {
		return
	}
	float, ignores := c.DType, q.ignores()
	c.DType = arch.F8_E4M3
	for _, t := range firstExpertTensors(*c) {
		module := strings.TrimSuffix(family.name(*c, t), ".weight")
		if !t.Role.InLayer() || t.Role.Steers() || ignores(family.prefix+module) || ignores(family.prefix+family.innerPrefix+module) {
			c.SetType(t, float)
		}
	}
}

// ignores matches the full name of a module that is left in floats, a part of that name, or a pattern after "re:".
func (q *quantizationSettings) ignores() func(module string) bool {
	var patterns []*regexp.Regexp
	for _, entry := range slices.Concat(q.Ignored, q.NotConverted, q.Ignore) {
		pattern, isPattern := strings.CutPrefix(entry, "re:")
		if pattern = "^(?:" + pattern + ")"; !isPattern {
			pattern = `(^|\.)` + regexp.QuoteMeta(entry) + `(\.|$)`
		}
		if compiled, err := regexp.Compile(pattern); err == nil { // Python has more syntax; with real weights, their types decide
			patterns = append(patterns, compiled)
		}
	}
	return func(module string) bool {
		return slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(module) })
	}
}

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
