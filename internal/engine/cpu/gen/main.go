// Command gen writes package cpu's x86 assembly. Each kernel is described once, for any vector width,
// and does the operations of the Go function of the same name in the same order.
package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"math"
	"os"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// These repeat constants of package cpu, whose tests fail if the two differ.
const (
	lanes      = 16
	block      = form.Block
	planes     = form.Planes
	cacheLine  = 64
	scaleBytes = form.ScaleBytes
	lineBytes  = form.LineBytes
)

// target is an instruction set.
type target struct {
	name      string
	lanes     int
	registers int
}

var (
	avx2   = target{"AVX2", 8, 16}
	avx512 = target{"AVX512", 16, 32}
)

func main() {
	// The kernels' structs come from the portable build, which does not depend on what is written here.
	if err := errors.Join(os.Chdir(".."), os.Setenv("GOFLAGS", "-tags=purego")); err != nil {
		log.Fatal(err)
	}
	Package(".")
	ConstraintExpr("!purego")
	for _, t := range []target{avx2, avx512} {
		t.reductions()
		t.elementwise()
		t.products()
		t.expanders()
		t.wideProducts()
		t.attention()
		t.recurrence()
	}
	quantizers()
	packs()
	int8KV()
	threading()
	Generate()
}

func threading() {
	TEXT("relax", NOSPLIT, "func()")
	Doc("relax tells the core that the thread is spinning.")
	PAUSE()
	RET()

	TEXT("increment", NOSPLIT, "func(counter *uint64)")
	Doc("increment is for a counter with one writer. Unlike sync/atomic, it does not wait for earlier stores.")
	INCQ(at(Load(Param("counter"), GP64()), 0))
	RET()
}

func (t target) bytes() int { return 4 * t.lanes }

func (t target) function(name, signature string) {
	labels = 0 // so that a change to one function leaves the text of the others alone
	TEXT(name+t.name, NOSPLIT, signature)
}

// prefetch fills the cache level that reads memory fastest: L1 on Zen 3 with AVX2, and L2 on Zen 4.
func (t target) prefetch(line Mem) {
	if t == avx512 {
		PREFETCHT1(line)
	} else {
		PREFETCHT0(line)
	}
}

func finish() {
	VZEROUPPER()
	RET()
}

// structFunction starts a function of one pointer to a struct of package cpu. It returns the address
// of a field by name: of a slice's pointer, which its length follows, or of an array's first element.
func (t target) structFunction(name, structName string) func(field string) Mem {
	t.function(name, "func(p *"+structName+")")
	fields := Dereference(Param("p"))
	return func(name string) Mem {
		field := fields.Field(name)
		for _, part := range []gotypes.Component{field, field.Base(), field.Index(0), field.Index(0).Base(), field.Index(0).Index(0), field.Index(0).Index(0).Index(0)} {
			if basic, err := part.Resolve(); err == nil {
				return basic.Addr
			}
		}
		panic(structName + " has no field " + name)
	}
}

// bank hands out vector registers. Tiles use them all, so running out is an error and never a spill.
type bank struct {
	target
	used int
}

func (t target) bank() *bank { return &bank{target: t} }

func (b *bank) next() reg.VecPhysical {
	if b.used == b.registers {
		panic("out of " + b.name + " registers")
	}
	spec := reg.S256
	if b.target == avx512 {
		spec = reg.S512
	}
	b.used++
	return physical(b.used-1, spec)
}

func physical(index int, spec reg.Spec) reg.VecPhysical {
	return reg.Vector.Lookup(reg.Index(index), spec).(reg.VecPhysical)
}

func xmm(v reg.VecPhysical) reg.VecPhysical { return physical(int(v.PhysicalIndex()), reg.S128) }
func ymm(v reg.VecPhysical) reg.VecPhysical { return physical(int(v.PhysicalIndex()), reg.S256) }

type vectors = []reg.VecPhysical

func (b *bank) several(n int) vectors {
	list := make(vectors, n)
	for i := range list {
		list[i] = b.next()
	}
	return list
}

func (b *bank) grid(rows, cols int) []vectors {
	grid := make([]vectors, rows)
	for i := range grid {
		grid[i] = b.several(cols)
	}
	return grid
}

func each(grid []vectors, do func(row, col int, v reg.VecPhysical)) {
	for row := range grid {
		for col, v := range grid[row] {
			do(row, col, v)
		}
	}
}

func zero(_, _ int, v reg.VecPhysical) { VXORPS(v, v, v) }

var constants = map[uint32]Mem{}

// bits is a vector in memory with the same 32 bits in every lane.
func bits(value uint32) Mem {
	if _, ok := constants[value]; !ok {
		constants[value] = GLOBL(fmt.Sprintf("x%08x", value), RODATA|NOPTR)
		for i := range lanes / 2 {
			DATA(8*i, U64(uint64(value)<<32|uint64(value)))
		}
	}
	return constants[value]
}

var patterns = map[string]Mem{}

// pattern is a vector in memory that repeats 16 bytes.
func pattern(name string, bytes [16]byte) Mem {
	if _, ok := patterns[name]; !ok {
		patterns[name] = GLOBL(name, RODATA|NOPTR)
		for i := range lanes / 2 {
			DATA(8*i, U64(binary.LittleEndian.Uint64(bytes[i%2*8:])))
		}
	}
	return patterns[name]
}

func float(value float32) Mem { return bits(math.Float32bits(value)) }

// hold loads a constant into a register of its own.
func (b *bank) hold(constant Mem) reg.VecPhysical {
	v := b.next()
	VMOVUPS(constant, v)
	return v
}

func (b *bank) scalar(param string) reg.VecPhysical {
	v := b.next()
	VMOVSS(argument(Param(param)), xmm(v))
	VBROADCASTSS(xmm(v), v)
	return v
}

// argument is for VMOVSS. Load and Store use MOVSS, which among vector instructions stalls Zen 3 for over 100 cycles.
func argument(scalar gotypes.Component) Mem {
	basic, err := scalar.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func load(from Op) reg.GPVirtual {
	r := GP64()
	MOVQ(from, r)
	return r
}

func address(of Mem) reg.GPVirtual {
	r := GP64()
	LEAQ(of, r)
	return r
}

func base(param string) reg.Register   { return Load(Param(param).Base(), GP64()) }
func length(param string) reg.Register { return Load(Param(param).Len(), GP64()) }

func at(pointer reg.Register, offset int) Mem { return Mem{Base: pointer, Disp: offset} }

var labels int

func label(name string) LabelRef {
	labels++
	return LabelRef(fmt.Sprintf("%s%d", name, labels))
}

func place(l LabelRef) { Label(string(l)) }

// repeat runs body, then takes step from count, while count is positive. It starts without a test.
func repeat(count reg.Register, step int, body func()) {
	loop := label("loop")
	place(loop)
	body()
	SUBQ(U32(step), count)
	JG(loop)
}

// while is repeat for a count that may be zero.
func while(count reg.Register, step int, body func()) {
	done := label("done")
	TESTQ(count, count)
	JZ(done)
	repeat(count, step, body)
	place(done)
}

// specialize writes body once for each count from most down to 1, and runs the one that count names.
func specialize(count Mem, most int, body func(n int)) {
	for n := most; n > 0; n-- {
		next := label("fewer")
		if n > 1 {
			CMPQ(count, U32(n))
			JNE(next)
		}
		body(n)
		finish()
		if n > 1 {
			place(next)
		}
	}
}
