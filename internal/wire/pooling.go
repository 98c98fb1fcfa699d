package wire

import (
	"encoding/binary"
	"fmt"
)

// Pool asks for the vector of an input that ends with its chunk.
type Pool struct {
	// Size is how many leading values are kept.
	Size int `json:"size"`
	// Normalize gives what is kept the length 1.
	Normalize bool `json:"normalize,omitempty"`
	// Sigmoid turns a classifier's logits into probabilities.
	Sigmoid bool `json:"sigmoid,omitempty"`
}

// Float32s travel as one little-endian bin.
type Float32s []float32

// MarshalBinary implements encoding.BinaryMarshaler, which msgpack uses.
func (s Float32s) MarshalBinary() ([]byte, error) {
	return binary.Append(make([]byte, 0, 4*len(s)), binary.LittleEndian, []float32(s))
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (s *Float32s) UnmarshalBinary(data []byte) error {
	if len(data)%4 != 0 {
		return fmt.Errorf("%d bytes are not a list of float32", len(data))
	}
	*s = make(Float32s, len(data)/4)
	_, err := binary.Decode(data, binary.LittleEndian, []float32(*s))
	return err
}
