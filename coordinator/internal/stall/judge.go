// Package stall decides when a group has stalled and who is to blame, and keeps the evidence.
package stall

import (
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	// A rank whose link broke usually has a dead peer, which takes this long to confirm.
	linkGrace = 400 * time.Millisecond
	// Ranks bound their own attempt to link, at less than this.
	linkTime = 2 * time.Second
)

// Reach is what a connection to a silent worker's port showed. A frozen process's kernel still accepts one.
type Reach int

// The answers.
const (
	Untested Reach = iota // or its port was never reachable from here
	Accepts
	Unreachable
)

// Rank is what the coordinator knows of a worker. Times are those of its Clock.
type Rank struct {
	Beat       wire.Beat // the last
	HeardAt    time.Time
	ProgressAt time.Time // when a beat last showed progress
	TroubleAt  time.Time // when a beat first showed trouble
	Gone       string    // how its process ended, if it has
	Reach      Reach
}

// Hear takes a heartbeat.
func (r *Rank) Hear(beat *wire.Beat, now time.Time) {
	// Taking up a rank is progress too, or one whose assignment came late would be stuck from the start.
	if beat.Progress != r.Beat.Progress || beat.Epoch != r.Beat.Epoch {
		r.ProgressAt = now
	}
	if r.Beat.Trouble == nil {
		r.TroubleAt = now
	}
	r.Beat, r.HeardAt, r.Reach = *beat, now, Untested
}

// Group is a group at one moment.
type Group struct {
	Now      time.Time
	Timeout  time.Duration
	Epoch    uint64
	FormedAt time.Time
	Ranks    []*Rank
	Layout   layout.Layout
	Direct   bool

	// Step is the oldest that is unanswered, or zero.
	Step   uint64
	SentAt time.Time

	NATSHeardAt time.Time // when a frame of the coordinator's own last came back to it
	NATSBrokeAt time.Time // when it last broke, or came back from a silence
	ResumedAt   time.Time // as in Moment
}

// Judge names the rank at fault if the group has stalled. Locate then says where it stopped.
//
// The deadline is on progress, never on a step: a rank that is slow, or that waits for one that is, has not stalled.
// The rules run from the firmest evidence to the weakest.
func Judge(g *Group) *fault.Error {
	for _, rule := range []func() *fault.Error{g.gone, g.troubled, g.silent, g.stuck, g.deadlocked} {
		if err := rule(); err != nil {
			return err
		}
	}
	return nil
}

// deafFor is how long a worker has missed pulses that it should have heard.
func (g *Group) deafFor(r *Rank) time.Duration {
	byItsClock := (r.Beat.SentAt - r.Beat.PulseHeardAt).Duration()
	return min(g.withNATS(r, byItsClock), r.HeardAt.Sub(g.ResumedAt))
}

// deafAfter is longer than a delay of NATS that goes unnoticed, as far as the timeout allows.
func (g *Group) deafAfter() time.Duration {
	return max(g.Timeout/2, min(4*wire.PulseInterval, 4*g.Timeout/5))
}

// withNATS is the part of the time before a rank's last heartbeat in which NATS is known to have worked. When NATS
// comes back it first delivers old heartbeats, which say nothing of the frames that are still on their way.
func (g *Group) withNATS(r *Rank, before time.Duration) time.Duration {
	withoutEcho := max(0, r.HeardAt.Sub(g.NATSHeardAt)-wire.PulseInterval)
	return min(before-withoutEcho, r.HeardAt.Sub(g.NATSBrokeAt))
}

func (g *Group) blame(rank int, cause fault.Cause, detail string) *fault.Error {
	return &fault.Error{Rank: rank, Site: fault.Site{Step: g.Step, Layer: fault.NoLayer}, Cause: cause, Detail: detail}
}

func (g *Group) gone() *fault.Error {
	for i, r := range g.Ranks {
		if r.Gone != "" {
			return g.blame(i, fault.ProcessGone, r.Gone)
		}
	}
	return nil
}

// troubled takes a rank's own report. When ranks blame each other, the earliest point in the step wins.
func (g *Group) troubled() (first *fault.Error) {
	for _, r := range g.Ranks {
		trouble := r.Beat.Trouble
		if trouble == nil || r.Beat.Epoch != g.Epoch || trouble.Rank < 0 || trouble.Rank >= len(g.Ranks) ||
			trouble.Cause == fault.LinkLost && g.Now.Sub(r.TroubleAt) < linkGrace {
			continue
		}
		if first == nil || g.earlier(trouble.Rank, trouble.Site, first.Rank, first.Site) {
			first = new(*trouble)
		}
	}
	return first
}

func (g *Group) silent() *fault.Error {
	quietest := 0
	for i, r := range g.Ranks {
		if r.HeardAt.Before(g.Ranks[quietest].HeardAt) {
			quietest = i
		}
	}
	r := g.Ranks[quietest]
	silence := "no heartbeat for " + seconds(g.Now.Sub(r.HeardAt))
	switch {
	case g.Now.Sub(r.HeardAt) < g.Timeout:
		return nil
	case g.NATSHeardAt.Sub(r.HeardAt) < g.Timeout/2:
		return g.blame(fault.NoRank, fault.NATSDown, "it has delivered nothing for "+seconds(g.Now.Sub(g.NATSHeardAt)))
	case g.Now.Sub(g.NATSBrokeAt) < g.Timeout && g.Now.Sub(r.HeardAt) < 2*g.Timeout:
		return nil // it may still be looking for NATS
	case r.Reach == Unreachable:
		return g.blame(quietest, fault.LinkLost, silence+", and its host does not answer")
	case r.Reach == Accepts:
		return g.blame(quietest, fault.Frozen, silence+", though its host answers")
	}
	return g.blame(quietest, fault.Frozen, silence+"; it may be cut off instead, since its port cannot be tested from here")
}

