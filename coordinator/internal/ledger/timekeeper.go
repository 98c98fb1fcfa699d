package ledger

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

// A queued request names up to this many of those that run.
const maxBehind = 3

// Timekeeper writes the ledgers of the requests that the engine has. It belongs to the step loop, and everything in one
// turn happens at the instant at which the turn began. A turn's work grows with the running requests, and not with the queue.
type Timekeeper struct {
	book   *Book
	now    instant
	groups []group
	// nowhere is the group of requests that have none.
	nowhere group

	stays map[*Stay]struct{}
	// polled has the stays whose standing is read after each turn. It lacks those that wait in a queue to start.
	polled []*Stay
}

// NewTimekeeper is for a server with so many groups.
func NewTimekeeper(book *Book, groups int) *Timekeeper {
	return &Timekeeper{book: book, groups: make([]group, groups), stays: map[*Stay]struct{}{}}
}

// BeginTurn must come first in each turn of the loop. It returns the length of the pause before the turn, if there was one.
func (k *Timekeeper) BeginTurn(now time.Time) (pause time.Duration) {
	before := k.now.paused
	k.now = k.book.pauses.turn(now)
	return k.now.paused - before
}

// EndTurn must come last. The function says which limit keeps a group's queue from moving.
func (k *Timekeeper) EndTurn(limit func(group int) report.Cause) {
	var queued []*Stay
	k.polled = slices.DeleteFunc(k.polled, func(s *Stay) bool {
		if !s.hasEnded && !s.isLoading {
			k.poll(s)
		}
		isQueued := !s.hasEnded && !s.hasStarted && s.cause.IsQueue()
		if isQueued {
			queued = append(queued, s)
		}
		s.isPolled = !s.hasEnded && !isQueued
		return !s.isPolled
	})
	k.noteQueued(queued)
	for i := range k.groups {
		if g := &k.groups[i]; g.queued > 0 {
			g.setLimit(limit(i), k.now.at)
		}
	}
}

func (k *Timekeeper) poll(s *Stay) {
	cause, index := s.job.Standing()
	g := &k.nowhere
	if index >= 0 {
		g = &k.groups[index]
	}
	if cause != s.cause || g != s.group {
		k.move(s, cause, g)
	}
}

// move changes a stay's standing.
func (k *Timekeeper) move(s *Stay, cause report.Cause, g *group) {
	s.settle(k.now)
	if s.cause.IsQueue() {
		s.group.queued--
	}
	if cause.IsQueue() {
		g.queued++
	}
	if cause == report.Prefill || cause == report.Decode {
		s.isRecovering = false
	}
	s.cause = cause
	s.group = g
	s.seen = g.read(k.now.at)
}

// noteQueued tells the requests that have just been queued what they are behind.
func (k *Timekeeper) noteQueued(stays []*Stay) {
	if len(stays) == 0 {
		return
	}
	running := map[*group][]string{}
	for _, s := range k.polled {
		if len(running[s.group]) < maxBehind {
			running[s.group] = append(running[s.group], s.id)
		}
	}
	later := map[*group]int{}
	for _, s := range slices.Backward(stays) {
		later[s.group]++
		s.noteQueue(running[s.group], s.group.queued-later[s.group])
	}
}

func (k *Timekeeper) startPolling(s *Stay) {
	if !s.isPolled {
		s.isPolled = true
		k.polled = append(k.polled, s)
	}
}

// Follow takes over the ledger of a request that is submitted, until End.
func (k *Timekeeper) Follow(l *Ledger, id string, job Job, promptTokens int) *Stay {
	s := &Stay{ledger: l, job: job, id: id, cause: report.Reading, group: &k.nowhere}
	l.enter(s, k.now, promptTokens)
	k.stays[s] = struct{}{}
	k.startPolling(s)
	return s
}

// Started notes that one of a request's sequences has left the queue.
func (k *Timekeeper) Started(s *Stay) {
	s.settle(k.now)
	s.noteStart()
	k.startPolling(s)
}

// End gives a request's ledger back to its handler.
func (k *Timekeeper) End(s *Stay) {
	k.move(s, report.Replying, &k.nowhere)
	s.hasEnded = true
	delete(k.stays, s)
	s.ledger.leave(s)
}

