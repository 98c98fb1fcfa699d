package control_test

import (
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// referee knows what was really done to whom, and holds the coordinator's verdicts against that.
type referee struct {
	sim *sim
	// natsAwayUntil is the end of the last outage.
	natsAwayUntil time.Time
	// pauses are those of the coordinator, during which it can notice nothing.
	pauses []pause
	// spoiledStarts counts the faults that hit a local worker before it had joined.
	spoiledStarts int
	hasExited     bool
}

type pause struct{ from, to time.Time }

// isRecent reports whether the coordinator has been awake for no more than a few timeouts since t.
func (r *referee) isRecent(t time.Time) bool {
	if t.IsZero() {
		return false
	}
	awake := r.sim.now.Sub(t)
	for _, p := range r.pauses {
		if p.to.After(t) {
			awake -= p.to.Sub(p.from)
		}
	}
	return awake < 4*stallTimeout
}

func (r *referee) noteOutage(until time.Time) {
	if until.After(r.natsAwayUntil) {
		r.natsAwayUntil = until
	}
}

func (r *referee) checkPages(d *dispatch.Dispatcher) {
	for group := range r.sim.topology.Layouts {
		if err := d.Check(group); err != nil {
			r.sim.violate("group %d: %v", group, err)
		}
	}
}

func (r *referee) checkBlame(s *report.Stall) {
	w := r.sim
	w.tally["stalls: "+string(s.Cause)]++
	if s.Rank == fault.NoRank {
		if !r.isRecent(r.natsAwayUntil) {
			w.violate("NATS has worked, but is blamed: %v", &s.Error)
		}
		return
	}
	var k *worker
	for _, candidate := range w.everyone {
		if candidate.hello.PID == s.PID {
			k = candidate
		}
	}
	wasSilenced := k.isDead || r.isRecent(k.frozenUntil) || r.isRecent(k.cutOffUntil)
	// A missing frame holds up its epoch for good, however long other trouble delays the verdict.
	hasMissedFrame := r.isRecent(k.missedFrameAt) || k.missedFrameAt.UnixMilli() >= int64(s.Epoch)
	isRight := map[fault.Cause]bool{
		fault.ProcessGone: k.isDead,
		fault.Stuck:       k.isStuck || r.isRecent(k.frozenUntil),
		fault.Frozen:      wasSilenced || r.isRecent(k.missedFrameAt),
		fault.LinkLost:    wasSilenced || hasMissedFrame,
		fault.FrameLost:   wasSilenced || hasMissedFrame,
	}[s.Cause]
	if !isRight {
		w.violate("the wrong rank is blamed (%s): %v", k.hello.Worker, &s.Error)
	}
}

// checkExit lets a server give up only on a local worker that was really kept from starting, again and again.
func (r *referee) checkExit(err error) {
	r.hasExited = true
	if r.spoiledStarts < 3 {
		r.sim.violate("the server gave up: %v", err)
	}
}
