package device

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/layout"
)

// Tensor is consecutive rows in a buffer. Activations have a row for each token, padded with zeros to whole blocks.
// A vector of weights has a row for each value. The zero Tensor has no values, and stands for one that is absent.
type Tensor struct {
	Buffer Buffer
	// Offset counts values from the start of the buffer.
	Offset int
	// With these two in one word, Go keeps a Tensor in registers. It would copy a larger one through memory at every call.
	rows, width int32
}

// NewTensor returns the rows at the start of a buffer that has room for them.
func NewTensor(buffer Buffer, rows, width int) Tensor {
	return Tensor{Buffer: buffer, rows: int32(rows), width: int32(width)}
}

// Rows is the number of rows.
func (t Tensor) Rows() int { return int(t.rows) }

// Width is the number of values in a row.
func (t Tensor) Width() int { return int(t.width) }

// NewVector makes a vector of arbitrary values, in a buffer of its own.
func NewVector(memory Memory, size int) Tensor {
	buffer := memory.Buffer()
	buffer.Reserve(size)
	return NewTensor(buffer, size, 1)
}

// Len is the number of values.
func (t Tensor) Len() int { return t.Rows() * t.Width() }

// Slice returns a run of the rows, in the same memory.
func (t Tensor) Slice(rows layout.Span) Tensor {
	if rows.From < 0 || rows.From > rows.To || rows.To > t.Rows() {
		panic(fmt.Sprintf("device: rows %d to %d are outside a tensor of %d", rows.From, rows.To, t.Rows()))
	}
	t.Offset += rows.From * t.Width()
	t.rows = int32(rows.Len())
	return t
}

// Reshape returns the same values in rows of another width, which must divide their number.
func (t Tensor) Reshape(width int) Tensor {
	t.rows, t.width = int32(t.Len()/width), int32(width)
	return t
}

// Scratch hands out temporary tensors. After each Reset it goes through the same buffers in the same order, so
// a computation allocates only when it is larger than all before it.
type Scratch struct {
	memory  Memory
	buffers []Buffer
	used    int
}

// NewScratch makes a scratch that takes its buffers from the memory.
func NewScratch(memory Memory) *Scratch { return &Scratch{memory: memory} }

// Tensor returns a tensor of arbitrary values, which is valid until the next Reset.
func (s *Scratch) Tensor(rows, width int) Tensor {
	if s.used == len(s.buffers) {
		s.buffers = append(s.buffers, s.memory.Buffer())
	}
	buffer := s.buffers[s.used]
	s.used++
	buffer.Reserve(rows * width)
	return NewTensor(buffer, rows, width)
}

// Reset takes back every tensor that was handed out.
func (s *Scratch) Reset() { s.used = 0 }
