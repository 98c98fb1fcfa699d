package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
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
	Format     string                  `json:"format"`

	// packed is set instead of all these for AWQ and GPTQ.
	packed *packedSettings
}

type weightGroup struct {
	Weights *weightScheme `json:"weights"`
	Inputs  any           `json:"input_activations"`
	Format  string        `json:"format"`
}

func (g weightGroup) hasWeights() bool { return g.Weights != nil }

type weightScheme struct {
	Bits      int    `json:"num_bits"`
	Type      string `json:"type"`
	Symmetric *bool  `json:"symmetric"`
	Block     []int  `json:"block_structure"`
	Group     int    `json:"group_size"`
	Strategy  string `json:"strategy"`
	Order     any    `json:"actorder"`
}

// UnmarshalJSON reads no more than the name of another method, whose keys can have any type.
func (q *quantizationSettings) UnmarshalJSON(text []byte) error {
	var named struct {
		Method string `json:"quant_method"`
	}
	err := json.Unmarshal(text, &named)
	q.Method = named.Method
	switch q.Method {
	case FP8Method, CompressedTensorsMethod:
		type fields quantizationSettings
		return json.Unmarshal(text, (*fields)(q))
	case AWQMethod, GPTQMethod:
		q.packed = &packedSettings{}
		err = json.Unmarshal(text, q.packed)
		q.NotConverted = q.packed.floatModules()
	}
	return err
}

// check lets through a model that is not quantized, or is to e4m3fn or to four-bit integers.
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
	switch _, problem := q.int4Schemes(); {
	case problem != "":
		return method + " " + problem
	case q.Method != FP8Method && q.Method != CompressedTensorsMethod && q.packed == nil:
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
		case w == nil || q.Groups[name].isInt4():
		case w.Bits != 8 || w.Type != "float":
			return fmt.Sprintf("%s with weights of %d bits and the type %.40q", method, w.Bits, w.Type)
		case w.Symmetric != nil && !*w.Symmetric:
			return method + " with zero points"
		}
	}
	return ""
}

// int4Schemes lists the ways in which the model's matrices may be four-bit integers, or says why one is not supported.
func (q *quantizationSettings) int4Schemes() (schemes []int4Scheme, problem string) {
	if q == nil {
		return nil, ""
	}
	if q.packed != nil {
		scheme, problem := q.packed.scheme(q.Method)
		return []int4Scheme{scheme}, problem
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		if group := q.Groups[name]; group.isInt4() && problem == "" {
			var scheme int4Scheme
			scheme, problem = group.scheme(q.Format)
			schemes = append(schemes, scheme)
		}
	}
	return schemes, problem
}

// blocks lists the rows and columns that share a scale in fp8, where that is not a whole row or matrix.
func (q *quantizationSettings) blocks() (blocks [][]int) {
	if q == nil {
		return nil
	}
	if q.Block != nil {
		blocks = append(blocks, q.Block)
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		switch w := q.Groups[name].Weights; {
		case w == nil || q.Groups[name].isInt4():
		case w.Block != nil:
			blocks = append(blocks, w.Block)
		case w.Group > 0:
			blocks = append(blocks, []int{1, w.Group})
		}
	}
	return blocks
}

// claimTypes sets the types that the settings call for, which is all that dummy weights have to go by.
func (q *quantizationSettings) claimTypes(c *arch.Config, family architecture) {
	if q == nil || q.Method == CompressedTensorsMethod && !slices.ContainsFunc(slices.Collect(maps.Values(q.Groups)), weightGroup.hasWeights) {
		return
	}
	float, ignores := c.DType, q.ignores()
	c.DType = arch.F8_E4M3
	if q.Method == MXFP4Method {
		c.DType = arch.MXFP4
		ignores = func(module string) bool { return !strings.Contains(module, ".experts.") }
	}
	if schemes, _ := q.int4Schemes(); len(schemes) > 0 {
		c.DType = schemes[0].dtype()
	}
	for _, t := range firstExpertTensors(*c) {
		module := strings.TrimSuffix(family.name(*c, t), ".weight")
		isCut := c.DType.IsInt4() && c.Whole(t).Cols.Len()%arch.Block != 0
		if !t.Role.InLayer() || isCut || t.Role.Steers() || ignores(family.prefix+module) || ignores(family.prefix+family.innerPrefix+module) {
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
