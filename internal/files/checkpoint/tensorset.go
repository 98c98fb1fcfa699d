package checkpoint

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
)

// tensorSet is the tensors of a folder's files, by their names without the architecture's prefix.
type tensorSet struct {
	stored map[string]stored
	used   map[string]bool
}

func newTensorSet(all map[string]stored) *tensorSet { return &tensorSet{all, map[string]bool{}} }

// take finds a tensor, and records that the model has a place for it.
func (all *tensorSet) take(name string) (stored, bool) {
	all.used[name] = true
	s, ok := all.stored[name]
	return s, ok
}

var (
	// harmlessTensors are heads and towers for other tasks, tables that are computed anyway, and scales for a KV cache in fp8.
	harmlessTensors = regexp.MustCompile(
		`^(mtp|cls|pooler|v_head|visual|vision_tower|vision_model|vision_embedder|audio_tower|multi_modal_projector|embed_vision|embed_audio)\.` +
			`|^lm_head\.weight$|^embeddings\.(position|token_type)_ids$|^h\.\d+\.attn\.(masked_)?bias$` +
			`|(^|\.)rotary_emb\.\w+$|\.(q|k|v|kv|prob)_(scale|zero_point)$`)
	// quantizationTensors lie beside a matrix's weight, or in its place.
	quantizationTensors = regexp.MustCompile(`\.(weight_\w+|(input|output|activation)_(scale|zero_point)\w*|qweight|qzeros|scales|g_idx)$`)
	// bypassedTensors are what SwiftKV's late layers and Gemma's borrowing ones may have kept from plain layers.
	bypassedTensors = regexp.MustCompile(`^layers\.(\d+)\.self_attn\.([qkv]_proj(_swiftkv)?|[kv]_norm)\.`)
)

// checkUnused refuses a tensor that the model has no place for, since the file's author meant it to count.
func (all *tensorSet) checkUnused(c arch.Config) error {
	for _, name := range slices.Sorted(maps.Keys(all.stored)) {
		if s := all.stored[name]; !all.isAccountedFor(c, name) {
			return fmt.Errorf("%s: the tensor %.100q has no place in the %s of %d layers that %s describes: use the %[5]s that came with the weights",
				s.file.Name(), s.name, c.Architecture, c.Layers, ConfigFile)
		}
	}
	return nil
}

func (all *tensorSet) isAccountedFor(c arch.Config, name string) bool {
	weight := quantizationTensors.ReplaceAllString(name, ".weight")
	if all.used[weight] || harmlessTensors.MatchString(weight) {
		return true
	}
	var layer int
	if _, err := fmt.Sscanf(name, "layers.%d.", &layer); err == nil && bypassedTensors.MatchString(name) {
		return c.PromptLayers() <= layer && layer < c.Layers
	}
	// GPTQ's tools write a bias of zeros for every matrix.
	module, isBias := strings.CutSuffix(name, ".bias")
	isNonzero := func(b byte) bool { return b != 0 }
	return isBias && all.used[module+".weight"] && !slices.ContainsFunc(all.stored[name].probe(), isNonzero)
}
