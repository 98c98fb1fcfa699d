package remote

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
)

// A cached region is this line, whose number is the format's version, and then its wire.Weights frame.
const magic = "lockstep weights 1\n"

var unsafeInName = regexp.MustCompile(`[^\w.-]|^\.`)

// safeName keeps text that came off the network from naming a file outside the cache.
func safeName(text string) string { return unsafeInName.ReplaceAllString(text, "_") }

func fileName(r arch.Region) string {
	role := safeName(string(r.Tensor.Role))
	if r.Tensor.MTP {
		role = "mtp_" + role
	}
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

// save lets workers share a cache. The file is not synced, since the checksum catches a torn one.
func save(path string, frame []byte) error { return host.ReplaceFile(path, []byte(magic), frame) }
