package jinja

import "context"

// These are the limits of one render. Work and memory grow with the input, because published templates scan the
// whole conversation for each message and copy each message several times.
const (
	baseSteps         = 10_000_000
	stepsPerInputByte = 1000
	maxSteps          = 500_000_000

	baseMemory         = 4 << 20
	memoryPerInputByte = 24

	// maxDepth counts the statements, expressions and values that are entered and not yet left.
	maxDepth = 4096
)

// A step is about what one node of a template takes to evaluate. These give other work in steps.
const (
	bytesCopiedPerStep  = 64
	bytesScannedPerStep = 8
	stepsPerCheck       = 4096 // The context is read this often.
)

// MemoryLimit returns the most memory that a Budget for so many bytes of input lets a render hold.
func MemoryLimit(inputBytes int) int { return baseMemory + memoryPerInputByte*inputBytes }

// Budget bounds the work, memory and depth of one render, with the decoding of its input. It counts and does not
// time, so an input passes or fails alike on every machine. It is not safe for concurrent use.
//
// Memory is charged before it is allocated and is never refunded. Instead, when the charges pass the limit, what is
// still in use is counted afresh. So a template may make garbage without end, and pays for that in steps.
type Budget struct {
	ctx context.Context

	steps, stepLimit, nextCheck int
	depth                       int

	memory, memoryLimit int   // memory is what was in use at the last count, plus all charges since.
	held                []any // held has the operands, scopes and outputs from which all values in use are reached.
	building            int   // building is what the unfinished operations have charged, which held cannot reach yet.
}

// NewBudget returns the budget for an input of so many bytes of JSON. It ends when ctx does.
func NewBudget(ctx context.Context, inputBytes int) *Budget {
	return &Budget{
		ctx:         ctx,
		stepLimit:   min(baseSteps+stepsPerInputByte*inputBytes, maxSteps),
		memoryLimit: MemoryLimit(inputBytes),
	}
}

func (b *Budget) spend(steps int) {
	b.steps += steps
	if b.steps >= b.nextCheck {
		b.check()
	}
}

func (b *Budget) check() {
	if b.steps > b.stepLimit {
		panic(fail("it takes over %d steps, the limit of work for an input of this size", b.stepLimit))
	}
	if b.ctx.Err() != nil {
		panic(failure{context.Cause(b.ctx)})
	}
	b.nextCheck = b.steps + stepsPerCheck
}

// scan pays for searching or decoding a text.
func (b *Budget) scan(text string) { b.spend(1 + len(text)/bytesScannedPerStep) }

// touch pays for comparing, hashing or copying a text.
func (b *Budget) touch(text string) { b.spend(1 + len(text)/bytesCopiedPerStep) }

// reserve pays for memory that is about to be allocated and filled.
func (b *Budget) reserve(bytes int) {
	if b.memory+b.depth*frameBytes+bytes > b.memoryLimit {
		b.recount(bytes)
	}
	b.memory += bytes
	b.building += bytes
	b.spend(1 + bytes/bytesCopiedPerStep)
}

// recount fails unless there is room for some more bytes beside what is in use.
func (b *Budget) recount(more int) {
	bytes, values := measure(b.held)
	b.memory = bytes + b.building
	if b.memory+b.depth*frameBytes+more > b.memoryLimit {
		panic(fail("it needs over %d MiB, the limit of memory for an input of this size", b.memoryLimit>>20))
	}
	b.spend(values)
}

func (b *Budget) hold(value any) {
	b.memory += itemBytes
	b.held = append(b.held, value)
}

// descend starts a recursive call, which must end with ascend.
func (b *Budget) descend() {
	b.spend(1)
	b.depth++
	if b.depth > maxDepth {
		panic(fail("its macros, expressions or values are nested over %d deep, the limit of depth", maxDepth))
	}
}

func (b *Budget) ascend() { b.depth-- }

// A frame is what a budget held when an expression or a statement began.
type frame struct{ held, building int }

func (b *Budget) enter() frame {
	b.descend()
	return frame{len(b.held), b.building}
}

// leave lets go of all that was held or built since enter.
func (b *Budget) leave(f frame) {
	b.ascend()
	for i := f.held; i < len(b.held); i++ {
		b.held[i] = nil
	}
	b.held = b.held[:f.held]
	b.building = f.building
}
