package checkpoint

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
)

// head is what the class in config.json puts on top of an architecture's layers.
type head uint8

const (
	ownHead head = iota // that of the architecture's own class
	noHead
	classifierHead
)

// otherHeads is keyed by how a class's name ends. The heads that BERT was trained with are of no use for serving.
var otherHeads = map[string]head{
	"Model": noHead, "ForMaskedLM": noHead, "ForPreTraining": noHead, "ForSequenceClassification": classifierHead,
}

// takeHead recognizes another class of a known architecture, and puts the architecture's own class in its place.
func (id *identity) takeHead() head {
	family, ok := architectures[id.ModelType]
	if !ok || len(id.Classes) != 1 {
		return ownHead
	}
	stem := family.class
	for _, ending := range []string{"ForCausalLM", "LMHeadModel", "Model"} {
		stem = strings.TrimSuffix(stem, ending)
	}
	ending, isKin := strings.CutPrefix(id.Classes[0], stem)
	h := otherHeads[ending]
	if !isKin || h == ownHead {
		return ownHead
	}
	id.Classes = []string{family.class}
	return h
}

// labels is how config.json counts a classifier's labels.
type labels struct {
	Names map[string]json.RawMessage `json:"id2label"`
	Count int                        `json:"num_labels"`
}

func (h head) apply(c *arch.Config, l labels) error {
	const defaultLabels, maxLabels = 2, 1 << 16
	if h == ownHead {
		return nil
	}
	c.Pooling, c.TiedEmbedding = cmp.Or(c.Pooling, arch.PoolLast), false
	if h == noHead {
		return nil
	}
	c.Labels = cmp.Or(l.Count, len(l.Names), defaultLabels)
	return checkSize("num_labels", c.Labels, maxLabels)
}
