package store

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
)

// formatVersion is that of a record: a line of JSON, which is the header, and then the response and the input, each
// followed by a newline. The input comes last because most reads do not need it.
const formatVersion = 1

// Record is a stored response.
type Record struct {
	// Response is the JSON that the client got.
	Response string
	// Input is a JSON list of all the items that the response answered. It has those of earlier responses too, so that
	// a conversation goes on when they are gone.
	Input string
}

type header struct {
	Version  int     `json:"version"`
	Response summary `json:"response"`
	Input    summary `json:"input"`
}

type summary struct {
	Bytes uint32 `json:"bytes"`
	CRC32 uint32 `json:"crc32"`
}

func summarize(text string) summary {
	return summary{uint32(len(text)), crc32.ChecksumIEEE([]byte(text))}
}

var errDamaged = errors.New("the stored response is damaged")

func (r Record) encode() []byte {
	line, _ := json.Marshal(header{formatVersion, summarize(r.Response), summarize(r.Input)}) // Numbers always encode.
	encoded := make([]byte, 0, len(line)+len(r.Response)+len(r.Input)+3)
	for _, text := range []string{string(line), r.Response, r.Input} {
		encoded = append(append(encoded, text...), '\n')
	}
	return encoded
}

func readRecord(source io.Reader, withInput bool, admit func(bytes int64) error) (r Record, err error) {
	buffered := bufio.NewReader(source)
	line, err := buffered.ReadSlice('\n')
	if err != nil {
		return r, readFailure(err)
	}
	var h header
	if json.Unmarshal(line, &h) != nil {
		return r, errDamaged
	}
	if h.Version != formatVersion {
		return r, fmt.Errorf("the response was stored in format %d, and this release reads format %d", h.Version, formatVersion)
	}
	bytes := int64(h.Response.Bytes)
	if withInput {
		bytes += int64(h.Input.Bytes)
	}
	if err := admit(bytes); err != nil {
		return r, err
	}
	if r.Response, err = readSection(buffered, h.Response); err == nil && withInput {
		r.Input, err = readSection(buffered, h.Input)
	}
	return r, err
}

func readSection(source io.Reader, s summary) (string, error) {
	var text strings.Builder
	text.Grow(int(s.Bytes) + 1)
	if _, err := io.CopyN(&text, source, int64(s.Bytes)+1); err != nil {
		return "", readFailure(err)
	}
	section := text.String()[:s.Bytes]
	if summarize(section) != s {
		return "", errDamaged
	}
	return section, nil
}

func readFailure(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
		return errDamaged
	}
	return unavailable(err)
}
