//go:build !purego

package cpu

import (
	"golang.org/x/sys/cpu"

	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
)

func accelerated() []*isa {
	set := &isa{
		name: "neon",
		max:  maxNEON, sum: sumNEON, sumSquares: sumSquaresNEON, expSum: expSumNEON, sumAtLeast: sumAtLeastNEON, find: findNEON,
		add: addNEON, swiglu: swigluNEON, subtract: subtractNEON, scale: scaleNEON, weigh: weighNEON, blend: blendNEON,
		rotate: rotateNEON, gelu: geluNEON, exactGELU: exactGELUNEON, narrow: narrowNEON,
		widenF16: widenF16NEON, widenBF16: widenBF16NEON, quantize: quantizeNEON, quantizeBounded: quantizeBoundedNEON,
		sweeps: func(*form, int) int { return 2 },
		score:  scoreNEON, mix: mixNEON, segmentRows: 6,
		multiplyStrips: multiplyStripsNEON, roundTo: roundToNEON, butterflies: butterfliesNEON,
		gate: gateNEON, convolve: convolveNEON, advance: advanceNEON,
	}
	for form, multiply := range [formCount]func(*tile){
		F32: multiplyF32NEON, F16: multiplyF16NEON, BF16: multiplyBF16NEON,
		Q8: multiplyQ8NEON, Q4: multiplyQ4NEON, Q5: multiplyQ5NEON, Q5M: multiplyQ5MNEON,
		Q4K: multiplyQ4KNEON, Q5K: multiplyQ5KNEON, Q6K: multiplyQ6KNEON,
		IQ4: multiplyIQ4NEON, IQ4XS: multiplyIQ4XSNEON, E4M3: multiplyE4M3NEON, FP8: multiplyFP8NEON,
	} {
		if cpu.ARM64.HasASIMDDP || !forms[form].integer() {
			set.products[form] = products{multiply: multiply, tileTokens: 6}
		}
	}
	if cpu.ARM64.HasASIMDDP {
		set.withCompact(expandersNEON, compactTable{}, wideNEON)
	}
	return []*isa{set.completed()}
}

var (
	expandersNEON = compactTable{
		Q2K: expandQ2KNEON, Q3K: expandQ3KNEON, MXFP4: expandMXFP4NEON, Int4G32: expandInt4NEON, Int4G128: expandInt4NEON,
		IQ3S: expandIQ3SNEON, IQ3XXS: expandIQ3XXSNEON, IQ2XXS: expandIQ2XXSNEON, IQ2XS: expandIQ2XSNEON,
		IQ2S: expandIQ2SNEON, IQ1S: expandIQ1SNEON, IQ1M: expandIQ1MNEON,
	}
	wideNEON = [compact.WideCount]func(*expansion){
		compact.Small: multiplyWideLargeNEON, compact.Large: multiplyWideLargeNEON,
		compact.Halved: multiplyWideHalvedNEON, compact.Minimums: multiplyWideMinimumsNEON,
	}
)

func findNEON(x []float32, floor float32) int {
	turn := findTurnNEON(x, floor)
	return turn + findGo(x[turn:], floor)
}
