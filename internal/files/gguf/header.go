// Package gguf reads llama.cpp's container: its keys, its table of tensors, and the names of its files.
// It knows nothing of what they mean to a model.
package gguf

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

// Header is all that comes before a file's tensor data. It is for one goroutine.
type Header struct {
	Tensors []Tensor
	Data    int64 // where the tensor data starts

	file   io.ReaderAt
	values map[string]value
	err    error
}

// Tensor is one entry of the table.
type Tensor struct {
	Name   string
	Type   Type
	Shape  []int64 // in PyTorch's order, which is the reverse of the file's
	Offset int64   // from the start of the file
}

// The limits are far above any real file's, and bound the time and memory that a false count can cost.
const (
	maxHeaderBytes = 128 << 20
	maxEntries     = 1 << 16
	maxNameBytes   = 256
	maxRank        = 4
	maxElements    = 1 << 48
	maxAlignment   = 1 << 20
)

const (
	magic            = "GGUF"
	defaultAlignment = 32
)

// Parse reads a header, and notes where its strings and arrays lie without keeping them.
// The tensor data need not be there. An error continues a sentence that starts with the file's name.
func Parse(file io.ReaderAt, size int64) (*Header, error) {
	s := &scanner{in: bufio.NewReaderSize(io.NewSectionReader(file, 0, size), 64<<10), size: size}
	if err := s.preamble(); err != nil {
		return nil, err
	}
	h := &Header{file: file, values: map[string]value{}}
	tensors, keys := s.count("tensors", maxEntries), s.count("keys", maxEntries)
	for ; keys > 0 && s.err == nil; keys-- {
		key := s.name()
		if _, twice := h.values[key]; twice {
			s.fail("it has the key %q twice", key)
		}
		h.values[key] = s.value(key)
	}
	for ; tensors > 0 && s.err == nil; tensors-- {
		h.Tensors = append(h.Tensors, s.tensor())
	}
	alignment := int64(h.Int("general.alignment", defaultAlignment))
	if h.err != nil || alignment > maxAlignment || bits.OnesCount64(uint64(alignment)) != 1 {
		s.fail("its general.alignment is not a power of two")
	}
	if s.err != nil {
		return nil, s.err
	}
	h.Data = (s.offset + alignment - 1) / alignment * alignment
	for i := range h.Tensors {
		if h.Tensors[i].Offset%alignment != 0 {
			return nil, userfile.Damaged(fmt.Sprintf("the tensor %q is not aligned", h.Tensors[i].Name))
		}
		h.Tensors[i].Offset += h.Data
	}
	return h, nil
}

// scanner reads a header from start to end. After an error it gives only zeros.
type scanner struct {
	in           *bufio.Reader
	offset, size int64
	err          error
}

func (s *scanner) fail(format string, args ...any) {
	if s.err == nil {
		s.err = userfile.Damaged(fmt.Sprintf(format, args...))
	}
}

func (s *scanner) preamble() error {
	start, err := s.in.Peek(int(min(s.size, userfile.StartBytes)))
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	if problem := userfile.Impostor(start); problem != "" {
		return errors.New(problem)
	}
	switch found := string(start[:min(len(start), len(magic))]); found {
	case magic[:len(found)]:
	case "lmgg", "fmgg", "tjgg":
		return errors.New("is in the GGML format that came before GGUF: download the model's GGUF file")
	default:
		return errors.New("is not a GGUF file: give a .gguf file, or the folder that holds a model's config.json and safetensors files")
	}
	s.skip(uint64(len(magic)))
	switch version := uint32(s.number(4)); {
	case s.err != nil, version == 2, version == 3: // the two differ only in that 3 may be big-endian
		return s.err
	case bits.ReverseBytes32(version) == 3:
		return errors.New("is a big-endian GGUF file: download the little-endian one")
	default:
		return fmt.Errorf("has GGUF version %d, not 2 or 3: download a current conversion of the model", version)
	}
}

// has reports whether the header can go on for n more bytes.
func (s *scanner) has(n uint64) bool {
	switch {
	case s.err != nil:
	case n > uint64(maxHeaderBytes-s.offset):
		s.fail("a size before byte %d would make its header larger than %d MiB", s.offset, maxHeaderBytes>>20)
	case n > uint64(s.size-s.offset):
		s.err = userfile.Truncated(s.size, s.offset+int64(n))
	}
	return s.err == nil
}

func (s *scanner) skip(n uint64) {
	if !s.has(n) {
		return
	}
	s.offset += int64(n)
	if _, err := s.in.Discard(int(n)); err != nil {
		s.err = fmt.Errorf("cannot be read: %w", err)
	}
}

// take gives the next bytes, which last until the next call.
func (s *scanner) take(n uint64) []byte {
	if !s.has(n) {
		return nil
	}
	next, _ := s.in.Peek(int(n)) // skip meets the same error
	s.skip(n)
	return next
}

func (s *scanner) number(size uint64) uint64 {
	var whole [8]byte
	copy(whole[:], s.take(size))
	return binary.LittleEndian.Uint64(whole[:])
}

func (s *scanner) count(what string, limit uint64) uint64 {
	n := s.number(8)
	if n > limit {
		s.fail("it claims %d %s", n, what)
		return 0
	}
	return n
}

func (s *scanner) name() string {
	name := s.take(s.count("bytes for a name", maxNameBytes))
	if bytes.ContainsFunc(name, func(r rune) bool { return r < ' ' }) {
		s.fail("it has the name %q", name)
	}
	return string(name)
}

func (s *scanner) value(key string) value {
	v := value{kind: kind(s.number(4)), count: 1}
	if v.kind == kindArray {
		v.isArray, v.kind = true, kind(s.number(4))
		v.count = s.count("items in "+key, maxHeaderBytes)
	}
	v.offset = s.offset
	switch {
	case v.kind == kindString:
		for i := uint64(0); i < v.count && s.err == nil; i++ {
			s.skip(s.number(8))
		}
	case v.kind.size() == 0:
		s.fail("%s has the unknown type %d", key, v.kind)
	case v.isArray:
		s.skip(v.count * v.kind.size())
	default:
		v.bits = s.number(v.kind.size())
	}
	v.size = s.offset - v.offset
	return v
}

func (s *scanner) tensor() Tensor {
	t := Tensor{Name: s.name()}
	rank := s.number(4)
	if rank > maxRank {
		s.fail("it claims %d dimensions for %q", rank, t.Name)
		return t
	}
	t.Shape = make([]int64, rank)
	for room := uint64(maxElements); rank > 0; rank-- {
		n := s.count("elements along a side of "+t.Name, room)
		t.Shape[rank-1], room = int64(n), room/max(n, 1)
	}
	t.Type = Type(s.number(4))
	t.Offset = int64(s.count("bytes before "+t.Name, 1<<60))
	return t
}
