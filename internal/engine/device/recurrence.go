package device

import "github.com/lockstep/lockstep/internal/layout"

// States holds slots of recurrent state, each with a part for every layer as arch.StateShape describes.
// They enter and leave it in order with the operations.
type States interface {
	// Copy sets all of one slot to another.
	Copy(dst, src int32)
	// Export appends one layer of a slot to dst, without its log.
	Export(dst []byte, slot int32, layer int) ([]byte, error)
	// Import sets one layer of a slot to the runs of the data, joined.
	Import(slot int32, layer int, data []byte, runs []layout.Span) error
}

// Recurrence describes one layer's Gated DeltaNet on one rank. A row of its input has the value heads' output gates,
// and then what a row of the log has: queries, keys and values, and the inputs of every head's decay and strength.
type Recurrence struct {
	States States
	Layer  int
	KeyDim int // KeyDim does not count the padding.
	// FirstHead is the model's number for the rank's first value head.
	FirstHead int
	// Groups has the value heads that use each of the rank's key heads.
	Groups []layout.Span
	// Taps has the convolution's weights as [tap][channel]. Rate and Bias have a value for every head of the model.
	Taps, Rate, Bias Tensor
	Norm             *Norm
}

// StateRun is consecutive tokens of one sequence. Its steps are the replayed rows of its log, and then its tokens.
type StateRun struct {
	Slot int32
	// Fresh starts from zeros, whatever the slot holds.
	Fresh    bool
	Replayed int
	// Row is the first token's, in the input and in the result.
	Row, Tokens int
	// The last Drafts tokens replace the log, and do not change the slot's state.
	Drafts int
	// Saves are in rising order.
	Saves []StateSave
}

// StateSave copies the state after so many of a run's steps to another slot.
type StateSave struct {
	Steps int
	Slot  int32
}

// Steps counts the replayed rows and the tokens.
func (r *StateRun) Steps() int { return r.Replayed + r.Tokens }

// Committed counts the steps that change the slot's state.
func (r *StateRun) Committed() int { return r.Steps() - r.Drafts }

// Stretch gives the steps from one on, and at most so many, before the state must next be saved or left in its slot.
func (r *StateRun) Stretch(from, most int) layout.Span {
	to := min(from+most, r.Steps())
	if from < r.Committed() {
		to = min(to, r.Committed())
	}
	for _, save := range r.Saves {
		if from < save.Steps {
			return layout.Span{From: from, To: min(to, save.Steps)}
		}
	}
	return layout.Span{From: from, To: to}
}

// SavedAfter gives the slot, if there is one, to which the state goes after so many steps.
func (r *StateRun) SavedAfter(steps int) (slot int32, ok bool) {
	for _, save := range r.Saves {
		if save.Steps == steps {
			return save.Slot, true
		}
	}
	return 0, false
}
