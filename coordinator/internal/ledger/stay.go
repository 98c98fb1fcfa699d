package ledger

import (
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

// A ledger names up to this many stalls.
const maxStalls = 4

// Job is a request as the engine knows it.
type Job interface {
	// Standing says what the request waits for or computes, and in which group. A request in a queue gives any
	// cause that IsQueue, and one that has lost its pages gives Preempted until it has computed them again.
	Standing() (cause report.Cause, group int)
}

// Stay is a request's time in the engine. It belongs to the step loop.
type Stay struct {
	ledger *Ledger
	job    Job
	id     string

	// cause and group are its standing since it was last settled, and seen is that group's clocks at the time.
	cause report.Cause
	group *group
	seen  clocks

	// steps counts its steps in flight, and share is its part of the tokens of the last.
	steps int
	share float64
	// tokens adds up its chunks while a step is being noted.
	tokens int

	isPolled, hasStarted, hasEnded bool
	// isRecovering says that a stall took its pages, and not another request.
	isRecovering bool
	// isLoading says that its step in flight mostly brings its stored pages.
	isLoading bool

	// lastToken and timesAtLastToken are where the current gap between tokens began.
	lastToken        time.Time
	timesAtLastToken times
}

// settle writes down the time up to now. It must come before any change to what charge reads.
func (s *Stay) settle(now instant) {
	s.ledger.mu.Lock()
	s.charge(&s.ledger.sheet, now)
	s.ledger.mu.Unlock()
	s.seen = s.group.read(now.at)
}

// charge divides the time since the stay was last settled between causes.
func (s *Stay) charge(to *sheet, now instant) {
	left := to.advance(now)
	if left == 0 {
		return
	}
	g := s.group
	held := min(left, g.clocks.held-s.seen.held)
	to.blame(g.holder, held)
	left -= held
	if s.steps > 0 {
		lag := scale(left, g.lag)
		to.blame(g.straggler, lag)
		left -= lag
	}
	cause := s.activity()
	switch {
	case cause.IsQueue():
		s.chargeQueue(to, left, g.read(now.at))
	case cause == report.Prefill || cause == report.Decode:
		own := g.ownPart(left, s.share)
		to.times[cause] += own
		to.times[report.OtherRequests] += left - own
	default:
		to.times[cause] += left
	}
}

// chargeQueue divides a wait between the limits that applied during it.
func (s *Stay) chargeQueue(to *sheet, wait time.Duration, now clocks) {
	var all time.Duration
	for i := range now.limited {
		now.limited[i] -= s.seen.limited[i]
		all += now.limited[i]
	}
	for i, limited := range now.limited {
		if limited > 0 {
			part := scale(wait, float64(limited)/float64(all))
			to.times[report.QueueSeqs+report.Cause(i)] += part
			wait -= part
			all -= limited
		}
	}
	to.times[report.QueueCompute] += wait
}

// activity is the standing, corrected by whether any of the request's sequences is in a step.
func (s *Stay) activity() report.Cause {
	switch {
	case s.cause == report.Preempted && s.isRecovering:
		return report.Recovery
	case s.steps == 0 && (s.cause == report.Prefill || s.cause == report.Decode):
		return report.OtherRequests
	case s.steps > 0 && (s.cause.IsQueue() || s.cause == report.Grammar):
		return report.Decode
	}
	return s.cause
}

// doing is the cause that the present moment goes to.
func (s *Stay) doing(now instant) report.Cause {
	g := s.group
	if g.clocks.held > s.seen.held && now.at.Sub(g.heldUntil) < shortestPause {
		return report.SlowRank
	}
	if cause := s.activity(); !cause.IsQueue() || g.limit == report.NoCause {
		return cause
	}
	return g.limit
}

// Output notes what a step has added to the request.
func (s *Stay) Output(added report.Tokens) {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mark(&l.facts.FirstToken)
	l.facts.Cached += added.Cached
	l.facts.Generated += added.Generated
	l.facts.Drafted += added.Drafted
	l.facts.Accepted += added.Accepted
	if gap := micros(l.sheet.until.at.Sub(s.lastToken)); !s.lastToken.IsZero() && gap > l.facts.LongestGap {
		l.facts.LongestGap = gap
		l.facts.GapCause = l.sheet.times.largestSince(&s.timesAtLastToken)
	}
	s.lastToken = l.sheet.until.at
	s.timesAtLastToken = l.sheet.times
}

// Interrupted notes a stall that held the request up.
func (s *Stay) Interrupted(stall string) {
	l := s.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.facts.Stalls) < maxStalls {
		l.facts.Stalls = append(l.facts.Stalls, stall)
	}
}

func (s *Stay) noteStart() {
	s.hasStarted = true
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.ledger.mark(&s.ledger.facts.Started)
}

func (s *Stay) noteQueue(behind []string, ahead int) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.ledger.facts.Behind = behind
	s.ledger.facts.Ahead = ahead
}
