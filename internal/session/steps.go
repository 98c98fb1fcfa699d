package session

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
)

// StepOrder checks that a rank runs each step of its epoch once, and in order. It is separate from Machine because
// steps go straight to the rank's goroutine, and never wait for the control loop.
type StepOrder struct {
	epoch uint64
	rank  int
	due   uint64
}

// NewStepOrder expects the first step of an assignment.
func NewStepOrder(assignment *wire.Assignment) StepOrder {
	return StepOrder{epoch: assignment.Epoch, rank: assignment.Rank, due: assignment.FirstStep}
}

// Admit reports whether the rank is to run this step now. A repeated or late step, or one of another epoch, is skipped.
// A step that comes too early shows that the one before it was lost, and the rank must then fail with that trouble.
func (o *StepOrder) Admit(step *wire.Step) (run bool, trouble *fault.Error) {
	if step.Epoch != o.epoch || step.Number < o.due {
		return false, nil
	}
	if step.Number > o.due {
		return false, &fault.Error{
			Rank:   o.rank,
			Site:   fault.Site{Step: o.due, Layer: fault.NoLayer},
			Cause:  fault.FrameLost,
			Detail: fmt.Sprintf("step %d arrived in its place", step.Number),
		}
	}
	o.due++
	return true, nil
}
