package checkpoint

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

	"github.com/lockstep/lockstep/internal/arch"
)

// Speculator is a speculator's folder, opened and checked. It is a Source.
type Speculator struct {
	config  arch.Speculator
	network *arch.Network
	files   Files
	tensors map[string]Named
}

// OpenSpeculator checks, without reading the weights, that dir holds every tensor that its config.json calls for.
func OpenSpeculator(dir string) (*Speculator, error) {
	config, err := ReadSpeculatorConfig(dir)
	if err != nil {
		return nil, err
	}
	c := &Speculator{config: config, network: config.Network(), files: Files{title: config.IdentityV1()}, tensors: map[string]Named{}}
	if err := c.openFiles(dir); err != nil {
		c.Close()
		return nil, err
	}
	for _, t := range c.network.Tensors {
		if err := c.checkTensor(t); err != nil {
			c.Close()
			return nil, fmt.Errorf("the speculator in %s %w", dir, err)
		}
	}
	return c, nil
}

// Config describes the speculator.
func (c *Speculator) Config() arch.Speculator { return c.config }

// Files identifies the configuration and the weights.
func (c *Speculator) Files() *Files { return &c.files }

// Close releases the files.
func (c *Speculator) Close() error { return c.files.close() }

func (c *Speculator) openFiles(dir string) error {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	}
	if has(TorchFile) {
		return c.openFile(filepath.Join(dir, TorchFile), parseTorch)
	}
	if !has(WeightsFile) && !has(IndexFile) {
		return fmt.Errorf("%s has neither %s nor %s: download the speculator's weights", dir, TorchFile, WeightsFile)
	}
	names, err := WeightFiles(dir)
	for i := 0; i < len(names) && err == nil; i++ {
		err = c.openFile(filepath.Join(dir, names[i]), ParseSafetensors)
	}
	return err
}

// openFile adds a file's tensors. An error of parse continues a sentence that starts with the file's name.
func (c *Speculator) openFile(path string, parse func(*io.SectionReader) (map[string]Named, error)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := c.files.add(file)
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
func (c *Speculator) checkTensor(t *arch.NamedTensor) error {
	const fix = "use the " + ConfigFile + " that came with the weights"
	s, ok := c.tensors[t.Name]
	want := []int64{int64(t.Rows), int64(t.Cols)}
	if t.IsVector {
		want = want[:1]
	}
	switch {
	case !ok:
		return fmt.Errorf("lacks the tensor %s: %s", t.Name, fix)
	case !s.DType.IsFloat():
		return fmt.Errorf("has %s as %.20q, not F32, F16 or BF16: use unquantized weights", t.Name, s.DType)
	case !slices.Equal(s.Shape, want):
		return fmt.Errorf("has %s in the shape %v, not %v: %s", t.Name, s.Shape[:min(len(s.Shape), 8)], want, fix)
	case s.Data.Size() < int64(t.Rows)*int64(t.Cols)*int64(s.DType.BlockBytes()):
		return fmt.Errorf("has only %d bytes of %s: download it again", s.Data.Size(), t.Name)
	}
	return nil
}

// Read implements Source. A role is a tensor's name, and rows are read whole.
func (c *Speculator) Read(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error) {
	if err := ctx.Err(); err != nil {
		return "", nil, err
	}
	t, run := c.network.Named(string(region.Tensor.Role)), region.Rows
	if t == nil || region != t.Region(run) || run.From < 0 || run.From >= run.To || run.To > t.Rows || run.Len() > t.RowsPerRead() {
		return "", nil, fmt.Errorf("rows %d to %d of %.100q are not one read of the speculator", run.From, run.To, region.Tensor.Role)
	}
	s := c.tensors[t.Name]
	rowBytes := t.Cols * s.DType.BlockBytes()
	buf = slices.Grow(buf[:0], run.Len()*rowBytes)[:run.Len()*rowBytes]
	if n, err := s.Data.ReadAt(buf, int64(run.From)*int64(rowBytes)); n < len(buf) {
		return "", nil, fmt.Errorf("the speculator's file can no longer be read (%w): download it again, and restart", err)
	}
	return s.DType, buf, nil
}
