package checkpoint

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
)

// openFolder opens a model as transformers saves it.
func openFolder(dir string) (*Checkpoint, error) {
	config, family, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	c := newCheckpoint(config)
	all, err := c.openFiles(dir, family)
	tensors := newTensorSet(all)
	if err == nil {
		err = c.placeAll(dir, family, tensors)
	}
	if err == nil {
		err = tensors.checkUnused(c.config)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	c.mtp = family.findMTP(dir, c.config, all)
	return c, nil
}

// openFiles gives the tensors of all shards, by their names without the architecture's prefix.
func (c *Checkpoint) openFiles(dir string, family architecture) (map[string]stored, error) {
	names, err := WeightFiles(dir)
	if err != nil {
		return nil, err
	}
	all := map[string]stored{}
	for _, name := range names {
		file, err := os.Open(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s lacks the shard %q, one of the %d that its index lists: download it", dir, name, len(names))
		} else if err != nil {
			return nil, err
		}
		info, err := c.files.add(file)
		if err != nil {
			return nil, err
		}
		entries, err := parseHeader(file, info.Size())
		if err != nil {
			return nil, fmt.Errorf("%s %w", file.Name(), err)
		}
		for name, e := range entries {
			key := name
			for _, prefix := range []string{family.prefix, family.innerPrefix, family.prefix} { // The first two come in either order.
				key = strings.TrimPrefix(key, prefix)
			}
			key = oldNormNames.Replace(key)
			if first, twice := all[key]; twice {
				return nil, fmt.Errorf("%.100q is in both %s and %s: download the model again, into an empty folder", name, first.file.Name(), file.Name())
			}
			all[key] = stored{entry: e, name: name, file: file}
		}
	}
	return all, nil
}

func (c *Checkpoint) placeAll(dir string, family architecture, tensors *tensorSet) error {
	all := tensors.stored
	if c.config.TiedEmbedding {
		c.config.TiedEmbedding = tie(all, family.names[arch.Embedding]+".weight", family.names[arch.Head]+".weight")
	}
	// sentence-transformers saves a decoder under its generating class, but without its head.
	if _, hasHead := all[family.names[arch.Head]+".weight"]; !hasHead && !c.config.TiedEmbedding && len(EmbedderFiles(dir)) > 0 {
		c.config.Pooling = cmp.Or(c.config.Pooling, arch.PoolLast)
	}
	if err := family.unfuseExperts(c.config, tensors); err != nil {
		return err
	}
	if experts := c.config.Experts * (c.config.Layers - len(c.config.DenseLayers)); experts > len(all) && !c.config.ExpertBias { // before they are listed
		return fmt.Errorf("the weights in %s have %d tensors, too few for the %d experts that %s calls for: use the %[4]s that came with them",
			dir, len(all), experts, ConfigFile)
	}
	listed := c.config.Tensors
	if c.config.ExpertBias {
		listed = func() []arch.Tensor { return firstExpertTensors(c.config) }
	}
	for _, t := range listed() {
		p, err := family.find(dir, c.config, t, tensors)
		if err != nil {
			return err
		}
		c.tensors[t] = p
	}
	if err := c.recordTypes(); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

func (a architecture) find(dir string, c arch.Config, t arch.Tensor, tensors *tensorSet) (p placement, err error) {
	if c.ExpertBias && t.Role.OfExpert() {
		if p, err = placeInterleavedExperts(c, t, tensors); err != nil {
			return p, fmt.Errorf("%s: %w", dir, err)
		}
		return p, nil
	}
	name, all := a.name(c, t), tensors.stored
	s, ok := tensors.take(name)
	if !ok && !a.conv1D && !t.IsVector() {
		if s, ok, err = findInt4(all, strings.TrimSuffix(name, ".weight"), a.quantization); err != nil {
			return p, fmt.Errorf("%s: %w", dir, err)
		}
	}
	if _, packed := all[strings.TrimSuffix(name, "weight")+"qweight"]; !ok && packed {
		return p, fmt.Errorf("the weights in %s are already quantized, which is not supported for this architecture: %s", dir, useUnquantized)
	} else if !ok {
		return p, fmt.Errorf("the weights in %s lack the tensor %q, which %s calls for: use the %[3]s that came with them", dir, name, ConfigFile)
	}
	p, err = a.place(s, c, t)
	if err == nil && p.dtype == arch.F8_E4M3 {
		p.scales, err = findScales(s, all, name, a.quantization.blocks())
	}
	if err != nil {
		return p, fmt.Errorf("%s: %w", s.file.Name(), err)
	}
	return p, nil
}

// tie reports whether an embedding and a head that config.json calls tied are one matrix, which a file can
// keep under either name or both. Like transformers, it believes two matrices that differ over config.json.
func tie(all map[string]stored, embeddingName, headName string) bool {
	embedding, hasEmbedding := all[embeddingName]
	head, hasHead := all[headName]
	if hasHead && !hasEmbedding {
		all[embeddingName] = head
	}
	return !hasHead || !hasEmbedding || bytes.Equal(embedding.probe(), head.probe())
}

// probe reads enough of a matrix to tell it from one that was trained apart.
func (s stored) probe() []byte {
	buf := make([]byte, min(s.Offsets[1]-s.Offsets[0], 1<<20))
	n, _ := s.file.ReadAt(buf, s.Offsets[0]) // Read reports a file that cannot be read
	return buf[:n]
}

func (a architecture) place(s stored, c arch.Config, t arch.Tensor) (placement, error) {
	whole, conv1D := c.Whole(t), a.conv1D
	if isFP8 := s.DType == arch.F8_E4M3 && !t.IsVector() && !conv1D; !isFP8 && !s.isFloat() && s.int4 == nil {
		return placement{}, fmt.Errorf("%s has the type %.20q, not F32, F16, BF16 or, for a Linear layer, F8_E4M3: %s", s.name, s.DType, useUnquantized)
	}
	rows, cols := int64(whole.Rows.Len()), int64(whole.Cols.Len())
	p := placement{file: s.file, dtype: s.DType, int4: s.int4, offset: s.Offsets[0], rowBytes: int(cols) * s.elementBytes(), convert: a.conversion(c, t.Role)}
	if f, ok := a.fusions[a.names[t.Role]]; ok {
		p.order = f.order(c, t, false)
		rows = int64(p.order.stored)
	}
	if third := slices.Index([]arch.Role{arch.Query, arch.Key, arch.Value}, t.Role); conv1D && third >= 0 {
		p.offset += int64(third*s.elementBytes()) * rows
		rows *= 3
	}
	want := []int64{rows, cols}
	switch {
	case t.IsVector():
		want = []int64{rows}
	case conv1D && t.Role.InLayer():
		want, p.rowBytes, p.transposed = []int64{cols, rows}, int(rows)*s.elementBytes(), true
	}
	if !fitsShape(c, t, s.Shape, want) {
		return placement{}, wrongShape(s, want)
	}
	return p, nil
}

func wrongShape(s stored, want []int64) error {
	return fmt.Errorf("%s has the shape %v, but %s calls for %v: use the %[3]s that came with the weights",
		s.name, s.Shape[:min(len(s.Shape), 8)], ConfigFile, want)
}
