package checkpoint

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

// phiSettings are those of Phi-3 and Phi-4.
type phiSettings struct {
	llamaSettings
	windowSettings
	Scaling    *longRopeSettings `json:"rope_scaling"`
	Parameters *longRopeSettings `json:"rope_parameters"`
}

type longRopeSettings struct {
	ropeSettings
	Short []float32 `json:"short_factor"`
	Long  []float32 `json:"long_factor"`
}

func phi() architecture {
	a := likeLlama("Phi3ForCausalLM", func() settings {
		s := &phiSettings{llamaSettings: llamaDefaults(4096)}
		s.Epsilon, s.OriginalContext = 1e-5, 4096
		return s
	})
	a.fuse(map[string]fusion{
		"layers.%d.self_attn.qkv_proj": stacked(arch.Query, arch.Key, arch.Value),
		"layers.%d.mlp.gate_up_proj":   stacked(arch.Gate, arch.Up),
	})
	return a
}

func (s *phiSettings) config() (arch.Config, error) {
	rope := cmp.Or(s.Scaling, s.Parameters, &longRopeSettings{})
	plain := s.llamaSettings
	plain.Theta, plain.RotatedFraction = cmp.Or(rope.Theta, s.Theta), 1
	plain.AttentionBias, plain.MLPBias = false, false
	c, err := plain.config()
	if err := cmp.Or(err, s.apply(&c, 0)); err != nil {
		return c, err
	}
	fraction := cmp.Or(rope.RotatedFraction, s.RotatedFraction, 1)
	if fraction != 1 {
		c.RotaryDim = int(float64(c.HeadDim) * fraction)
	}
	switch kind := cmp.Or(rope.Type, rope.OldType, "default"); {
	case fraction != 1 && (c.RotaryDim < 2 || c.RotaryDim > c.HeadDim || c.RotaryDim%2 != 0):
		return c, unsupported("partial_rotary_factor", fraction, "RoPE over an even number of a head's dimensions")
	case kind == "default":
		return c, nil
	case !slices.Contains([]string{"longrope", "su", "yarn"}, kind):
		return c, unsupported("rope_type", kind, "default or longrope")
	case len(rope.Short) != c.Rotated()/2 || len(rope.Long) != c.Rotated()/2:
		return c, fmt.Errorf("short_factor and long_factor must each have %d numbers: use the model's own", c.Rotated()/2)
	}
	c.RopeDivisors, c.ShortDivisors, c.ShortContext = rope.Long, rope.Short, s.OriginalContext
	factor := max(1, cmp.Or(rope.Factor, float64(c.Context)/float64(c.ShortContext)))
	// Rounding to float32 hides the last bits of Log, where CPUs can differ.
	magnitude := float32(math.Sqrt(1 + math.Log(factor)/math.Log(float64(max(c.ShortContext, 2)))))
	c.RopeScaling.Magnitude = cmp.Or(rope.Magnitude, float64(magnitude))
	return c, checkSize("original_max_position_embeddings", c.ShortContext, maxSize)
}
