package speculator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// Checkpoint is a speculator's folder, opened and checked. It is the Source that Load needs.
type Checkpoint struct {
	config  Config
	network *network
	files   []*os.File
	tensors map[string]checkpoint.Named
}

// Open checks, without reading the weights, that dir holds every tensor that its config.json calls for.
func Open(dir string) (*Checkpoint, error) {
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{config: config, network: newNetwork(config), tensors: map[string]checkpoint.Named{}}
	if err := c.openFiles(dir); err != nil {
		c.Close()
		return nil, err
	}
	for _, t := range c.network.tensors {
		if err := c.checkTensor(t); err != nil {
			c.Close()
			return nil, fmt.Errorf("the speculator in %s %w", dir, err)
		}
	}
	return c, nil
}

// Config describes the speculator.
func (c *Checkpoint) Config() Config { return c.config }

// Close releases the files.
func (c *Checkpoint) Close() error {
	var err error
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

func (c *Checkpoint) openFiles(dir string) error {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	}
	if has(checkpoint.TorchFile) {
		return c.openFile(filepath.Join(dir, checkpoint.TorchFile), parseTorch)
	}
	if !has(checkpoint.WeightsFile) && !has(checkpoint.IndexFile) {
		return fmt.Errorf("%s has neither %s nor %s: download the speculator's weights", dir, checkpoint.TorchFile, checkpoint.WeightsFile)
	}
	names, err := checkpoint.WeightFiles(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		err = c.openFile(filepath.Join(dir, names[i]), checkpoint.ParseSafetensors)
	}
	return err
}

// openFile adds a file's tensors. An error of parse continues a sentence that starts with the file's name.
func (c *Checkpoint) openFile(path string, parse func(*io.SectionReader) (map[string]checkpoint.Named, error)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	info, err := file.Stat()
	if err != nil {
		return err
	}
	tensors, err := parse(io.NewSectionReader(file, 0, info.Size()))
	if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	for name, s := range tensors {
		c.tensors[strings.TrimPrefix(name, "speculator.")] = s
	}
	return nil
}

// checkTensor gives the rest of a sentence about the speculator.
func (c *Checkpoint) checkTensor(t *tensor) error {
	const fix = "use the " + checkpoint.ConfigFile + " that came with the weights"
	s, ok := c.tensors[t.name]
	want := []int64{int64(t.rows), int64(t.cols)}
	if t.isVector {
		want = want[:1]
	}
	switch _, isFloat := storedForms[s.DType]; {
	case !ok:
		return fmt.Errorf("lacks the tensor %s: %s", t.name, fix)
	case !isFloat:
		return fmt.Errorf("has %s as %.20q, not F32, F16 or BF16: use unquantized weights", t.name, s.DType)
	case !slices.Equal(s.Shape, want):
		return fmt.Errorf("has %s in the shape %v, not %v: %s", t.name, s.Shape[:min(len(s.Shape), 8)], want, fix)
	case s.Data.Size() < int64(t.rows)*int64(t.cols)*int64(s.DType.BlockBytes()):
		return fmt.Errorf("has only %d bytes of %s: download it again", s.Data.Size(), t.name)
	}
	return nil
}

// Read implements checkpoint.Source. A role is a tensor's name, and rows are read whole.
func (c *Checkpoint) Read(ctx context.Context, region checkpoint.Region, buf []byte) (checkpoint.DType, []byte, error) {
	if err := ctx.Err(); err != nil {
		return "", nil, err
	}
	t, run := c.network.named[string(region.Tensor.Role)], region.Rows
	if t == nil || region != t.region(run) || run.From < 0 || run.From >= run.To || run.To > t.rows || run.Len() > maxReadElements/t.cols {
		return "", nil, fmt.Errorf("rows %d to %d of %.100q are not one read of the speculator", run.From, run.To, region.Tensor.Role)
	}
	s := c.tensors[t.name]
	rowBytes := t.cols * s.DType.BlockBytes()
	buf = slices.Grow(buf[:0], run.Len()*rowBytes)[:run.Len()*rowBytes]
	if n, err := s.Data.ReadAt(buf, int64(run.From)*int64(rowBytes)); n < len(buf) {
		return "", nil, fmt.Errorf("the speculator's file can no longer be read (%w): download it again, and restart", err)
	}
	return s.DType, buf, nil
}

// Digest identifies the configuration and the weight files, wherever they lie, as 64 hexadecimal digits.
func (c *Checkpoint) Digest() (string, error) {
	return checkpoint.DigestOf(fmt.Sprintf("lockstep speculator 1\n%v", c.config), c.files)
}
