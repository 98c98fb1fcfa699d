package arch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// Taps is the number of tokens that a recurrent layer's convolution spans. A shorter one is padded with zeros.
	Taps = 4
	// MaxDeltaDim is the largest head of a recurrent layer.
	MaxDeltaDim = 256
	// MaxStateDrafts is the most drafts that a slot can log.
	MaxStateDrafts = 256
)

// DeltaShape describes a Gated DeltaNet. Consecutive value heads share a key head, in groups of equal size.
type DeltaShape struct {
	KeyHeads   int `json:"key_heads"`
	ValueHeads int `json:"value_heads"`
	KeyDim     int `json:"key_dim"`
	ValueDim   int `json:"value_dim"`
	Taps       int `json:"taps"`
	// TiledOutput says that DeltaOutput's columns come in the order of Tiled. A file's blocks may span two heads,
	// so a source cannot put them in order as it does rows.
	TiledOutput bool `json:"tiled_output,omitempty"`
}

// Group is the number of value heads that share a key head.
func (d DeltaShape) Group() int { return d.ValueHeads / d.KeyHeads }

// Tiled is a value head's place in the order that has the first head of every group, then the second, and so on.
func (d DeltaShape) Tiled(head int) int { return head%d.Group()*d.KeyHeads + head/d.Group() }

// IsRecurrent reports whether a sequence has a recurrent state besides its pages.
func (c Config) IsRecurrent() bool { return len(c.RecurrentLayers) > 0 }

func (c Config) recurs(layer int) bool {
	_, found := slices.BinarySearch(c.RecurrentLayers, layer)
	return found
}

// Pieces numbers the recurrent layers among a run of layers. Each has one piece of a sequence's state.
func (c Config) Pieces(layers layout.Span) layout.Span {
	from, _ := slices.BinarySearch(c.RecurrentLayers, layers.From)
	to, _ := slices.BinarySearch(c.RecurrentLayers, layers.To)
	return layout.Span{From: from, To: to}
}

// StateShape is one recurrent layer's part of a slot, for some heads. Its sizes count float32 values, padding included.
//
// The part starts with each value head's state, as [Block columns][key dimension][column]. The history follows, which
// is the convolution's last Taps-1 inputs, each a row of queries, keys and values. Those two make a stored piece.
// The log comes last. It has a row for each draft: the convolution's input, and then the Gates.
type StateShape struct {
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	// Gates is the width of the decays and the strengths together. Each has a value for every head of the model.
	Gates  int
	Drafts int
}

// HeadValues is the size of one value head's state.
func (s StateShape) HeadValues() int { return s.KeyDim * s.ValueDim }

// Channels is the width of the convolution.
func (s StateShape) Channels() int { return 2*s.KeyHeads*s.KeyDim + s.ValueHeads*s.ValueDim }

// HistoryAt is where the history starts.
func (s StateShape) HistoryAt() int { return s.ValueHeads * s.HeadValues() }

// LogAt is where the log starts.
func (s StateShape) LogAt() int { return s.HistoryAt() + (Taps-1)*s.Channels() }

// LogWidth is the size of a row of the log.
func (s StateShape) LogWidth() int { return s.Channels() + s.Gates }

// Values is the size of the whole part.
func (s StateShape) Values() int { return s.LogAt() + s.Drafts*s.LogWidth() }

func (d DeltaShape) state(keyHeads, valueHeads, drafts int) StateShape {
	return StateShape{
		KeyHeads: keyHeads, ValueHeads: valueHeads, KeyDim: Padded(d.KeyDim), ValueDim: Padded(d.ValueDim),
		Gates: 2 * Padded(d.ValueHeads), Drafts: drafts,
	}
}

func (d DeltaShape) wholeState() StateShape { return d.state(d.KeyHeads, d.ValueHeads, 0) }

const floatBytes = 4

// StatePieces is the number of pieces in which a state is stored.
func (c Config) StatePieces() int { return len(c.RecurrentLayers) }

