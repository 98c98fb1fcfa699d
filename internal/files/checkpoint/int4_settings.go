package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
)

// The values of quant_method that always mean packed integers. Those of compressed-tensors can too.
const (
	AWQMethod  = "awq"
	GPTQMethod = "gptq"
)

const packedFormat = "pack-quantized"

// packedSettings is the quantization_config of AWQ and of GPTQ, with the keys' older spellings.
type packedSettings struct {
	Bits       int `json:"bits"`
	OlderBits  int `json:"w_bit"`
	Group      int `json:"group_size"`
	OlderGroup int `json:"q_group_size"`

	Version          string `json:"version"`
	Format           string `json:"format"`
	CheckpointFormat string `json:"checkpoint_format"`
	Backend          string `json:"backend"`
	IsMarlin         bool   `json:"is_marlin_format"`

	Reorders     bool `json:"desc_act"`
	StaticGroups bool `json:"static_groups"`

	NotConverted []string `json:"modules_to_not_convert"`
	// Dynamic changes the settings of the modules that match a pattern. After "-:", it leaves them in floats.
	Dynamic map[string]json.RawMessage `json:"dynamic"`
}

// int4Scheme is what a model's settings say of its four-bit matrices, whatever their method.
type int4Scheme struct {
	// group is the number of columns that share a scale, or zero if a whole row does.
	group        int
	isAsymmetric bool
	// lowersZeros is set for GPTQ's first format, which stores each zero point less one.
	lowersZeros bool
}

const reordered = "with groups that are reordered by activation"

// scheme also says what is not supported, as words that follow the method's name.
func (s *packedSettings) scheme(method string) (_ int4Scheme, problem string) {
	scheme := int4Scheme{group: max(cmp.Or(s.Group, s.OlderGroup, arch.Int4Run), 0), isAsymmetric: true}
	format := strings.ToLower(cmp.Or(s.CheckpointFormat, s.Format, "gptq"))
	isKnown := format == "gptq" || format == "gptq_v2"
	if method == AWQMethod {
		format = strings.ToLower(cmp.Or(s.Version, s.CheckpointFormat, s.Format, "gemm"))
		isKnown = format == "gemm"
	}
	scheme.lowersZeros = format == "gptq"
	switch bits := cmp.Or(s.Bits, s.OlderBits, 4); {
	case bits != 4:
		return scheme, fmt.Sprintf("with weights of %d bits", bits)
	case !isKnown:
		return scheme, fmt.Sprintf("in %.40q", format)
	case s.IsMarlin:
		return scheme, `in "marlin"`
	case s.Backend == "llm-awq":
		return scheme, `from "llm-awq"`
	case s.Reorders && !s.StaticGroups && scheme.group > 0:
		return scheme, reordered + ", desc_act"
	}
	return scheme, scheme.problem()
}

// floatModules lists the modules that are left in floats, as compressed-tensors would.
func (s *packedSettings) floatModules() []string {
	modules := s.NotConverted
	for key := range s.Dynamic {
		if pattern, isLeftOut := strings.CutPrefix(key, "-:"); isLeftOut {
			modules = append(modules, "re:"+pattern)
		}
	}
	return modules
}

func (g weightGroup) isInt4() bool {
	return g.Weights != nil && g.Weights.Bits == 4 && g.Weights.Type == "int"
}

// scheme is packedSettings.scheme for a group of compressed-tensors. The format is that of the whole model.
func (g weightGroup) scheme(format string) (_ int4Scheme, problem string) {
	w := g.Weights
	scheme := int4Scheme{group: max(w.Group, 0), isAsymmetric: w.Symmetric != nil && !*w.Symmetric}
	switch format = cmp.Or(g.Format, format); {
	case format != packedFormat:
		return scheme, fmt.Sprintf("in %.40q", format)
	case g.Inputs != nil:
		return scheme, "with four-bit weights and quantized activations"
	case w.Order == true || w.Order == "group" || w.Order == "dynamic":
		return scheme, reordered + ", actorder"
	case w.Strategy != "" && w.Strategy != "group" && w.Strategy != "channel":
		return scheme, fmt.Sprintf("with four-bit weights and the strategy %.40q", w.Strategy)
	}
	return scheme, scheme.problem()
}

func (s int4Scheme) problem() string {
	if s.group%arch.Block != 0 || s.group > maxSize {
		return fmt.Sprintf("with groups of %d weights, which is no multiple of %d", s.group, arch.Block)
	}
	return ""
}

// dtype is the type that holds the scheme's matrices in the least memory.
func (s int4Scheme) dtype() arch.DType {
	if s.group%arch.Int4Run == 0 {
		return arch.INT4_G128
	}
	return arch.INT4_G32
}
