// Package cpu is the device that computes on this machine's cores, and the kernels that it and the sampler are made of.
//
// The functions whose names end in Go are the specification. The assembly, which the gen module writes,
// gives the same bits for all finite inputs. docs/arithmetic.md states the order of every sum.
package cpu

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

//go:generate go run -C gen . -out kernels_amd64.s -stubs kernels_amd64.go
//go:generate go run -C gen ./neon

// isa is one instruction set's kernels.
type isa struct {
	name string

	max, sum, sumSquares func(x []float32) float32
	sumAtLeast           func(x []float32, floor float32) float32
	find                 func(x []float32, floor float32) int
	expSum               func(dst, x []float32, largest, scale float32) float32
	add, swiglu, gate    func(dst, x []float32)
	subtract, scale      func(dst, x []float32, c float32)
	weigh                func(dst, x, weight []float32, c float32)
	blend                func(dst, x []float32, a, b float32)
	rotate               func(low, high, cos, sin []float32)
	gelu, exactGELU      func(x []float32)
	narrow               func(dst []uint16, x []float32)
	widenF16, widenBF16  func(dst []float32, data []byte)

	pack                      [formCount]packer // nil where the form's own will do
	quantize, quantizeBounded encoder
	products                  [formCount]products
	// sweeps is how often multiply goes through a panel: twice, if it has registers for only half of the rows.
	sweeps func(f *form, tokens int) int
	// inOrder asks for weights in one stream. With prefetches to L2 among the multiplies, Zen 4 reads that a third faster than four.
	inOrder bool

	score, mix     func(*segment)
	multiplyStrips func(*stripProduct)
	segmentRows    int // the most that these three take
	roundTo        func(dst []int16, x []float32, limit float32) float32
	butterflies    func(dst, x []float32)

	convolve func(*convolution)
	advance  func(*strip)
}

// packer rounds those blocks of a row that are in one plane into squares that are stride bytes apart.
type packer func(squares []byte, stride, row int, x []float32)

// products is an instruction set's kernels for one form. It has either multiply, or those for a compact form.
type products struct {
	multiply   func(*tile)
	tileTokens int // the most that multiply takes
	// pass is faster than multiply from passTokens on.
	pass       func(*pass)
	passTokens int
	// The two may want records of their own.
	tileEncoding, passEncoding *encoding

	compact compactKernels
}

func generic() *isa {
	set := &isa{
		name: "generic",
		max:  maxGo, sum: sumGo, sumSquares: sumSquaresGo, expSum: expSumGo, sumAtLeast: sumAtLeastGo, find: findGo,
		add: addGo, swiglu: swigluGo, subtract: subtractGo, scale: scaleGo, weigh: weighGo, blend: blendGo,
		rotate: rotateGo, gelu: geluGo, exactGELU: exactGELUGo, narrow: narrowGo,
		widenF16: widenF16Go, widenBF16: widenBF16Go, quantize: quantizeGo, quantizeBounded: quantizeBoundedGo, sweeps: oneSweep,
		score: scoreGo, mix: mixGo, segmentRows: maxTileTokens,
		multiplyStrips: multiplyStripsGo, roundTo: roundToGo, butterflies: butterfliesGo,
		gate: gateGo, convolve: convolveGo, advance: advanceGo,
	}
	return set.completed()
}

func oneSweep(*form, int) int { return 1 }

// completed gives the Go kernel to each form that has no other.
func (set *isa) completed() *isa {
	for form := range formCount {
		if kernels := &set.products[form]; kernels.multiply == nil && kernels.compact.expand == nil {
			set.products[form] = products{multiply: multiplyGo, tileTokens: maxTileTokens}
		}
	}
	return set
}

var (
	supported         = append([]*isa{generic()}, accelerated()...) // fastest last
	active, errNoSuch = choose(os.Getenv("LOCKSTEP_ISA"))
)

func choose(name string) (*isa, error) {
	fastest := supported[len(supported)-1]
	if name == "" {
		return fastest, nil
	}
	if i := slices.Index(ISAs(), name); i >= 0 {
		return supported[i], nil
	}
	return fastest, fmt.Errorf("LOCKSTEP_ISA is %q, which this CPU and build cannot run: unset it, or use one of %s",
		name, strings.Join(ISAs(), ", "))
}

// ISA names the instruction set in use. It fails if LOCKSTEP_ISA asks for one that cannot run here.
func ISA() (name string, err error) {
	if errNoSuch != nil {
		return "", errNoSuch
	}
	return active.name, nil
}

// ISAs lists the instruction sets that can run here, fastest last.
func ISAs() []string {
	names := make([]string, len(supported))
	for i, set := range supported {
		names[i] = set.name
	}
	return names
}

// UseISA does what LOCKSTEP_ISA does, for comparisons within one process. No kernel may be running.
func UseISA(name string) error {
	set, err := choose(name)
	if err == nil {
		active, errNoSuch = set, nil
	}
	return err
}
