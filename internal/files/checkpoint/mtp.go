package checkpoint

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// ErrNoMTP says that a model's files have no head for multi-token prediction.
var ErrNoMTP = errors.New("it has no MTP head")

// mtpHead is a model's head for multi-token prediction, as a checkpoint of one layer within the model's files.
// A head that cannot be used does not keep the model from serving, so the reason is kept for whoever asks for it.
type mtpHead struct {
	*Checkpoint
	err error
}

// OpenMTP is Open for a model of which only the MTP head will be read. A GGUF file need not have the model's layers.
func OpenMTP(model string) (*Checkpoint, error) {
	if gguf.IsFile(model) {
		return openGGUF(model, mtpOnly)
	}
	return openFolder(model)
}

// MTP describes the model's MTP head.
func (c *Checkpoint) MTP() (arch.Config, error) {
	if c.mtp == nil {
		return arch.Config{}, ErrNoMTP
	}
	return c.mtp.config, c.mtp.err
}

// MTPOf is the source of the MTP head that is among a source's weights.
func MTPOf(source Source) Source { return mtpSource{source} }

type mtpSource struct{ model Source }

func (s mtpSource) Read(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error) {
	region.Tensor.MTP = true
	return s.model.Read(ctx, region, buf)
}

func (c *Checkpoint) readMTP(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error) {
	if _, err := c.MTP(); err != nil {
		return "", nil, err
	}
	region.Tensor.MTP = false
	return c.mtp.Read(ctx, region, buf)
}

// findMTP returns nil if the folder has no head. Without their prefix, its tensors are named like those of a whole model.
func (a architecture) findMTP(dir string, model arch.Config, all map[string]stored) *mtpHead {
	own := map[string]stored{}
	for name, s := range all {
		if name, isOwn := strings.CutPrefix(name, "mtp."); isOwn {
			own[name] = s
		}
	}
	if len(own) == 0 || a.names[arch.Fusion] == "" {
		return nil
	}
	for _, role := range []arch.Role{arch.Embedding, arch.Head} {
		name := a.name(model, arch.Tensor{Role: role})
		own[name] = all[name]
	}
	head := newCheckpoint(model.MTPHead())
	return &mtpHead{head, head.placeAll(dir, a, newTensorSet(own))}
}

// findMTP returns nil if the file has no head. It renames the tensors of the head's block to those of a whole model.
func (m *ggufModel) findMTP() *mtpHead {
	block := "blk." + strconv.Itoa(m.config.Layers) + "."
	if _, found := m.stored[block+GGUFName(arch.Tensor{Role: arch.Fusion})]; !found {
		return nil
	}
	head := ggufModel{Checkpoint: newCheckpoint(m.config.MTPHead()), keys: m.keys, stored: map[string]stored{}, used: map[string]bool{}, narrow: map[string]bool{}}
	rename := strings.NewReplacer(block+"nextn.shared_head_norm", ggufNames[arch.FinalNorm], block+"nextn.", "nextn.", block, "blk.0.")
	for name, s := range m.stored {
		isShared := name == GGUFName(arch.Tensor{Role: arch.Embedding}) || name == GGUFName(arch.Tensor{Role: arch.Head})
		if isShared || strings.HasPrefix(name, block) {
			head.stored[rename.Replace(name)] = s
			head.narrow[rename.Replace(name)] = m.narrow[name]
		}
	}
	return &mtpHead{head.Checkpoint, head.placeAll()}
}
