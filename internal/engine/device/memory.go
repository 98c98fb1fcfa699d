package device

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// Memory is what one model holds on a device.
type Memory interface {
	// Matrix makes a matrix of zeros for a run of a tensor's columns, which starts at a whole block.
	Matrix(dtype arch.DType, rows int, cols layout.Span) Matrix
	// Gathered makes a matrix of a quantized type for several runs of a tensor's columns, side by side. Each has the same
	// size, in whole blocks, and starts at a multiple of it. SetStored then takes the tensor's whole rows.
	Gathered(dtype arch.DType, rows int, cols []layout.Span) Matrix
	// Weights puts up to MaxViews views of matrices side by side. It copies no weights.
	Weights(views ...View) Weights
	// Cache makes pages of keys and values.
	Cache(format arch.KVFormat, pages, layers, heads, headDim int) Cache
	// States makes slots for the recurrent state of so many layers.
	States(slots, layers int, shape arch.StateShape) States
	// Buffer makes an empty buffer. Buffers are not counted in the bytes that were allocated.
	Buffer() Buffer
	// Close frees everything that was made from this memory. None of it may be used afterwards.
	Close()
}

// Matrix is weights in the device's own packing. Different rows may be set at once.
type Matrix interface {
	// SetRow rounds a row, with its padding, to the matrix's type: a float type, Q8_0, Q4_0 or FP8.
	SetRow(row int, values []float32)
	// SetStored sets a row, without loss, from the stored blocks of a quantized type that cover the matrix's columns.
	SetStored(row int, blocks []byte)
	// Finish must follow the last row, before the matrix is used. It counts as a call of the device.
	Finish() error
}

// MaxViews is enough for the four tensors in which a file keeps a recurrent layer's projections, each of its own type.
const MaxViews = 4

// View is the part of a matrix that a product uses.
type View struct {
	Matrix Matrix
	// Rows lists runs of rows. Each starts at a whole block, and is padded to whole blocks in the product.
	Rows []layout.Span
	// Slices cuts the columns. If it is nil, every output is one sum over a whole row.
	Slices *Slices
}

// Slices narrows a view to the columns of consecutive subtrees of a sum that can cross ranks.
// A product then gives all of the view's rows once for each subtree.
type Slices struct {
	Subtrees []layout.Span
	// Edge gives the column at which a slice starts.
	Edge func(slice int) int
}

// Weights is what a product multiplies by.
type Weights interface {
	// Width is the number of outputs for each token.
	Width() int
}

// Input is activations in the encoding that products read, which for integer weights is quantized.
type Input interface {
	// Rows is the number of tokens.
	Rows() int
}

// Cache holds pages of keys and values. They enter and leave it in order with the operations, and in the stored
// format, which is the same for all devices.
type Cache interface {
	// Export appends a page to dst, layer after layer.
	Export(dst []byte, page int32) ([]byte, error)
	// Import sets each layer of a page to that layer's run of the data.
	Import(page int32, data []byte, layers []layout.Span) error
}

// Buffer is memory for float32 values.
type Buffer interface {
	// Reserve makes room for so many values, which are then arbitrary. It takes effect in order with the operations,
	// so those before it still see the old values. A buffer never shrinks.
	Reserve(values int)
}
