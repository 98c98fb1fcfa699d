//go:build !purego

package cpu

import (
	"golang.org/x/sys/cpu"

	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
)

func accelerated() []*isa {
	// Every CPU with AVX2 and FMA also has F16C, which package cpu does not report.
	x86 := &cpu.X86
	if !x86.HasAVX2 || !x86.HasFMA {
		return nil
	}
	narrow := avx2().withCompact(expandersAVX2, compactTable{}, wideAVX2)
	if !x86.HasAVX512F || !x86.HasAVX512DQ || !x86.HasAVX512BW || !x86.HasAVX512VL || !x86.HasAVX512VNNI {
		return []*isa{narrow}
	}
	// Of the CPUs with VNNI, only Cascade Lake and Cooper Lake cannot permute bytes.
	if !x86.HasAVX512VBMI {
		return []*isa{narrow, avx512().withCompact(expandersAVX2, compactTable{}, wideAVX512)}
	}
	return []*isa{narrow, avx512().withCompact(expandersAVX512, directAVX512, wideAVX512)}
}

var (
	expandersAVX2 = compactTable{
		Q2K: expandQ2KAVX2, Q3K: expandQ3KAVX2, MXFP4: expandMXFP4AVX2, Int4G32: expandInt4AVX2, Int4G128: expandInt4AVX2,
		IQ3S: expandIQ3SAVX2, IQ3XXS: expandIQ3XXSAVX2, IQ2XXS: expandIQ2XXSAVX2, IQ2XS: expandIQ2XSAVX2,
		IQ2S: expandIQ2SAVX2, IQ1S: expandIQ1SAVX2, IQ1M: expandIQ1MAVX2,
	}
	expandersAVX512 = compactTable{
		Q2K: expandQ2KAVX512, Q3K: expandQ3KAVX512, MXFP4: expandMXFP4AVX512, Int4G32: expandInt4AVX512, Int4G128: expandInt4AVX512,
		IQ3S: expandIQ3SAVX512, IQ3XXS: expandIQ3XXSAVX512, IQ2XXS: expandIQ2XXSAVX512, IQ2XS: expandIQ2XSAVX512,
		IQ2S: expandIQ2SAVX512, IQ1S: expandIQ1SAVX512, IQ1M: expandIQ1MAVX512,
	}
	directAVX512 = compactTable{
		Q2K: directQ2KAVX512, Q3K: directQ3KAVX512, MXFP4: directMXFP4AVX512, Int4G32: directInt4AVX512, Int4G128: directInt4AVX512,
		IQ3S: directIQ3SAVX512, IQ3XXS: directIQ3XXSAVX512, IQ2XXS: directIQ2XXSAVX512, IQ2XS: directIQ2XSAVX512,
		IQ2S: directIQ2SAVX512, IQ1S: directIQ1SAVX512, IQ1M: directIQ1MAVX512,
	}
	wideAVX2 = [compact.WideCount]func(*expansion){
		compact.Small: multiplyWideSmallAVX2, compact.Large: multiplyWideLargeAVX2,
		compact.Halved: multiplyWideHalvedAVX2, compact.Minimums: multiplyWideMinimumsAVX2,
	}
	wideAVX512 = [compact.WideCount]func(*expansion){
		compact.Small: multiplyWideLargeAVX512, compact.Large: multiplyWideLargeAVX512,
		compact.Halved: multiplyWideHalvedAVX512, compact.Minimums: multiplyWideMinimumsAVX512,
	}
)