// idleFor is how long a rank's own heartbeats show no progress since a moment. Silence does not add to it.
func (g *Group) idleFor(r *Rank, since time.Time) time.Duration {
	return g.withNATS(r, min(r.HeardAt.Sub(r.ProgressAt), r.HeardAt.Sub(since)))
}

// stuck finds a rank that is heard but makes no progress, though it has work and waits for nobody.
func (g *Group) stuck() *fault.Error {
	for i, r := range g.Ranks {
		beat := &r.Beat
		switch idle := g.idleFor(r, g.FormedAt); {
		case idle < g.Timeout || beat.Trouble != nil:
			// It moves, or has said itself what is wrong.
		case beat.Epoch != g.Epoch:
			return g.lost(i, "it does not take up its rank")
		case !beat.Ready && g.deafFor(r) >= g.deafAfter():
			return g.lost(i, "")
		case isLoading(beat, idle) || isComputing(beat):
			err := g.blame(i, fault.Stuck, "for "+seconds(idle))
			err.Site = beat.Site
			return err
		case beat.Received < g.Step && g.idleFor(r, g.SentAt) >= g.Timeout:
			return g.lost(i, "the step never reached it")
		}
	}
	return nil
}

// isLoading gives a rank that links to its peers the time that its own attempt may take.
func isLoading(beat *wire.Beat, idle time.Duration) bool {
	return !beat.Ready && (beat.Phase != fault.Link || idle >= linkTime)
}

func isComputing(beat *wire.Beat) bool {
	return beat.Received > beat.Finished && beat.WaitingFor == fault.NoRank
}

// deadlocked finds a step in which every rank has finished or waits, so that a frame must be missing.
func (g *Group) deadlocked() *fault.Error {
	if g.Step == 0 {
		return nil
	}
	waiter := fault.NoRank
	for i, r := range g.Ranks {
		if g.idleFor(r, g.SentAt) < g.Timeout {
			return nil
		}
		if awaited := r.Beat.WaitingFor; awaited >= 0 && awaited < len(g.Ranks) &&
			(waiter == fault.NoRank || g.earlier(i, r.Beat.Site, waiter, g.Ranks[waiter].Beat.Site)) {
			waiter = i
		}
	}
	if sampler := g.Layout.Sampler(); waiter == fault.NoRank || g.Ranks[sampler].Beat.Finished >= g.Step {
		return g.lost(sampler, "its result never arrived")
	}
	waiting := g.Ranks[waiter].Beat.Position
	err := g.lost(waiting.WaitingFor, "its part of the collective never arrived")
	if g.Direct {
		err.Cause = fault.LinkLost // A direct link loses no single frame.
	} else if g.deafFor(g.Ranks[waiter]) >= g.deafAfter() {
		err = g.lost(waiter, "")
		err.Site = waiting.Site
		return err
	}
	err.Site = waiting.Counterpart()
	return err
}

// lost blames a missing frame on a rank's link, if the coordinator's pulses do not reach it either.
func (g *Group) lost(rank int, detail string) *fault.Error {
	if deaf := g.deafFor(g.Ranks[rank]); deaf >= g.deafAfter() {
		return g.blame(rank, fault.LinkLost, "it is heard, but has heard nothing for "+seconds(deaf))
	}
	return g.blame(rank, fault.FrameLost, detail)
}

// earlier orders the places of two ranks. A step goes through the stages in turn.
func (g *Group) earlier(rankA int, a fault.Site, rankB int, b fault.Site) bool {
	stageA, _, _ := g.Layout.Place(rankA)
	stageB, _, _ := g.Layout.Place(rankB)
	if a.Step == b.Step && stageA != stageB {
		return stageA < stageB
	}
	return before(a, b)
}

// before orders two places of one stage.
func before(a, b fault.Site) bool {
	switch {
	case a.Step != b.Step:
		return a.Step < b.Step
	case a.Layer != b.Layer && a.Layer != fault.NoLayer && b.Layer != fault.NoLayer:
		return a.Layer < b.Layer
	}
	return a.Phase < b.Phase
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

// Flight is how far a group's steps have come.
type Flight struct {
	// Last numbers the last step that was sent, in any epoch.
	Last uint64
	// Oldest numbers the oldest step that is unanswered, and is zero if there is none. SentAt is when it was sent.
	Oldest uint64
	SentAt time.Time
	// AnsweredAt is when the last result came.
	AnsweredAt time.Time
}

// DueSince is when the oldest step's turn began. In a pipeline that is only when the step before it was answered.
func (f Flight) DueSince() time.Time {
	if f.AnsweredAt.After(f.SentAt) {
		return f.AnsweredAt
	}
	return f.SentAt
}
