// Package userfile reads the files that users write or download, and words what is wrong with them. It is the only
// place where the bytes of such a file become text, so that every reader takes the same encodings.
package userfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader yields the text of in as UTF-8. It follows and drops a byte order mark, since Notepad writes one, and
// PowerShell writes UTF-16.
func NewReader(in io.Reader) io.Reader {
	return transform.NewReader(in, unicode.BOMOverride(transform.Nop))
}

// ReadText returns a file as UTF-8. A missing file's error matches fs.ErrNotExist.
func ReadText(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(path, file, maxBytes)
}

// ReadAll is ReadText for a stream, which its errors call by name. It refuses an encoding that no mark declares,
// because a guess would change the text unnoticed.
func ReadAll(name string, in io.Reader, maxBytes int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(NewReader(in), maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > maxBytes {
		return nil, fmt.Errorf("%s is over %d MiB: name a shorter text file", name, maxBytes>>20)
	}
	if isText(text) {
		return text, nil
	}
	number := 1
	for line := range bytes.Lines(text) {
		if !isText(line) {
			break
		}
		number++
	}
	return nil, fmt.Errorf("%s: line %d is not UTF-8 text; save the file as UTF-8", name, number)
}

// isText refuses zero bytes, which are valid UTF-8, but are what UTF-16 without a mark looks like.
func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }
