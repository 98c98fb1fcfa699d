package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

func owned(s arch.Spec, rank int) layout.Share { return s.Layout.Owned(s.Config.Shape(), rank) }

// shift moves a run so that it counts from origin.
func shift(run layout.Span, origin int) layout.Span {
	return layout.Span{From: run.From - origin, To: run.To - origin}
}

func storedForm(dtype arch.DType) cpu.Form {
	if dtype == arch.FP8 {
		return cpu.FP8
	}
	form, _ := cpu.StoredForm(string(dtype))
	return form
}

func (b *builder) form(t arch.Tensor) cpu.Form { return storedForm(b.HeldType(t)) }
