package checkpoint

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

// addWindow gives the window to the layers that the file lists or, by default, to all but the last of every so many.
func addWindow(k *ggufKeys, c *arch.Config, period int) {
	const windowKey, patternKey = "attention.sliding_window", "attention.sliding_window_pattern"
	if k.Int(k.prefix+windowKey, 0) == 0 {
		return
	}
	c.Window = k.size(windowKey, 0, maxSize)
	if !k.IsArray(k.prefix + patternKey) {
		c.FullLayers = everyLast(c.Layers, k.size(patternKey, period, maxLayers+1))
		return
	}
	isWindowed := k.Bools(k.prefix + patternKey)
	k.require(len(isWindowed) == c.Layers, patternKey, fmt.Sprint(len(isWindowed), " entries"), "an entry for each layer")
	for layer, has := range isWindowed[:min(len(isWindowed), c.Layers)] {
		if !has {
			c.FullLayers = append(c.FullLayers, layer)
		}
	}
}

func ggufGptOss(k *ggufKeys, c *arch.Config) {
	asGptOss(c)
	addWindow(k, c, 2)
	k.require(c.Experts > 0, "expert_count", 0, "experts")
	k.require(k.positive("rope.freq_base_swa", c.RopeTheta) == c.RopeTheta, "rope.freq_base_swa", "of its own", "one base for all layers")
	// The first files lack the key, though the model has always had it.
	c.RopeScaling.Unrounded = c.RopeScaling.FastTurns != 0 && !k.Bool(k.prefix+"rope.scaling.yarn_truncate", false)
}

func ggufSmolLM3(_ *ggufKeys, c *arch.Config) { c.UnrotatedLayers = everyLast(c.Layers, 4) }

func ggufPhi(k *ggufKeys, c *arch.Config) {
	addWindow(k, c, maxLayers+1)
	c.ShortContext = k.size("rope.scaling.original_context_length", c.Context, maxSize)
	if magnitude := k.positive("rope.scaling.attn_factor", 1); magnitude != 1 {
		c.RopeScaling.Magnitude = magnitude
	}
}

func ggufGemma3(k *ggufKeys, c *arch.Config) {
	ggufGemma(k, c)
	// No key has the scale. llama.cpp knows the one model that differs by its number of layers too.
	const layersOf27B = 62
	if c.Layers == layersOf27B {
		c.ScoreScale = scoreScale(float64(c.Hidden/c.Heads), c.HeadDim)
	}
}

// ggufGemma moves the file's usual keys to the layers without a window, which are the ones that they describe.
func ggufGemma(k *ggufKeys, c *arch.Config) {
	asGemma(c)
	addWindow(k, c, 6)
	c.Full = arch.FullAttention{KVHeads: c.KVHeads, HeadDim: c.HeadDim, RopeTheta: c.RopeTheta, RopeScaling: c.RopeScaling}
	c.RopeTheta = k.positive("rope.freq_base_swa", 10000)
	c.RopeScaling = arch.RopeScaling{}
	c.LogitCap = float32(k.Float(k.prefix+"final_logit_softcapping", 0))
}

func ggufGemma4(k *ggufKeys, c *arch.Config) {
	const kvKey, mlpKey = "attention.head_count_kv", "feed_forward_length"
	ggufGemma(k, c)
	asGemma4(c)
	c.HeadDim = k.size("attention.key_length_swa", c.HeadDim, maxHeadDim)
	for _, key := range []string{"attention.value_length_swa", "rope.dimension_count_swa"} {
		size := k.Int(k.prefix+key, c.HeadDim)
		k.require(size == c.HeadDim, key, size, "the size of its keys there")
	}
	// The tensor of divisors corrects this.
	c.Full.StillPairs = c.Full.HeadDim / 2 * 3 / 4
	c.ParallelMLP = c.Experts > 0
	if key := "embedding_length_per_layer_input"; k.Int(k.prefix+key, 0) != 0 {
		c.LayerInput = k.size(key, 0, maxHeadDim)
	}
	if key := "attention.shared_kv_layers"; k.Int(k.prefix+key, 0) != 0 {
		c.BorrowingLayers = k.size(key, 0, c.Layers-1)
	}
	kvHeads, mlps := k.layerSizes(kvKey, c.Layers, c.KVHeads), k.layerSizes(mlpKey, c.Layers, c.MLP)
	for layer, count := range kvHeads {
		if c.UsesFull(layer) {
			c.Full.KVHeads = count
		} else {
			c.KVHeads = count
		}
	}
	c.WideMLP = mlps[c.Layers-1] != c.MLP
	for layer := range c.Layers {
		own := c.At(layer)
		k.require(kvHeads[layer] == own.KVHeads && own.KVHeads > 0 && own.KVHeads <= c.Heads, kvKey, kvHeads[layer], "the same heads in all layers of one type")
		k.require(mlps[layer] == own.Inner(), mlpKey, mlps[layer], "one size, or twice that in the layers that share keys and values")
	}
}

