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
)

// FeedForward is the part of a layer that works on each token alone.
type FeedForward uint8

// The kinds of feed-forward part.
const (
	// DenseMLP is one MLP for all tokens.
	DenseMLP FeedForward = iota
	// MixtureOfExperts sends each token to a few of many MLPs.
	MixtureOfExperts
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
	if c.HasExperts(number) {
		l.FeedForward = MixtureOfExperts
	}
	if !slices.Contains(c.FullLayers, number) {
		l.Window = c.Window
	}
	return l
}

// HasExperts reports whether a layer has experts in place of one MLP.
func (c Config) HasExperts(layer int) bool {
	return c.Experts > 0 && !slices.Contains(c.DenseLayers, layer)
}
