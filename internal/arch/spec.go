package arch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/layout"
)

// Spec says what one rank holds.
type Spec struct {
	Config       Config
	Quantization string // one of Quantizations, or empty to keep the stored precision
	KVFormat     KVFormat
	Layout       layout.Layout
	Rank         int
	Pages        int
	// WindowPages counts the windowed pages, which hold the layers with a sliding window and have numbers of their own.
	// If it is zero, the other pages hold those layers too.
	WindowPages int
	// States is the number of slots for recurrent state. Each can log StateDrafts drafts.
	States, StateDrafts int
	// SharesVocabulary says that an MTP head uses the embedding and the output head of its model, and holds neither.
	SharesVocabulary bool
}

// addressable bounds the bytes of a pool.
const addressable = 1 << 46

// Check refuses what cannot be served, with the cause and the fix. The other methods assume that it passes.
func (s Spec) Check() error {
	if s.Quantization != "" && !slices.Contains(Quantizations(), s.Quantization) {
		return fmt.Errorf("unknown quantization %q: set --quantization to one of %s, or leave it out",
			s.Quantization, strings.Join(Quantizations(), ", "))
	}
	if err := s.KVFormat.Check(); err != nil {
		return err
	}
	if err := cmp.Or(checkConfig(s.Config), checkPooling(s.Config), checkVariants(s.Config)); err != nil {
		return fmt.Errorf("%w: check the model's config.json", err)
	}
	if err := s.Layout.Check(s.Config.Shape()); err != nil {
		return err
	}
	if s.Rank < 0 || s.Rank >= s.Layout.Ranks() {
		return fmt.Errorf("there is no rank %d in a layout of %d (%s)", s.Rank, s.Layout.Ranks(), s.Layout)
	}
	if most := min(addressable/s.WindowPageBytes(), 1<<31-1); s.WindowPages < 0 || int64(s.WindowPages) > most {
		return fmt.Errorf("%d windowed pages are not between 0 and %d: change --num-gpu-blocks-override", s.WindowPages, most)
	}
	if most := min(addressable/s.PageBytes(), 1<<31-1); s.Pages < 0 || int64(s.Pages) > most {
		return fmt.Errorf("%d pages of KV cache are not between 0 and %d: change --num-gpu-blocks-override", s.Pages, most)
	}
	return s.checkStates()
}

func checkConfig(c Config) error {
	// The limits are far above any real model's, and keep every product of sizes from overflowing.
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{"number of layers", c.Layers, 1 << 12}, {"hidden size", c.Hidden, 1 << 18},
		{"number of attention heads", c.Heads, 1 << 12}, {"number of KV heads", c.KVHeads, c.Heads},
		{"head size", c.HeadDim, MaxHeadDim}, {"MLP size", mlpSize(c), 1 << 20},
		{"vocabulary size", c.Vocab, 1 << 24}, {"context length", c.Context, 1 << 30},
	} {
		if size.value < 1 || size.value > size.most {
			return fmt.Errorf("the %s is %d, and only 1 to %d can be served", size.name, size.value, size.most)
		}
	}
	for _, dtype := range c.StoredTypes() {
		if dtype.BlockBytes() == 0 {
			return fmt.Errorf("some weights are %.20q, and only %s can be served", dtype, DTypes())
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("%d attention heads cannot share %d KV heads evenly", c.Heads, c.KVHeads)
	case !(c.NormEpsilon >= 0):
		return fmt.Errorf("the norms' epsilon is %v, which is not zero or more", c.NormEpsilon)
	case c.Window < 0:
		return fmt.Errorf("the attention window is %d, which is not zero or more", c.Window)
	case c.LateLayers < 0 || c.LateLayers > c.Layers:
		return fmt.Errorf("%d of %d layers cannot be SwiftKV's late ones", c.LateLayers, c.Layers)
	case c.SharedMLP < 0 || c.SharedMLP > 1<<20 || c.SharedMLP > 0 && c.Experts == 0:
		return fmt.Errorf("a shared expert of the size %d cannot be served beside %d experts", c.SharedMLP, c.Experts)
	case c.Experts == 0:
	case c.ActiveExperts < 1 || c.ActiveExperts > c.Experts || c.Experts > 1<<12 || c.ExpertMLP < 1 || c.ExpertMLP > 1<<20:
		return fmt.Errorf("a token cannot go to %d of %d experts of the size %d", c.ActiveExperts, c.Experts, c.ExpertMLP)
	case !c.GatedMLP || c.MLPBias:
		return errors.New("experts can be served only with a gate, and not beside MLPs with biases")
	}
	return cmp.Or(checkRope(c), checkRecurrence(c))
}

func checkVariants(c Config) error {
	isPlain := !c.Encoder && !c.IsRecurrent() && c.LateLayers == 0 && !c.MTP && !c.GatedAttention && c.SharedMLP == 0
	switch {
	case !c.HasVariants():
		return nil
	case !isPlain || !c.GatedMLP || c.Gating > ClampedSwiGLU || c.ValueNorm && !c.HeadNorm || c.ParallelMLP && !c.PostNorms:
		return errors.New("no architecture that can be served has these settings together")
	case c.LayerInput < 0 || c.LayerInput > 1<<12 || c.LayerInput%Block != 0:
		return fmt.Errorf("each layer's input has the size %d, which is not a multiple of %d up to 4096", c.LayerInput, Block)
	case !(c.LogitCap >= 0 && c.ScoreScale >= 0 && c.EmbeddingScale >= 0):
		return fmt.Errorf("the cap on logits (%v) and the scales of scores (%v) and embeddings (%v) cannot be negative", c.LogitCap, c.ScoreScale, c.EmbeddingScale)
	case c.BorrowingLayers < 0 || c.BorrowingLayers >= c.Layers || c.boundLayers() >= c.Layers:
		return fmt.Errorf("the last %d of %d layers have no earlier layer of each kind to share keys and values with", c.BorrowingLayers, c.Layers)
	case c.Full != FullAttention{}:
		return checkConfig(c.WithFull())
	}
	return nil
}

