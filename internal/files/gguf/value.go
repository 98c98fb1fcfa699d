package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

// kind is the type of a value, or of an array's items.
type kind uint32

const (
	kindUint8 kind = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
	kindUint64
	kindInt64
	kindFloat64
)

// size is zero where it is not fixed, or not known.
func (k kind) size() uint64 {
	switch k {
	case kindUint8, kindInt8, kindBool:
		return 1
	case kindUint16, kindInt16:
		return 2
	case kindUint32, kindInt32, kindFloat32:
		return 4
	case kindUint64, kindInt64, kindFloat64:
		return 8
	}
	return 0
}

func (k kind) isWhole() bool { return k <= kindInt32 || k == kindUint64 || k == kindInt64 }

func (k kind) isNumber() bool { return k.isWhole() || k == kindFloat32 || k == kindFloat64 }

func (k kind) whole(bits uint64) int64 {
	if k == kindInt8 || k == kindInt16 || k == kindInt32 {
		spare := 64 - 8*k.size()
		return int64(bits<<spare) >> spare
	}
	return int64(bits)
}

func (k kind) number(bits uint64) float64 {
	switch k {
	case kindFloat32:
		return float64(math.Float32frombits(uint32(bits)))
	case kindFloat64:
		return math.Float64frombits(bits)
	}
	return float64(k.whole(bits))
}

// value is a number, or the place of a string or of an array's items.
type value struct {
	kind         kind
	isArray      bool
	bits, count  uint64
	offset, size int64
}

// Err is the first error of the methods that give a key's value, which give the fallback or nothing in that case.
// It continues a sentence that starts with the file's name.
func (h *Header) Err() error { return h.err }

func (h *Header) fail(err error) {
	if h.err == nil {
		h.err = err
	}
}

// Has reports whether the file has a key.
func (h *Header) Has(key string) bool {
	_, ok := h.values[key]
	return ok
}

// IsArray reports whether the key has a list of values.
func (h *Header) IsArray(key string) bool { return h.values[key].isArray }

func (h *Header) lookup(key, want string, isArray bool, fits func(kind) bool) (value, bool) {
	v, ok := h.values[key]
	if ok && (v.isArray != isArray || !fits(v.kind)) {
		h.fail(fmt.Errorf("has a value for %s that is not %s, which is not supported: use another conversion of the model", key, want))
		return value{}, false
	}
	return v, ok
}

// Int gives a whole number of any width.
func (h *Header) Int(key string, fallback int) int {
	if v, ok := h.lookup(key, "one whole number", false, kind.isWhole); ok {
		return int(v.kind.whole(v.bits))
	}
	return fallback
}

// Float gives a finite number. A float32 becomes the shortest decimal that it stands for, as config.json had it.
func (h *Header) Float(key string, fallback float64) float64 {
	v, ok := h.lookup(key, "one number", false, kind.isNumber)
	number := v.kind.number(v.bits)
	switch {
	case !ok:
		return fallback
	case math.IsNaN(number) || math.IsInf(number, 0):
		h.fail(userfile.Damaged(fmt.Sprintf("its %s is %v", key, number)))
		return fallback
	case v.kind == kindFloat32:
		number, _ = strconv.ParseFloat(strconv.FormatFloat(number, 'g', -1, 32), 64) // it was just formatted
	}
	return number
}

// Bool gives a flag.
func (h *Header) Bool(key string, fallback bool) bool {
	if v, ok := h.lookup(key, "true or false", false, func(k kind) bool { return k == kindBool }); ok {
		return v.bits != 0
	}
	return fallback
}

func isString(k kind) bool { return k == kindString }

// Text reads a string from the file. It is empty where the key is absent.
func (h *Header) Text(key string) string {
	v, _ := h.lookup(key, "a string", false, isString)
	text := h.read(v)
	return text[min(len(text), 8):]
}

// Len is the length of an array, without reading it.
func (h *Header) Len(key string) int {
	v, _ := h.lookup(key, "a list", true, func(kind) bool { return true })
	return int(v.count)
}

// Texts reads an array of strings from the file. They share one allocation.
func (h *Header) Texts(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		v, _ := h.lookup(key, "a list of strings", true, isString)
		for rest := h.read(v); len(rest) >= 8; {
			size := binary.LittleEndian.Uint64([]byte(rest[:8]))
			if rest = rest[8:]; size > uint64(len(rest)) {
				h.fail(userfile.Damaged("it changed while it was read"))
				return
			}
			if !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// Numbers reads an array of numbers from the file.
func (h *Header) Numbers(key string) []float32 {
	v, _ := h.lookup(key, "a list of numbers", true, kind.isNumber)
	items, size := h.read(v), int(v.kind.size())
	numbers := make([]float32, len(items)/size)
	for i := range numbers {
		var whole [8]byte
		copy(whole[:size], items[i*size:])
		numbers[i] = float32(v.kind.number(binary.LittleEndian.Uint64(whole[:])))
	}
	return numbers
}

// Bools reads an array of truth values from the file.
func (h *Header) Bools(key string) (list []bool) {
	v, _ := h.lookup(key, "a list of true and false", true, func(k kind) bool { return k == kindBool })
	for _, item := range []byte(h.read(v)) {
		list = append(list, item != 0)
	}
	return list
}

func (h *Header) read(v value) string {
	if v.size == 0 {
		return ""
	}
	var text strings.Builder
	text.Grow(int(v.size))
	if _, err := io.CopyN(&text, io.NewSectionReader(h.file, v.offset, v.size), v.size); err != nil {
		h.fail(fmt.Errorf("cannot be read: %w", err))
		return ""
	}
	return text.String()
}
