// Package selftest proves that a device gives the CPU's bits. It runs whole kernels on both, because a driver's compiler
// can spoil a chain of operations of which each is right alone.
package selftest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// Inputs says which values the kernels are given.
type Inputs int

const (
	// Ordinary values lead to no float32 subnormal.
	Ordinary Inputs = iota
	// Crafted values also have subnormals, signed zeros, and results that lie halfway between two floats.
	Crafted
)

// Case is one kernel, or a few that belong together.
type Case struct {
	Name string
	run  func(*bench)
}

// Cases lists them all. The first are the likeliest to fail.
func Cases() []Case {
	cases := []Case{
		{"activation functions", activations}, {"norms", norms}, {"attention", func(b *bench) { attention(b, arch.Float16KV) }},
		{"sums over ranks", sums}, {"an encoder's attention", fullAttention},
		{"experts", experts}, {"recurrence", recurrence}, {"single values", elements},
		{"attention over int8", func(b *bench) { attention(b, arch.Int8KV) }},
	}
	for _, dtype := range append(arch.DTypes(), arch.FP8) {
		cases = append(cases, Case{"products of " + string(dtype), func(b *bench) { products(b, dtype) }})
	}
	return cases
}

// Run runs every case on both kinds of inputs, and returns the first failure.
func Run(dev device.Device) error {
	for _, c := range Cases() {
		for _, inputs := range []Inputs{Crafted, Ordinary} {
			if err := c.Run(dev, inputs); err != nil {
				return err
			}
		}
	}
	return nil
}

// Run compares a device with the CPU.
func (c Case) Run(dev device.Device, inputs Inputs) error {
	pool := cpu.NewPool(1)
	defer pool.Close()
	want, err := c.results(cpu.NewDevice(pool), inputs)
	if err != nil {
		return err
	}
	got, err := c.results(dev, inputs)
	if err != nil {
		return err
	}
	for i, result := range want {
		for j, value := range result.values {
			if bits := math.Float32bits(got[i].values[j]); bits != math.Float32bits(value) {
				return fmt.Errorf("%s: value %d of %s is %g (%#08x), and the CPU's is %g (%#08x)",
					c.Name, j, result.name, got[i].values[j], bits, value, math.Float32bits(value))
			}
		}
	}
	return nil
}

func (c Case) results(dev device.Device, inputs Inputs) ([]result, error) {
	memory, err := dev.Allocate(4 << 20)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	b := &bench{Device: dev, memory: memory, random: rand.New(rand.NewPCG(1, 2)), inputs: inputs}
	c.run(b)
	return b.results, b.err
}

// bench is a device with seeded inputs, and what it has computed from them.
type bench struct {
	device.Device
	memory  device.Memory
	random  *rand.Rand
	inputs  Inputs
	results []result
	err     error
}

type result struct {
	name   string
	values []float32
}

func (b *bench) check(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *bench) record(name string, t device.Tensor) {
	values, err := b.Read(t)
	b.check(err)
	b.results = append(b.results, result{name, append([]float32{}, values...)})
}

func (b *bench) empty(rows, width int) device.Tensor {
	buffer := b.memory.Buffer()
	buffer.Reserve(rows * width)
	return device.NewTensor(buffer, rows, width)
}

func (b *bench) normal(scale float64) float32 { return float32(b.random.NormFloat64() * scale) }

// value draws a value for a row. With crafted inputs, the rows take turns at each kind of trouble.
func (b *bench) value(row int, scale float64) float32 {
	if b.inputs == Ordinary {
		return b.normal(scale)
	}
	switch row % 5 {
	case 1:
		return b.normal(1e-39)
	case 2:
		// Halves up to 127 are ties when they are quantized, and their short mantissas make ties of sums.
		return float32(max(-254, min(b.random.IntN(560)-280, 254))) / 2
	case 3:
		return b.normal(math.Ldexp(scale, -b.random.IntN(150)))
	case 4:
		return b.normal(1e-19)
	}
	return b.normal(scale)
}

// tensor has size values in each row, and then zeros up to a whole block.
func (b *bench) tensor(rows, size int, scale float64) device.Tensor {
	t := b.empty(rows, arch.Padded(size))
	values := b.Write(t)
	clear(values)
	for row := range rows {
		for i := range size {
			values[row*t.Width()+i] = b.value(row, scale)
		}
	}
	return t
}

func (b *bench) norm(size int, hasBias bool) *device.Norm {
	n := &device.Norm{Size: size, Epsilon: 1e-6, Weight: b.tensor(1, size, 1)}
	if hasBias {
		n.Bias = b.tensor(1, size, 1)
	}
	return n
}

func (b *bench) matrix(dtype arch.DType, rows int, cols layout.Span) device.Matrix {
	m := b.memory.Matrix(dtype, rows, cols)
	values := make([]float32, arch.Padded(cols.Len()))
	for row := range rows {
		if dtype.Quantized() && dtype != arch.FP8 {
			m.SetStored(row, b.blocks(dtype, cols))
			continue
		}
		for i := range values {
			values[i] = b.value(row, 0.1)
		}
		m.SetRow(row, values)
	}
	b.check(m.Finish())
	return m
}

// blocks makes a stored row of random bytes, of which no two are an infinity or a NaN as a float16.
func (b *bench) blocks(dtype arch.DType, cols layout.Span) []byte {
	data := make([]byte, dtype.RowBytes(cols))
	for i := range data {
		data[i] = byte(b.random.Uint32())
		if data[i]&0x7c == 0x7c {
			data[i] ^= 0x40
		}
	}
	for block := range slices.Chunk(data, dtype.BlockBytes()) {
		switch {
		case dtype == arch.F8_E4M3 || dtype.IsInt4():
			// These blocks start with a float32 scale, which is the same throughout a run of them.
			copy(block, []byte{data[0], data[1], data[2], 0x3b})
		case dtype == arch.IQ1_M:
			block[len(block)-1] &^= 0x40 // This is the top bit of the scale's exponent.
		case dtype == arch.MXFP4 && b.inputs == Crafted && data[1]%4 == 0:
			block[0] %= 4 // The least two exponents make subnormal scales.
		case dtype == arch.MXFP4:
			block[0] = 116 + block[0]%16
		}
	}
	return data
}

// identity is an F32 matrix whose product is its input, repeated up to so many rows. It shows every value of an Input.
func (b *bench) identity(rows, cols int) device.View {
	m := b.memory.Matrix(arch.F32, rows, span(0, cols))
	for row := range rows {
		values := make([]float32, cols)
		values[(row+row/cols)%cols] = 1
		m.SetRow(row, values)
	}
	b.check(m.Finish())
	return whole(m, rows)
}

func whole(m device.Matrix, rows int) device.View {
	return device.View{Matrix: m, Rows: []layout.Span{span(0, rows)}}
}

func span(from, to int) layout.Span { return layout.Span{From: from, To: to} }

func (b *bench) multiply(w device.Weights, in device.Input) device.Tensor {
	product := b.empty(in.Rows(), w.Width())
	b.Multiply(product, w, in)
	return product
}
