package arch

import "slices"

// Mixer is the part of a layer through which a token sees the tokens before it.
type Mixer uint8

// The kinds of mixer.
const (
	// Attention takes its queries, keys and values from the layer's own input.
	Attention Mixer = iota
	// LateAttention takes its keys and values from the state that entered the first such layer (SwiftKV).
	LateAttention
	// Recurrence is a Gated DeltaNet, which keeps a state of a fixed size in place of keys and values.
	Recurrence
	// BorrowingAttention has only queries, and attends to the keys and values of its Lender.
	BorrowingAttention
)

// FeedForward is the part of a layer that works on each token alone.
type FeedForward uint8

// The kinds of feed-forward part.
const (
	// DenseMLP is one MLP for all tokens.
	DenseMLP FeedForward = iota
	// MixtureOfExperts sends each token to a few of many MLPs.
	MixtureOfExperts
	// MLPAndExperts is the sum of both.
	MLPAndExperts
)

// Layer describes one layer of the decoder.
type Layer struct {
	Mixer       Mixer
	FeedForward FeedForward
	// Window is how many positions a query sees, its own included. Zero means all of them.
	Window int
}

// Layer describes the layer with the given number.
func (c Config) Layer(number int) Layer {
	var l Layer
	if number >= c.EarlyLayers() {
		l.Mixer = LateAttention
	}
	if c.recurs(number) {
		l.Mixer = Recurrence
	}
	if c.borrows(number) {
		l.Mixer = BorrowingAttention
	}
	switch {
	case c.HasExperts(number) && c.ParallelMLP:
		l.FeedForward = MLPAndExperts
	case c.HasExperts(number):
		l.FeedForward = MixtureOfExperts
	}
	l.Window = c.window(number)
	return l
}

func (c Config) window(layer int) int {
	if slices.Contains(c.FullLayers, layer) {
		return 0
	}
	return c.Window
}

// FullAttention has the settings in which the layers without a window differ from the others.
type FullAttention struct {
	KVHeads     int         `json:"kv_heads"`
	HeadDim     int         `json:"head_dim"`
	RopeTheta   float64     `json:"rope_theta"`
	RopeScaling RopeScaling `json:"rope_scaling"`
	StillPairs  int         `json:"still_pairs,omitempty"`
	// KeysAsValues projects the values with the matrix of the keys.
	KeysAsValues bool `json:"keys_as_values,omitempty"`
}

// UsesFull reports whether Full describes a layer.
func (c Config) UsesFull(layer int) bool { return c.Full.HeadDim != 0 && c.window(layer) == 0 }

// At is the model as one layer sees it. Only its result gives that layer's heads, its RoPE and the size of its MLP.
func (c Config) At(layer int) Config {
	c.WideMLP = c.WideMLP && c.borrows(layer)
	if c.UsesFull(layer) {
		return c.WithFull()
	}
	return c
}

// WithFull puts the settings of Full in place of those of the layers with a window.
func (c Config) WithFull() Config {
	c.KVHeads = c.Full.KVHeads
	c.HeadDim = c.Full.HeadDim
	c.RopeTheta = c.Full.RopeTheta
	c.RopeScaling = c.Full.RopeScaling
	c.StillPairs = c.Full.StillPairs
	return c
}

// PromptLayers counts the layers that a token goes through if it needs no logits, apart from SwiftKV's keys and values.
func (c Config) PromptLayers() int { return c.EarlyLayers() - c.BorrowingLayers }

func (c Config) borrows(layer int) bool { return layer >= c.Layers-c.BorrowingLayers }

// Lender is the layer whose keys and values a layer attends to, or -1 if a borrowing layer has none.
func (c Config) Lender(layer int) int {
	lender := min(layer, c.Layers-c.BorrowingLayers-1)
	for lender >= 0 && c.window(lender) != c.window(layer) {
		lender--
	}
	return lender
}

// boundLayers counts the layers after the first lender. Keys and values never cross from one stage to another.
func (c Config) boundLayers() (bound int) {
	for layer := c.Layers - c.BorrowingLayers; layer < c.Layers; layer++ {
		bound = max(bound, c.Layers-1-c.Lender(layer))
	}
	return bound
}

// HasExperts reports whether a layer has experts in place of one MLP.
func (c Config) HasExperts(layer int) bool {
	return c.Experts > 0 && !slices.Contains(c.DenseLayers, layer)
}
