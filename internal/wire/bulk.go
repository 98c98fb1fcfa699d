package wire

import (
	"bytes"
	"io"

	"github.com/vmihailenco/msgpack/v5"
)

// Bulk is bytes that Decode leaves in the frame's memory, where a copy would cost milliseconds.
type Bulk []byte

type frameReader struct {
	*bytes.Reader
	frame []byte
}

// DecodeMsgpack works only under Decode.
func (b *Bulk) DecodeMsgpack(decoder *msgpack.Decoder) error {
	n, err := decoder.DecodeBytesLen()
	if err != nil || n < 0 {
		return err
	}
	r := decoder.Buffered().(frameReader)
	if n > r.Len() {
		return errTruncated
	}
	*b = r.frame[len(r.frame)-r.Len():][:n:n]
	_, err = r.Seek(int64(n), io.SeekCurrent)
	return err
}

// pageBytes is about the size of a frame that carries pages, so that Encode does not copy them again as its buffer grows.
func pageBytes(frame any) (n int) {
	const fieldBytes = 1 << 10
	switch frame := frame.(type) {
	case *Step:
		for _, page := range frame.Load {
			n += len(page.Data) + fieldBytes
		}
	case *Saved:
		for _, part := range frame.Parts {
			n += len(part) + fieldBytes
		}
	case *PieceRequest:
		n = len(frame.Data) + fieldBytes
	case *Piece:
		n = len(frame.Data) + fieldBytes
	}
	return n
}