func avx2() *isa {
	// The generator describes these records.
	const common = recordBytes - 8
	masked, signs := encoding{common + Block, quantizeMaskedAVX2}, encoding{common + Block + groups, quantizeSignsAVX2}
	return &isa{
		name: "avx2",
		max:  maxAVX2, sum: sumAVX2, sumSquares: sumSquaresAVX2, expSum: expSumAVX2, sumAtLeast: sumAtLeastAVX2, find: findAVX2,
		add: addAVX2, swiglu: swigluAVX2, subtract: subtractAVX2, scale: scaleAVX2, weigh: weighAVX2, blend: blendAVX2,
		rotate: rotateAVX2, gelu: geluAVX2, exactGELU: exactGELUAVX2, narrow: narrowAVX2,
		widenF16: widenF16AVX2, widenBF16: widenBF16AVX2, quantize: quantizeAVX2, quantizeBounded: quantizeBoundedAVX2,
		pack: [formCount]packer{
			F16: packF16AVX2, BF16: packBF16AVX2, Q8: packQ8AVX2, Q4: packQ4AVX2, FP8: packFP8AVX2,
		},
		products: [formCount]products{
			F32:   {multiply: multiplyF32AVX2, tileTokens: 6},
			F16:   {multiply: multiplyF16AVX2, tileTokens: 6},
			BF16:  {multiply: multiplyBF16AVX2, tileTokens: 6},
			Q8:    {multiply: multiplyQ8AVX2, tileTokens: 6, pass: passQ8AVX2, passTokens: 13, tileEncoding: &masked, passEncoding: &signs},
			Q4:    {multiply: multiplyQ4AVX2, tileTokens: 6, pass: passQ4AVX2, passTokens: 16},
			Q5:    {multiply: multiplyQ5AVX2, tileTokens: 6, pass: passQ5AVX2, passTokens: 13},
			Q5M:   {multiply: multiplyQ5MAVX2, tileTokens: 6, pass: passQ5MAVX2, passTokens: 13},
			Q4K:   {multiply: multiplyQ4KAVX2, tileTokens: 6, pass: passQ4KAVX2, passTokens: 13},
			Q5K:   {multiply: multiplyQ5KAVX2, tileTokens: 6, pass: passQ5KAVX2, passTokens: 7},
			Q6K:   {multiply: multiplyQ6KAVX2, tileTokens: 6, pass: passQ6KAVX2, passTokens: 7},
			IQ4:   {multiply: multiplyIQ4AVX2, tileTokens: 6, pass: passIQ4AVX2, passTokens: 13},
			IQ4XS: {multiply: multiplyIQ4XSAVX2, tileTokens: 6, pass: passIQ4XSAVX2, passTokens: 13},
			E4M3:  {multiply: multiplyE4M3AVX2, tileTokens: 6},
			FP8:   {multiply: multiplyFP8AVX2, tileTokens: 6},
		},
		sweeps: func(f *form, tokens int) int {
			if f.bits == 0 && tokens > 2 {
				return 2
			}
			return 1
		},
		score: scoreAVX2, mix: mixAVX2, segmentRows: 6,
		multiplyStrips: multiplyStripsAVX2, roundTo: roundToAVX2, butterflies: butterfliesAVX2,
		gate: gateAVX2, convolve: convolveAVX2, advance: advanceAVX2,
	}
}

func avx512() *isa {
	return &isa{
		name: "avx512",
		max:  maxAVX512, sum: sumAVX512, sumSquares: sumSquaresAVX512, expSum: expSumAVX512, sumAtLeast: sumAtLeastAVX512, find: findAVX512,
		add: addAVX512, swiglu: swigluAVX512, subtract: subtractAVX512, scale: scaleAVX512, weigh: weighAVX512, blend: blendAVX512,
		rotate: rotateAVX512, gelu: geluAVX512, exactGELU: exactGELUAVX512, narrow: narrowAVX512,
		widenF16: widenF16AVX512, widenBF16: widenBF16AVX512, quantize: quantizeAVX512, quantizeBounded: quantizeBoundedAVX512,
		pack: avx2().pack,
		products: [formCount]products{
			F32:   {multiply: multiplyF32AVX512, tileTokens: 12},
			F16:   {multiply: multiplyF16AVX512, tileTokens: 12},
			BF16:  {multiply: multiplyBF16AVX512, tileTokens: 12},
			Q8:    {multiply: multiplyQ8AVX512, tileTokens: 6},
			Q4:    {multiply: multiplyQ4AVX512, tileTokens: 6},
			Q5:    {multiply: multiplyQ5AVX512, tileTokens: 6},
			Q5M:   {multiply: multiplyQ5MAVX512, tileTokens: 6},
			Q4K:   {multiply: multiplyQ4KAVX512, tileTokens: 6},
			Q5K:   {multiply: multiplyQ5KAVX512, tileTokens: 6},
			Q6K:   {multiply: multiplyQ6KAVX512, tileTokens: 6},
			IQ4:   {multiply: multiplyIQ4AVX512, tileTokens: 6},
			IQ4XS: {multiply: multiplyIQ4XSAVX512, tileTokens: 6},
			E4M3:  {multiply: multiplyE4M3AVX512, tileTokens: 12},
			FP8:   {multiply: multiplyFP8AVX512, tileTokens: 12},
		},
		sweeps: oneSweep, inOrder: true,
		score: scoreAVX512, mix: mixAVX512, segmentRows: 12,
		multiplyStrips: multiplyStripsAVX512, roundTo: roundToAVX2, butterflies: butterfliesAVX2,
		gate: gateAVX512, convolve: convolveAVX512, advance: advanceAVX512,
	}
}
