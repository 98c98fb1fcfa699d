package checkpoint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
)

// unfuseExperts names each expert's matrices where a layer's are stored as transformers holds them in memory:
// one tensor with every expert's gate and up, and one with every down.
func (a architecture) unfuseExperts(c arch.Config, all *tensorSet) error {
	if c.Experts == 0 || c.ExpertBias {
		return nil
	}
	experts, _, _ := strings.Cut(a.names[arch.ExpertDown], "%e")
	for layer := range c.Layers {
		for name, roles := range map[string][]arch.Role{"gate_up_proj": {arch.ExpertGate, arch.ExpertUp}, "down_proj": {arch.ExpertDown}} {
			if !c.HasExperts(layer) {
				continue
			}
			s, ok := all.take(fmt.Sprintf(experts, layer) + name)
			if !ok {
				continue
			}
			whole := c.Whole(arch.Tensor{Role: roles[0], Layer: layer})
			rows, cols := whole.Rows.Len(), whole.Cols.Len()
			if want := []int64{int64(c.Experts), int64(len(roles) * rows), int64(cols)}; !s.isFloat() || !slices.Equal(s.Shape, want) {
				return fmt.Errorf("%s: %s is %.20q of the shape %v, but %s calls for F32, F16 or BF16 of %v: "+
					"save the model with transformers' save_pretrained", s.file.Name(), s.name, s.DType, s.Shape[:min(len(s.Shape), 8)], ConfigFile, want)
			}
			size := int64(rows) * int64(cols) * int64(s.DType.BlockBytes())
			s.Shape, s.Offsets[1] = []int64{int64(rows), int64(cols)}, s.Offsets[0]
			for i := range c.Experts * len(roles) {
				s.Offsets = [2]int64{s.Offsets[1], s.Offsets[1] + size}
				all.stored[a.name(c, arch.Tensor{Role: roles[i%len(roles)], Layer: layer, Expert: i / len(roles)})] = s
			}
		}
	}
	return nil
}
