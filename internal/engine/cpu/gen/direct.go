package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/expansion"
	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// direct multiplies the lines of a wide square by a few tokens as they are made, which saves storing them.
// It relies on a program's order: codes, then factors, the scale, and minimums.
type direct struct {
	form.Form
	record reg.Register
	// dots has each token's dot products with the two halves of the block. The first register ends up with the sums.
	dots []vectors
}

func directProducts(f expansion.Format) {
	const mostTokens = 4
	field := avx512.structFunction("direct"+f.Name, "expansion")
	specialize(field("tokens"), mostTokens, func(tokens int) {
		e := avx512.expander(f)
		e.direct = &direct{Form: f.Wide, record: load(field("input")), dots: e.grid(tokens, 2)}
		e.write(field)
		MOVQ(e.direct.record, field("input"))
	})
}

func (d *direct) use(line int, v reg.VecPhysical, sums reg.Register, spare reg.VecPhysical) {
	for token, dots := range d.dots {
		input := func(offset int) Mem { return at(d.record, token*recordBytes+offset) }
		sum := at(sums, token*lineBytes)
		switch {
		case line >= codeLines:
			group := line - codeLines
			half := group / (groups / 2)
			if group%(groups/2) == 0 {
				d.start(input(halfStartsAt+4*half), dots[half])
			}
			VPDPBUSD_BCST(input(4*group), v, dots[half])
		case line == scaleLines:
			VPADDD(dots[1], dots[0], dots[0])
			VCVTDQ2PS(dots[0], dots[0])
			VMULPS_BCST(input(scaleAt), v, spare)
			VFMADD213PS(sum, spare, dots[0])
			VMOVUPS(dots[0], sum)
		case d.HalfMinimums:
			VCVTDQ2PS_BCST(input(halfStartsAt+4*(line-factorLines)), spare)
			VMULPS_BCST(input(scaleAt), spare, spare)
			VFMADD231PS(v, spare, dots[0])
			VMOVUPS(dots[0], sum)
		default:
			VPMULLD(v, dots[line-factorLines], dots[line-factorLines])
		}
	}
}

func (d *direct) start(halfStart Mem, dot reg.VecPhysical) {
	if d.HalfMinimums {
		VXORPS(dot, dot, dot)
	} else {
		VPBROADCASTD(halfStart, dot)
	}
}