// layerSizes reads a key that may have a value for each layer.
func (k *ggufKeys) layerSizes(key string, layers, common int) []int {
	sizes := slices.Repeat([]int{common}, layers)
	if k.IsArray(k.prefix + key) {
		listed := k.Numbers(k.prefix + key)
		k.require(len(listed) == layers, key, fmt.Sprint(len(listed), " entries"), "an entry for each layer")
		for layer, size := range listed[:min(len(listed), layers)] {
			sizes[layer] = int(size)
		}
	}
	return sizes
}

// findGemma4Tensors reads the settings that only the tensors show.
func (m *ggufModel) findGemma4Tensors() {
	c := &m.config
	c.ScaledLayers = m.has(arch.Tensor{Role: arch.LayerScale})
	if len(c.FullLayers) > 0 {
		c.Full.KeysAsValues = !m.has(arch.Tensor{Role: arch.Value, Layer: c.FullLayers[0]})
	}
}

// isBypassed reports whether a tensor would make keys or values in a layer that borrows them.
func (m *ggufModel) isBypassed(name string) bool {
	for layer := m.config.PromptLayers(); layer < m.config.Layers; layer++ {
		for _, role := range []arch.Role{arch.Key, arch.Value, arch.KeyNorm} {
			if name == GGUFName(arch.Tensor{Role: role, Layer: layer}) {
				return true
			}
		}
	}
	return false
}

// divisorNames lists the tensors that may divide RoPE's frequencies. A second is for short contexts.
func (m *ggufModel) divisorNames() []string {
	switch {
	case m.keys.gpt2:
		return nil
	case m.keys.fusedMLP:
		return []string{"rope_factors_long.weight", "rope_factors_short.weight"}
	}
	return []string{"rope_freqs.weight"}
}

func (m *ggufModel) readDivisors() (err error) {
	c := &m.config
	pairs := c.Rotated() / 2
	if c.Full.HeadDim != 0 {
		pairs = c.Full.HeadDim / 2
	}
	var lists [2][]float32
	for i, name := range m.divisorNames() {
		if lists[i], err = readDivisors(m.stored[name], pairs); err != nil {
			return err
		}
	}
	if c.Full.HeadDim != 0 {
		c.Full.StillPairs, err = stillPairs(lists[0])
		return err
	}
	if c.RopeDivisors, c.ShortDivisors = lists[0], lists[1]; c.ShortDivisors == nil {
		c.ShortContext = 0
	}
	return nil
}

// stillPairs reads Gemma's divisors, which leave the first pairs alone and are so large that they stop the others.
func stillPairs(divisors []float32) (int, error) {
	const stopping = 1e20
	for len(divisors) > 0 && divisors[0] == 1 {
		divisors = divisors[1:]
	}
	if len(divisors) > 0 && slices.Min(divisors) < stopping {
		return 0, unsupported("rope_freqs.weight's value", slices.Min(divisors), "only ones there, and then 1e30")
	}
	return len(divisors), nil
}

func readDivisors(s stored, count int) ([]float32, error) {
	if s.file == nil {
		return nil, nil
	}
	if s.DType != arch.F32 || !slices.Equal(s.Shape, []int64{int64(count)}) {
		return nil, fmt.Errorf("%s must be %d values in F32, not %v in %s: %s", s.name, count, s.Shape, s.DType, reconvert)
	}
	divisors := make([]float32, count)
	if err := binary.Read(io.NewSectionReader(s.file, s.Offsets[0], s.Offsets[1]-s.Offsets[0]), binary.LittleEndian, divisors); err != nil {
		return nil, err
	}
	for _, divisor := range divisors {
		if !(divisor > 0 && divisor <= math.MaxFloat32) {
			return nil, fmt.Errorf("%s holds %v: %s", s.name, divisor, reconvert)
		}
	}
	return divisors, nil
}
