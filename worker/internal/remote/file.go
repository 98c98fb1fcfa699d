package remote

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// A cached region is this line, whose number is the format's version, and then its wire.Weights frame.
const magic = "lockstep weights 1\n"

var unsafeInName = regexp.MustCompile(`[^\w.-]|^\.`)

// safeName keeps text that came off the network from naming a file outside the cache.
func safeName(text string) string { return unsafeInName.ReplaceAllString(text, "_") }

func fileName(r arch.Region) string {
	role := safeName(string(r.Tensor.Role))
	if r.Tensor.Bias {
		role += "_bias"
	}
	if r.Tensor.Expert > 0 {
		role += fmt.Sprintf("_%d", r.Tensor.Expert)
	}
	return fmt.Sprintf("%s.%d.%d-%d.%d-%d", role, r.Tensor.Layer, r.Rows.From, r.Rows.To, r.Cols.From, r.Cols.To)
}

func load(path string) (*wire.Weights, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	frame, ok := bytes.CutPrefix(file, []byte(magic))
	if !ok {
		return nil, errors.New("not a cached region")
	}
	return wire.Decode[wire.Weights](frame)
}

// save renames into place, so that workers can share a cache. It does not sync: the checksum catches a torn file.
func save(path string, frame []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".incoming")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, magicErr := file.WriteString(magic)
	_, frameErr := file.Write(frame)
	if err := errors.Join(magicErr, frameErr, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
