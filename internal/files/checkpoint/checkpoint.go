package checkpoint

import (
	"fmt"
	"os"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// Checkpoint is a model's files, opened and checked. It is a Source.
type Checkpoint struct {
	config arch.Config
	files  Files
	// tensors has only the first expert where one stored tensor holds them all, one after another.
	tensors map[arch.Tensor]placement
	// mtp is nil if the model has no MTP head.
	mtp *mtpHead
}

func newCheckpoint(config arch.Config) *Checkpoint {
	return &Checkpoint{config: config, files: Files{title: modelTitle}, tensors: map[arch.Tensor]placement{}}
}

// stored is a tensor as its file has it.
type stored struct {
	entry
	name string
	file *os.File
	// int4 is set for a matrix that is put together from the tensors of a four-bit method.
	int4 *int4Matrix
}

// Open checks, from the files' headers, that a model has every tensor that its configuration calls for.
// The model is a folder of safetensors, or the first file of a GGUF.
func Open(model string) (*Checkpoint, error) {
	if gguf.IsFile(model) {
		return openGGUF(model, wholeModel)
	}
	return openFolder(model)
}

// Config describes the model as its weights are stored.
func (c *Checkpoint) Config() arch.Config { return c.config }

// Files identifies the weights.
func (c *Checkpoint) Files() *Files { return &c.files }

// Close releases the files.
func (c *Checkpoint) Close() error { return c.files.close() }

// firstExpertTensors is Tensors with each layer's first expert standing for all.
func firstExpertTensors(c arch.Config) []arch.Tensor {
	c.Experts = min(c.Experts, 1)
	return c.Tensors()
}

// recordTypes puts the types of the placed tensors in the config, whose DType becomes that of most of the layers' weights.
func (c *Checkpoint) recordTypes() error {
	tensors, weights := firstExpertTensors(c.config), map[arch.DType]int{}
	c.config.DType, c.config.Types = "", nil
	for _, t := range tensors {
		if dtype, whole := c.tensors[t].dtype, c.config.Whole(t); t.Role.InLayer() && !t.IsVector() {
			if weights[dtype] += whole.Rows.Len() * whole.Cols.Len() * c.config.Copies(t.Role); weights[dtype] > weights[c.config.DType] {
				c.config.DType = dtype
			}
		}
	}
	for _, t := range tensors {
		dtype := c.tensors[t].dtype
		c.config.SetType(t, dtype)
		for t.Expert = 1; t.Expert < c.config.Copies(t.Role); t.Expert++ {
			if p, apart := c.tensors[t]; apart && p.dtype != dtype {
				return fmt.Errorf("in layer %d, %s is %s for expert 0 but %s for expert %d: save a layer's experts in one type",
					t.Layer, t.Role, dtype, p.dtype, t.Expert)
			}
		}
	}
	return nil
}