// StatePieceBytes is the size of a piece as it is stored: every head of one layer, whatever the layout.
func (c Config) StatePieceBytes() int { return floatBytes * c.Delta.wholeState().LogAt() }

// WholeStateBytes is the size of all pieces.
func (c Config) WholeStateBytes() int64 { return int64(c.StatePieces()) * int64(c.StatePieceBytes()) }

// OwnedPieces is the pieces of this rank's stage.
func (s Spec) OwnedPieces() layout.Span { return s.Config.Pieces(s.Owned().Layers) }

// StateShape describes this rank's part of one layer of a slot.
func (s Spec) StateShape() StateShape {
	owned := s.Owned()
	return s.Config.Delta.state(owned.KeyHeads.Len(), owned.ValueHeads.Len(), s.StateDrafts)
}

// StateBytes is the memory of this rank's part of one slot.
func (s Spec) StateBytes() int64 {
	return floatBytes * int64(s.OwnedPieces().Len()) * int64(s.StateShape().Values())
}

// StateRuns is where this rank's part lies in a whole piece, as runs of bytes. Ranks that share a key head both have it.
func (s Spec) StateRuns() []layout.Span {
	owned, whole := s.Owned(), s.Config.Delta.wholeState()
	runs := []layout.Span{owned.ValueHeads.Times(whole.HeadValues())}
	keys, keysWidth := owned.KeyHeads.Times(whole.KeyDim), whole.KeyHeads*whole.KeyDim
	for row := range Taps - 1 {
		start := whole.HistoryAt() + row*whole.Channels()
		runs = append(runs, keys.Plus(start), keys.Plus(start+keysWidth), owned.ValueHeads.Times(whole.ValueDim).Plus(start+2*keysWidth))
	}
	for i := range runs {
		runs[i] = runs[i].Times(floatBytes)
	}
	return runs
}

func checkRecurrence(c Config) error {
	d, layers := c.Delta, c.RecurrentLayers
	within := func(value, most int) bool { return 1 <= value && value <= most }
	switch {
	case c.GatedAttention && (c.QKVBias || c.LateLayers > 0):
		return errors.New("gated attention can be served only without biases and late layers")
	case !c.IsRecurrent() && d == DeltaShape{}:
	case !c.IsRecurrent() || !slices.IsSorted(layers) || len(slices.Compact(slices.Clone(layers))) < len(layers) ||
		layers[0] < 0 || layers[len(layers)-1] >= c.Layers:
		return fmt.Errorf("the recurrent layers are not a rising list of some of the %d", c.Layers)
	case len(layers) == c.Layers || c.LateLayers > 0:
		return errors.New("recurrent layers can be served only beside at least one layer of attention, and without late layers")
	case !within(d.ValueHeads, 1<<10) || !within(d.KeyHeads, d.ValueHeads) || d.ValueHeads%d.KeyHeads != 0:
		return fmt.Errorf("a recurrent layer's %d value heads cannot share %d key heads evenly", d.ValueHeads, d.KeyHeads)
	case !within(d.KeyDim, MaxDeltaDim) || !within(d.ValueDim, MaxDeltaDim):
		return fmt.Errorf("a recurrent layer's heads have the sizes %d and %d, and only 1 to %d can be served", d.KeyDim, d.ValueDim, MaxDeltaDim)
	case !within(d.Taps, Taps):
		return fmt.Errorf("a recurrent layer's convolution spans %d tokens, and only 1 to %d can be served", d.Taps, Taps)
	}
	return nil
}

func (s Spec) checkStates() error {
	if s.StateDrafts < 0 || s.StateDrafts > MaxStateDrafts {
		return fmt.Errorf("a recurrent state can log 0 to %d drafts, not %d: lower num_speculative_tokens", MaxStateDrafts, s.StateDrafts)
	}
	if most := min(addressable/max(s.StateBytes(), 1), 1<<20); s.States < 0 || int64(s.States) > most {
		return fmt.Errorf("%d slots for recurrent state are not between 0 and %d: lower --max-num-seqs or --ctx-checkpoints", s.States, most)
	}
	return nil
}