// Chunk is a request's tokens in a step.
type Chunk struct {
	Stay   *Stay
	Tokens int
}

// StepSent notes a step, which also brings so many tokens from the stores.
func (k *Timekeeper) StepSent(group int, chunks []Chunk, loadedTokens int) {
	g := &k.groups[group]
	sent := step{sent: k.now, held: g.clocks.held, stays: make([]*Stay, 0, len(chunks))}
	tokens := 0
	for _, c := range chunks {
		if c.Stay.tokens == 0 {
			sent.stays = append(sent.stays, c.Stay)
		}
		c.Stay.tokens += c.Tokens
		tokens += c.Tokens
	}
	for _, s := range sent.stays {
		s.settle(k.now)
		s.steps++
		s.share = float64(s.tokens) / float64(tokens)
		s.isLoading = s.cause == report.Restoring && loadedTokens > s.tokens
		s.tokens = 0
	}
	sent.isSmall = tokens > 0 && tokens <= smallStepTokens
	g.inFlight = append(g.inFlight, sent)
}

// StepDone notes the answer to a group's oldest step. It returns how much of the step the coordinator was paused for,
// and the rank that stood still in it, or nil.
func (k *Timekeeper) StepDone(group int) (paused report.Micros, holdup *report.Holdup) {
	g := &k.groups[group]
	done := g.inFlight[0]
	g.inFlight = slices.Delete(g.inFlight, 0, 1)
	took := k.now.at.Sub(done.sent.at)
	if done.isSmall && (g.quickest == 0 || took < g.quickest) {
		g.quickest = took
	}
	k.land(done)
	if held := min(took, g.clocks.held-done.held); held > 0 {
		holdup = new(g.holder)
		holdup.Took = micros(held)
	}
	return micros(k.now.paused - done.sent.paused), holdup
}

func (k *Timekeeper) land(done step) {
	for _, s := range done.stays {
		if !s.hasEnded {
			s.settle(k.now)
			s.steps--
			s.isLoading = false
		}
	}
}

// HeldUp notes that a rank has kept its group waiting for so long by now.
func (k *Timekeeper) HeldUp(rank report.Holdup) {
	g := &k.groups[rank.Group]
	since := k.now.at.Add(-rank.Took.Duration())
	if since.Before(g.heldUntil) {
		since = g.heldUntil
	}
	rank.Took = 0
	if rank != g.holder {
		// What the last holder caused is written down first, so that it is not put under the new one's name.
		for s := range k.stays {
			if s.group == g && s.seen.held < g.clocks.held {
				s.settle(instant{since, k.now.paused})
			}
		}
		g.holder = rank
	}
	g.clocks.held += k.now.at.Sub(since)
	g.heldUntil = k.now.at
}

// Paced takes a rank's compute time over the others', which is zero unless it is a straggler.
func (k *Timekeeper) Paced(rank report.Holdup, ratio float64) {
	k.groups[rank.Group].noteStraggler(rank, ratio)
}

// GroupReady notes a group's new epoch, whose layout may differ from the last.
func (k *Timekeeper) GroupReady(group, stages int) {
	g := &k.groups[group]
	g.stages = stages
	g.lag = 0
	g.quickest = 0
}

// GroupFenced notes that a group's steps in flight are lost. Their time goes to the culprit, or to recovery if that is nil.
func (k *Timekeeper) GroupFenced(group int, culprit *report.Holdup) {
	g := &k.groups[group]
	if culprit != nil && len(g.inFlight) > 0 {
		culprit.Took = micros(k.now.at.Sub(g.inFlight[0].sent.at))
		k.HeldUp(*culprit)
	}
	for s := range k.stays {
		if s.group != g {
			continue
		}
		if s.steps > 0 && !s.cause.IsQueue() {
			s.cause = report.Recovery
		}
		k.move(s, report.Recovery, &k.nowhere)
		s.isRecovering = true
		k.startPolling(s)
	}
	for _, lost := range g.inFlight {
		k.land(lost)
	}
	g.inFlight = nil
}
