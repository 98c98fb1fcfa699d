package respond

import (
	"encoding/base64"
	"encoding/binary"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

const (
	bookmarkVersion = 1
	// Every event's id has a place for each choice, so a stream with more choices gets no ids.
	maxChoices = 128
)

// bookmark is an event's id. With the request, it is all that any coordinator needs to send the events after that one.
type bookmark struct {
	httpx.Identity
	fingerprint uint64
	seeds       []uint64
	// places has one for each choice, and a last one for the events that end the stream.
	places []place
}

// place counts the events of a choice, and has the digest of its tokens as of the last of them.
type place struct{ Events, Digest uint32 }

// bookmarkHead is followed by the seeds, the places and the name.
type bookmarkHead struct {
	Version, Seeds, Places uint8
	Nonce                  [16]byte
	Created                uint32
	Fingerprint            uint64
}

// encodeFixed returns the part that is the same for all events, up to the places.
func (b *bookmark) encodeFixed() []byte {
	head := bookmarkHead{bookmarkVersion, uint8(len(b.seeds)), uint8(len(b.places)), b.Nonce, uint32(b.Created), b.fingerprint}
	// Values of fixed sizes always encode.
	data, _ := binary.Append(nil, binary.LittleEndian, head)
	data, _ = binary.Append(data, binary.LittleEndian, b.seeds)
	return data
}

func (b *bookmark) encode(fixed []byte) string {
	for _, p := range b.places {
		fixed = binary.LittleEndian.AppendUint32(fixed, p.Events)
		fixed = binary.LittleEndian.AppendUint32(fixed, p.Digest)
	}
	return base64.RawURLEncoding.EncodeToString(append(fixed, b.Name...))
}

// decodeBookmark returns nil for a text that is none.
func decodeBookmark(id string) *bookmark {
	data, err := base64.RawURLEncoding.DecodeString(id)
	read := func(value any) {
		if err == nil {
			var n int
			n, err = binary.Decode(data, binary.LittleEndian, value)
			data = data[n:]
		}
	}
	var head bookmarkHead
	read(&head)
	b := &bookmark{fingerprint: head.Fingerprint, seeds: make([]uint64, head.Seeds), places: make([]place, head.Places)}
	read(b.seeds)
	read(b.places)
	b.Identity = httpx.Identity{Nonce: head.Nonce, Created: int64(head.Created), Name: string(data)}
	if err != nil || head.Version != bookmarkVersion || b.Name != "" && !httpx.IsLabel(b.Name) {
		return nil
	}
	return b
}
