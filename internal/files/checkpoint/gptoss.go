package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// MXFP4Method is the quant_method of gpt-oss, whose experts alone are quantized.
const MXFP4Method = "mxfp4"

const gptOssClass = "GptOssForCausalLM"

type gptOssSettings struct {
	llamaSettings
	windowSettings
	Experts      int     `json:"num_local_experts"`
	OtherExperts int     `json:"num_experts"` // transformers' other name for it
	Active       int     `json:"num_experts_per_tok"`
	Slope        float64 `json:"swiglu_alpha"`
	Limit        float64 `json:"swiglu_limit"`
}

func gptOss() architecture {
	a := likeLlama(gptOssClass, func() settings {
		return &gptOssSettings{
			llamaSettings: llamaSettings{
				Layers: 36, Hidden: 2880, Heads: 64, KVHeads: 8, HeadDim: 64, MLP: 2880, Vocab: 201088, Context: 131072,
				Epsilon: 1e-5, Theta: 150000, Activation: "silu", AttentionBias: true,
			},
			windowSettings: windowSettings{Window: new(128)}, Experts: 128, Active: 4, Slope: arch.ClampedSlope, Limit: arch.ClampLimit,
		}
	})
	maps.Copy(a.names, map[arch.Role]string{arch.Router: "layers.%d.mlp.router", arch.Sinks: "layers.%d.self_attn.sinks"})
	return a
}

// asGptOss sets what gpt-oss has in either format.
func asGptOss(c *arch.Config) {
	c.Gating = arch.ClampedSwiGLU
	c.Sinks = true
	c.ExpertBias = true
	c.NormalizeRouting = true
}

func (s *gptOssSettings) config() (arch.Config, error) {
	if cmp.Or(s.Scaling, s.Parameters) == (ropeSettings{}) {
		s.Scaling = ropeSettings{Type: "yarn", Factor: 32, OriginalContext: 4096, Rounded: new(false)}
	}
	c, err := s.llamaSettings.config()
	asGptOss(&c)
	c.MLPBias = false
	c.Experts, c.ActiveExperts, c.ExpertMLP = cmp.Or(s.OtherExperts, s.Experts), s.Active, c.MLP
	switch err := cmp.Or(err, checkSize("num_local_experts", c.Experts, maxExperts), checkSize("num_experts_per_tok", c.ActiveExperts, c.Experts)); {
	case err != nil:
		return c, err
	case s.Limit != arch.ClampLimit:
		return c, unsupported("swiglu_limit", s.Limit, fmt.Sprint(arch.ClampLimit))
	case s.Slope != arch.ClampedSlope:
		return c, unsupported("swiglu_alpha", s.Slope, fmt.Sprint(arch.ClampedSlope))
	case s.LayerTypes == nil:
		s.LayerTypes = layerTypes(c.Layers, 2)
	}
	err = s.apply(&c, 0)
	return c, err
}

// placeInterleavedExperts locates gpt-oss's experts, of which the first stands for all. One tensor has a layer's gates and
// up projections, whose rows alternate, and one its down projections. Those in floats are stored [inputs, outputs].
func placeInterleavedExperts(c arch.Config, t arch.Tensor, all *tensorSet) (placement, error) {
	name := fmt.Sprintf("layers.%d.mlp.experts.down_proj", t.Layer)
	whole := c.Whole(t)
	experts, rows, cols := int64(c.Experts), int64(whole.Rows.Len()), int64(whole.Cols.Len())
	var p placement
	if t.Role != arch.ExpertDown {
		name = fmt.Sprintf("layers.%d.mlp.experts.gate_up_proj", t.Layer)
		p.alternate = map[arch.Role]alternation{arch.ExpertGate: evenRows, arch.ExpertUp: oddRows}[t.Role]
		rows *= 2
	}
	place := func(p *placement, name string, isPacked bool, shape ...int64) error {
		s, ok := all.take(name)
		switch {
		case !ok:
			return fmt.Errorf("the weights lack the tensor %q: use the %s that came with them", name, ConfigFile)
		case isPacked && s.DType != "U8" || !isPacked && !s.isFloat():
			return fmt.Errorf("%s has the type %.20q: use the model's original files", s.name, s.DType)
		case !slices.Equal(s.Shape, shape) || isPacked && s.Offsets[1]-s.Offsets[0] != elements(shape):
			return wrongShape(s, shape)
		}
		p.file, p.dtype, p.offset = s.file, s.DType, s.Offsets[0]
		p.expertBytes = (s.Offsets[1] - s.Offsets[0]) / experts
		p.rowBytes = int(p.expertBytes / shape[1])
		return nil
	}
	var err error
	switch {
	case t.Bias:
		err = place(&p, name+"_bias", false, experts, rows)
	case all.stored[name+"_blocks"].file == nil || cols%arch.Block != 0:
		p.transposed = true
		err = place(&p, name, false, experts, cols, rows)
	default:
		p.exponents = new(placement)
		err = cmp.Or(
			place(&p, name+"_blocks", true, experts, rows, cols/arch.Block, arch.Block/2),
			place(p.exponents, name+"_scales", true, experts, rows, cols/arch.Block))
		p.dtype = arch.MXFP4
	}
	return p, err
}

func elements(shape []int64) int64 {
	count := int64(1)
	for _, size := range shape {
		count *= size
	}
	return count
}

// alternation says which half of a stored tensor's rows a tensor has.
type alternation uint8

const (
	allRows alternation = iota
	evenRows
	oddRows
)

func (p placement) readAlternate(dst []byte, rows, cols layout.Span) error {
	both, size := takeBand(2*len(dst)), len(dst)/rows.Len()
	defer bands.Put(both)
	first := int(p.alternate - evenRows)
	p.alternate = allRows
	err := p.read(*both, rows.Times(2), cols)
	for row := range rows.Len() {
		copy(dst[row*size:][:size], (*both)[(2*row+first)*size:])
	}
	return err
}

// readMXFP4 makes GGML's blocks. There a byte has the weights i and i + 16, where the file's has two neighbours.
func (p placement) readMXFP4(dst []byte, rows, cols layout.Span) error {
	const codeBytes = arch.Block / 2
	blocks := arch.MXFP4.Blocks(cols)
	count := rows.Len() * blocks.Len()
	band := takeBand(count * (1 + codeBytes))
	defer bands.Put(band)
	exponents, codes := (*band)[:count], (*band)[count:]
	if err := cmp.Or(p.exponents.readRows(exponents, rows, blocks), p.readRows(codes, rows, blocks.Times(codeBytes))); err != nil {
		return err
	}
	for i, exponent := range exponents {
		from, to := (*[codeBytes]byte)(codes[i*codeBytes:]), (*[1 + codeBytes]byte)(dst[i*(1+codeBytes):])
		to[0] = exponent
		for j := range codeBytes / 2 {
			low, high := from[j], from[codeBytes/2+j]
			to[1+2*j] = low&15 | high<<4
			to[2+2*j] = low>>4 | high&0xf0
		}
	}
	return nil
}
