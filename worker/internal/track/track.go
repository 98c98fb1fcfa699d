// Package track records where a rank is, for its heartbeats and the flight recorder.
package track

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// Past this many finished steps that no heartbeat has carried, the later ones go unreported.
const maxUnreported = 512

// Tracker is written by the goroutine that computes, and read by the one that beats.
type Tracker struct {
	moves atomic.Uint64

	mu         sync.Mutex
	position   report.Position
	step       report.RankStep
	segments   []report.Segment // of the current or last step
	unreported []report.RankStep
}

// New starts idle.
func New() *Tracker {
	t := &Tracker{}
	t.Reset(0)
	return t
}

// Reset starts an epoch, whose first step follows lastStep.
func (t *Tracker) Reset(lastStep uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.position = report.Position{
		Site: fault.Site{Layer: fault.NoLayer}, Since: report.At(time.Now()),
		WaitingFor: fault.NoRank, Received: lastStep, Finished: lastStep,
	}
	t.segments, t.unreported = t.segments[:0], nil
}

// Moved counts progress that is not a change of phase, such as bytes that arrived.
func (t *Tracker) Moved() { t.moves.Add(1) }

// Moves counts all progress so far.
func (t *Tracker) Moves() uint64 { return t.moves.Load() }

// Received notes that a step's frame has arrived.
func (t *Tracker) Received(step uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.position.Received = max(t.position.Received, step)
}

// Begin starts a step.
func (t *Tracker) Begin(rank int, step uint64) {
	t.Moved()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.position.Site, t.position.Since = fault.Site{Step: step, Layer: fault.NoLayer}, report.At(time.Now())
	t.step, t.segments = report.RankStep{Step: step, Rank: rank, Start: t.position.Since}, t.segments[:0]
}

// Enter ends the current phase and starts another.
func (t *Tracker) Enter(layer int, phase fault.Phase) {
	t.Moved()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.enter(layer, phase)
}

func (t *Tracker) enter(layer int, phase fault.Phase) {
	at, now := &t.position, report.At(time.Now())
	if at.Step != 0 && at.Phase != fault.Idle {
		t.segments = append(t.segments, report.Segment{Layer: at.Layer, Phase: at.Phase, Start: at.Since, End: now})
	}
	at.Layer, at.Phase, at.Since, at.WaitingFor = layer, phase, now, fault.NoRank
}

// Locate changes the current place without starting a phase. It is for a device that is behind the calls that it was given.
func (t *Tracker) Locate(layer int, phase fault.Phase) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.position.Step != 0 {
		t.position.Layer = layer
		t.position.Phase = phase
	}
}

// Wait notes which rank holds up the current collective.
func (t *Tracker) Wait(rank int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.position.WaitingFor = rank
}

// Exchanged counts a collective that moved data.
func (t *Tracker) Exchanged(sentBytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.step.Exchanges++
	t.step.SentBytes += int64(sentBytes)
}

// End finishes the step. The segments are valid until the next Begin.
func (t *Tracker) End() (report.RankStep, []report.Segment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.enter(fault.NoLayer, fault.Idle)
	t.step.End = t.position.Since
	for _, segment := range t.segments {
		if segment.Phase.IsCollective() {
			t.step.Waited += segment.Length()
		}
		if segment.Length() >= t.step.Longest.Length() {
			t.step.Longest = segment
		}
	}
	t.position.Finished, t.position.Step = t.step.Step, 0
	if len(t.unreported) < maxUnreported {
		t.unreported = append(t.unreported, t.step)
	}
	return t.step, t.segments
}

// Site is the current place.
func (t *Tracker) Site() fault.Site {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.position.Site
}

// Report gives the position, and the steps finished since the last Report.
func (t *Tracker) Report() (report.Position, []report.RankStep) {
	t.mu.Lock()
	defer t.mu.Unlock()
	steps := t.unreported
	t.unreported = nil
	return t.position, steps
}

// Segments copies the finished phases of the current or last step.
func (t *Tracker) Segments() []report.Segment {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.segments)
}
