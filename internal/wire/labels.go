package wire

import (
	"encoding/binary"
	"fmt"
)

// Class is one kind of state that ranks keep in numbered places.
type Class uint8

// The classes.
const (
	KVPage Class = iota
	WindowPage
	CheckpointSlot
)

// Place is a page or a slot.
type Place struct {
	Class  Class
	Number int32
}

// Label says that a place holds the state of the prefix with this key.
type Label struct {
	Place
	Key [32]byte
}

// Labels travel as one little-endian bin.
type Labels []Label

const labelBytes = 1 + 4 + 32

// MarshalBinary implements encoding.BinaryMarshaler, which msgpack uses.
func (all Labels) MarshalBinary() ([]byte, error) {
	data := make([]byte, 0, labelBytes*len(all))
	for _, l := range all {
		data = append(data, byte(l.Class))
		data = binary.LittleEndian.AppendUint32(data, uint32(l.Number))
		data = append(data, l.Key[:]...)
	}
	return data, nil
}

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (all *Labels) UnmarshalBinary(data []byte) error {
	if len(data)%labelBytes != 0 {
		return fmt.Errorf("%d bytes are not a list of labels", len(data))
	}
	*all = make(Labels, len(data)/labelBytes)
	for i := range *all {
		own := data[i*labelBytes:][:labelBytes]
		(*all)[i] = Label{Place{Class(own[0]), int32(binary.LittleEndian.Uint32(own[1:]))}, [32]byte(own[5:])}
	}
	return nil
}