// mlpSize may be that of the experts, where no layer is without them.
func mlpSize(c Config) int {
	if c.MLP == 0 && c.Experts > 0 && len(c.DenseLayers) == 0 {
		return c.ExpertMLP
	}
	return c.MLP
}

func checkRope(c Config) error {
	inRange := func(least, most float32) bool { return least >= 0.5 && most < 1e30 }
	switch s := c.RopeScaling; {
	case c.RopeTheta != 0 && !(c.RopeTheta >= 1 && c.RopeTheta < 1e30):
		return fmt.Errorf("the RoPE base is %v, which is not between 1 and 1e30", c.RopeTheta)
	case c.RotaryDim < 0 || c.RotaryDim > c.HeadDim || c.RotaryDim%2 != 0:
		return fmt.Errorf("RoPE cannot turn %d of a head's %d dimensions in pairs", c.RotaryDim, c.HeadDim)
	case c.StillPairs < 0 || c.StillPairs > c.Rotated()/2:
		return fmt.Errorf("RoPE cannot leave %d of %d pairs still", c.StillPairs, c.Rotated()/2)
	case c.RopeTheta != 0 && c.Rotated()%2 != 0:
		return fmt.Errorf("RoPE turns pairs of dimensions, but the head size is %d", c.HeadDim)
	case len(c.RopeDivisors) != 0 && (len(c.RopeDivisors) != c.Rotated()/2 || !inRange(slices.Min(c.RopeDivisors), slices.Max(c.RopeDivisors))):
		return fmt.Errorf("RoPE's %d divisors are not %d numbers between 0.5 and 1e30", len(c.RopeDivisors), c.Rotated()/2)
	case s.Factor != 0 && !inRange(float32(s.Factor), float32(s.Factor)):
		return fmt.Errorf("the RoPE scaling factor is %v, which is not between 0.5 and 1e30", s.Factor)
	case s.FastTurns != 0 && !(s.FastTurns > 0 && s.SlowTurns > 0 && s.Factor > 0 && s.OriginalContext > 0 && c.RopeTheta > 1):
		return fmt.Errorf("YaRN needs positive settings and a RoPE base above 1, not %+v and %v", s, c.RopeTheta)
	case s.FastTurns == 0 && s.OriginalContext != 0 && !(0 < s.LowFreqFactor && s.LowFreqFactor < s.HighFreqFactor):
		return fmt.Errorf("RoPE's frequency factors are %v and %v, which are not positive and rising", s.LowFreqFactor, s.HighFreqFactor)
	}
	return nil
}

// AttentionCost is the cost of attending to one position, as a fraction of the cost of a token's matrices.
// A token that skips the late layers saves on both alike, and a window only makes it an overestimate.
func (s Spec) AttentionCost() float64 {
	c := s.Config
	attention := float64(2*c.Heads*c.HeadDim) * c.attendingShare()
	if s.Quantization != "" && s.Quantization != "fp8" || c.DType.Quantized() && c.DType != F8_E4M3 {
		attention *= 3 // it is computed in floats, where the matrices are in integers
	}
	return attention / c.layerProducts()
}

// ScoreCost is the cost of one position's logits and their logprobs, as a fraction of the cost of a token's matrices.
func (c Config) ScoreCost() float64 {
	// Normalizing and ranking one logit takes about as long as this many products of a matrix.
	const productsPerLogit = 256
	return float64(c.Vocab) * float64(c.Hidden+productsPerLogit) / (float64(c.Layers) * c.layerProducts())
}

// layerProducts counts the multiplications of one token by an average layer's matrices.
func (c Config) layerProducts() float64 {
	inner := 0
	for layer := range c.Layers {
		if c.HasExperts(layer) {
			inner += c.ActiveExperts*c.ExpertMLP + c.SharedMLP
		}
		if c.has(Up, layer) {
			inner += c.At(layer).Inner()
		}
	}
	attention := (2*c.Heads + 2*c.KVHeads) * c.HeadDim
	if c.GatedAttention {
		attention += c.Heads * c.HeadDim
	}
	recurrence := 2*c.Delta.KeyHeads*c.Delta.KeyDim + 3*c.Delta.ValueHeads*c.Delta.ValueDim
	mixer := float64(attention)*c.attendingShare() + float64(recurrence)*(1-c.attendingShare())
	return float64(c.Hidden) * (mixer + float64(3*inner/c.Layers))
}

// attendingShare is the fraction of the layers that have attention.
func (c Config) attendingShare() float64 {
	return 1 - float64(len(c.RecurrentLayers))/float64(c.Layers)
}

// Owned is what the rank computes in a tensor-parallel step.
func (s Spec) Owned() layout.Share { return s.Layout.Owned(s.Config.Shape(), s.Rank) }

// Held is the part of the weights that the rank loads.
func (s Spec) Held() layout.Share { return s.Layout.Held(s.Config.Shape(), s.Rank) }
