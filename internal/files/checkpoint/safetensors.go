package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// maxHeaderBytes is the format's own limit.
const maxHeaderBytes = 100_000_000

// The names under which a model's weights are stored: one file, or an index of shards.
const (
	WeightsFile = "model.safetensors"
	IndexFile   = "model.safetensors.index.json"
)

// WeightFiles names the files in dir that hold the weights. Shards are named whether they are there or not.
func WeightFiles(dir string) ([]string, error) {
	if _, err := os.Stat(filepath.Join(dir, WeightsFile)); !errors.Is(err, fs.ErrNotExist) {
		return []string{WeightsFile}, err
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	path := filepath.Join(dir, IndexFile)
	if err := userfile.ReadJSON(path, &index); errors.Is(err, fs.ErrNotExist) {
		return nil, noWeights(dir)
	} else if err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Files)))
	if len(names) == 0 {
		return nil, fmt.Errorf("%s lists no tensors in its weight_map: download it again", path)
	}
	for _, name := range names {
		if !filepath.IsLocal(name) || filepath.Base(name) != name || filepath.Ext(name) != ".safetensors" {
			return nil, fmt.Errorf("%s names the shard %q, which is not a .safetensors file beside it: download it again", path, name)
		}
	}
	return names, nil
}

func noWeights(dir string) error {
	fix := "download the weights, or use --load-format dummy to serve random ones"
	files, _ := os.ReadDir(dir) // only to improve the advice
	for _, file := range files {
		switch name := file.Name(); {
		case name == WeightsFile:
			return fmt.Errorf("%s is a link to a file that is gone: download it again, or copy the folder with `cp -L`", filepath.Join(dir, name))
		case filepath.Ext(name) == ".safetensors":
			return fmt.Errorf("%s has %q but no %s: download the index, or rename a lone file to %s", dir, name, IndexFile, WeightsFile)
		case filepath.Ext(name) == ".bin", filepath.Ext(name) == ".pth":
			fix = fmt.Sprintf("%q is in another format; save the model with transformers' save_pretrained", name)
		}
	}
	return fmt.Errorf("%s has no %s: %s", dir, WeightsFile, fix)
}

// entry is one tensor of a safetensors header.
type entry struct {
	DType arch.DType `json:"dtype"`
	Shape []int64    `json:"shape"`
	// Offsets bound its bytes. The header counts from the end of itself; parseHeader makes them count from the file's start.
	Offsets [2]int64 `json:"data_offsets"`
}

func (e entry) isFloat() bool {
	return e.DType == arch.F32 || e.DType == arch.F16 || e.DType == arch.BF16
}

// isWords reports whether the tensor is of I32, in which four-bit codes are packed.
func (e entry) isWords() bool { return e.DType == "I32" }

// elementBytes is zero for a type that is never read.
func (e entry) elementBytes() int {
	switch {
	case e.DType == arch.F8_E4M3:
		return 1
	case e.isWords():
		return wordBytes
	case e.isFloat():
		return e.DType.BlockBytes()
	}
	return 0
}

// fillsOffsets divides rather than multiplies, so that a false shape cannot overflow.
func (e entry) fillsOffsets() bool {
	left := e.Offsets[1] - e.Offsets[0]
	if slices.Contains(e.Shape, 0) {
		return left == 0
	}
	for _, n := range e.Shape {
		if n < 0 || left%n != 0 {
			return false
		}
		left /= n
	}
	return left == int64(e.elementBytes())
}

const lengthBytes = 8

// parseHeader reads the header of a safetensors file and checks it against the file's size.
// An error continues a sentence that starts with the file's name.
func parseHeader(file io.ReaderAt, size int64) (map[string]entry, error) {
	start := make([]byte, min(size, userfile.StartBytes))
	if n, err := file.ReadAt(start, 0); n < len(start) {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if problem := userfile.Impostor(start); problem != "" {
		return nil, errors.New(problem)
	}
	if size <= lengthBytes {
		return nil, userfile.Truncated(size, lengthBytes+2)
	}
	length := binary.LittleEndian.Uint64(start)
	if length > maxHeaderBytes || !bytes.HasPrefix(start[lengthBytes:], []byte("{")) {
		return nil, errors.New("is not a safetensors file: download it again, or save the model with transformers' save_pretrained")
	}
	data := lengthBytes + int64(length)
	if data > size {
		return nil, userfile.Truncated(size, data)
	}
	text := make([]byte, length)
	if n, err := file.ReadAt(text, lengthBytes); n < len(text) {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	var header map[string]json.RawMessage
	if json.Unmarshal(text, &header) != nil {
		return nil, userfile.Damaged("its header is not valid JSON")
	}
	delete(header, "__metadata__")
	entries := make(map[string]entry, len(header))
	for _, name := range slices.Sorted(maps.Keys(header)) {
		var e entry
		if json.Unmarshal(header[name], &e) != nil || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] || e.Offsets[1] > 1<<60 {
			return nil, userfile.Damaged(fmt.Sprintf("the header's entry for %.100q is not valid", name))
		}
		if e.elementBytes() > 0 && !e.fillsOffsets() {
			return nil, userfile.Damaged(fmt.Sprintf("the %d bytes of %.100q do not match its shape", e.Offsets[1]-e.Offsets[0], name))
		}
		e.Offsets = [2]int64{data + e.Offsets[0], data + e.Offsets[1]}
		entries[name] = e
	}
	return entries, checkTiling(entries, data, size)
}

// checkTiling holds the file to the format's rule that the tensors cover its data exactly once.
func checkTiling(entries map[string]entry, end, size int64) error {
	inFileOrder := func(a, b string) int {
		x, y := entries[a].Offsets, entries[b].Offsets
		return cmp.Or(slices.Compare(x[:], y[:]), cmp.Compare(a, b))
	}
	for _, name := range slices.SortedFunc(maps.Keys(entries), inFileOrder) {
		if entries[name].Offsets[0] != end {
			return userfile.Damaged(fmt.Sprintf("%.100q does not start where the tensor before it ends", name))
		}
		end = entries[name].Offsets[1]
	}
	switch {
	case size < end:
		return userfile.Truncated(size, end)
	case size > end:
		return userfile.Damaged(fmt.Sprintf("it has %d bytes after its last tensor", size-end))
	}
	return nil
}
