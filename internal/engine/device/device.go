// Package device declares what a model needs from the hardware that it runs on: opaque memory and coarse operations.
//
// A device may run each operation at once, as the CPU does, or record it to run later. Either way operations take
// effect in the order of the calls, and give the bits that docs/arithmetic.md specifies. Only the calls that return an
// error wait for the device, and they report any failure of the operations before them.
//
// A device serves one call at a time. It does not keep a slice that is passed to an operation. The descriptions that
// are passed by pointer, such as a Norm or an MLP, are made at load and never change, so it may keep those.
package device

import "errors"

// ErrNoMemory is what Allocate wraps if the device lacks the memory.
var ErrNoMemory = errors.New("not enough memory")

// Device is one piece of hardware. All tensors, weights and caches in a call must come from its own Allocate.
type Device interface {
	// Allocate reserves memory for matrices and pages, of the sizes that package arch gives for them.
	Allocate(bytes int64) (Memory, error)

	// Read waits for the operations so far and returns a tensor's values, which the caller must not change.
	// They are valid until an operation or a Write changes the tensor, or its buffer is reserved again.
	Read(t Tensor) ([]float32, error)
	// Write returns host memory whose values become the tensor's. The caller must fill all of it before it calls
	// anything but Write again.
	Write(t Tensor) []float32

	RowOperations
	ElementOperations
	ProductOperations
	AttentionOperations
	RecurrenceOperations
	SpeculatorOperations
}

// RowOperations work on each row of a tensor alone. A destination never overlaps a source.
type RowOperations interface {
	// Embed sets row i of dst to row ids[i] of the table.
	Embed(dst Tensor, table Matrix, ids []int32)
	// AddEmbedding adds row ids[i] of the table to row i of x.
	AddEmbedding(x Tensor, table Matrix, ids []int32)
	// Copy sets dst to src.
	Copy(dst, src Tensor)
	// Gather sets row i of dst to row rows[i] of src.
	Gather(dst, src Tensor, rows []int32)
	// Normalize sets dst to the norm of x.
	Normalize(dst, x Tensor, norm *Norm)
	// AddSum adds up the terms in parts by the tree, adds the bias if there is one, and adds the result to x.
	// A row of a part holds its terms side by side, each as wide as x. It leaves arbitrary values in the parts.
	AddSum(x Tensor, parts []Tensor, tree *Tree, bias Tensor)
}

// ElementOperations work on each value of a tensor alone, in place.
type ElementOperations interface {
	// Clear sets x to zeros.
	Clear(x Tensor)
	// Add adds y to x.
	Add(x, y Tensor)
	// Scale multiplies x by a factor.
	Scale(x Tensor, factor float32)
	// Cap sets x to limit·tanh(x/limit).
	Cap(x Tensor, limit float32)
	// GeGLU sets x to GELU(x)·y.
	GeGLU(x, y Tensor)
}

// ProductOperations multiply activations by weights.
type ProductOperations interface {
	// Prepare encodes the norm of x, or x itself if norm is nil, for products with weights of the same types and
	// columns as w. The result is valid until the next Prepare, Concatenate or MixExperts.
	Prepare(x Tensor, norm *Norm, w Weights) Input
	// Concatenate is Prepare, without a norm, of the tensor that has the parts side by side.
	Concatenate(parts []Tensor, w Weights) Input
	// Multiply sets dst, which is as wide as w, to the product of w and each row of the input.
	Multiply(dst Tensor, w Weights, in Input)
	// Activate multiplies an input by mlp.Up, applies the activation function, and encodes the result for mlp.Down.
	// The result is valid until the next Activate or MixExperts.
	Activate(in Input, mlp *MLP) Input
	// MixExperts routes each row of the norm of x, and applies those of its experts that e holds. A row of dst gets
	// their weighted sum for each of e.Subtrees, side by side.
	MixExperts(dst, x Tensor, norm *Norm, e *Experts)
}

// AttentionOperations are the steps of attention between its two projections.
type AttentionOperations interface {
	// Angles sets row i of dst to the cosines, and then the sines, by which RoPE turns a head at positions[i].
	Angles(dst Tensor, rope *Rope, positions []int32)
	// RotateAndCache finishes projected heads in place: it adds the bias, normalizes and rotates queries and keys,
	// and stores keys and values in the cache. Row i belongs to slots[i]. Without RoPE, angles is the zero Tensor.
	RotateAndCache(x Tensor, heads *Heads, angles Tensor, slots []Slot)
	// Attend computes causal attention over keys and values that are already cached. Each row of queries starts with
	// its query heads, and their gates if it has any.
	Attend(dst, queries Tensor, a *Attention, runs []Run)
	// AttendToAll computes an encoder's attention, in which a token sees all of its input. It uses no cache: a row of
	// heads has its queries, keys and values, and a run's input is the Length rows from its QueryRow on.
	AttendToAll(dst, heads Tensor, a *FullAttention, runs []Run)
}

// RecurrenceOperations are the steps of a Gated DeltaNet between its two projections.
type RecurrenceOperations interface {
	// Recur takes each run's state through the run's tokens, and sets their rows of dst to the gated outputs of the
	// value heads. It leaves arbitrary values in x, whose rows Recurrence describes.
	Recur(dst, x Tensor, r *Recurrence, runs []StateRun)
}

// SpeculatorOperations are what Arctic's speculators need besides products. A draft never changes an answer, so
// these need not give the same bits on every device.
type SpeculatorOperations interface {
	// AddScaled adds scale·x to dst.
	AddScaled(dst, x Tensor, scale float32)
	// NormalizeAndGELU sets x to the exact GELU of its norm, and its padding to zero.
	NormalizeAndGELU(x Tensor, norm *SpeculatorNorm)
	// AdvanceLSTM updates the cell and sets the state, from the gates' projections and the embedded tokens.
	// It leaves arbitrary values in the gates.
	AdvanceLSTM(state, cell Tensor, gates Gates, embedded Tensor, lstm *LSTM)
	// ArgMax sets best[i] to the index of the largest of the first count values in row i of x. A tie goes to the
	// lower index, and a row of NaNs gives -1.
	ArgMax(best []int32, x Tensor, count int) error
}
