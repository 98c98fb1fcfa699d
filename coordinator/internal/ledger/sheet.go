package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

// A ledger names up to this many ranks. The time of any others still counts under the cause.
const maxHoldups = 4

// times is time by cause.
type times [report.CauseLimit]time.Duration

func (t *times) report() report.Times {
	byCause := report.Times{}
	for c, took := range t {
		if took >= time.Microsecond {
			byCause[report.Cause(c)] = micros(took)
		}
	}
	return byCause
}

// largestSince is the cause that has gained most since an earlier copy.
func (t *times) largestSince(earlier *times) (largest report.Cause) {
	for c := range t {
		if t[c]-earlier[c] > t[largest]-earlier[largest] {
			largest = report.Cause(c)
		}
	}
	return largest
}

func micros(d time.Duration) report.Micros { return report.Micros(d.Microseconds()) }

// sheet is the part of a ledger that time is written to. It holds no pointer that is written through, so a reader
// can bring a copy up to date without disturbing the ledger.
type sheet struct {
	times times
	// until is the instant up to which all time has been given to a cause.
	until   instant
	holdups [maxHoldups]report.Holdup
}

// advance moves the sheet to an instant, and writes down any pause of the coordinator.
// It returns the rest of the time, all of which the caller must give to causes.
func (s *sheet) advance(now instant) time.Duration {
	elapsed := now.at.Sub(s.until.at)
	if elapsed <= 0 {
		return 0
	}
	paused := min(elapsed, max(0, now.paused-s.until.paused))
	s.times[report.CoordinatorPaused] += paused
	s.until = now
	return elapsed - paused
}

// blame gives time to a rank.
func (s *sheet) blame(rank report.Holdup, took time.Duration) {
	if took < time.Microsecond {
		return
	}
	s.times[report.SlowRank] += took
	for i, known := range s.holdups {
		rank.Took = known.Took
		if known.Took == 0 || known == rank {
			rank.Took += micros(took)
			s.holdups[i] = rank
			return
		}
	}
}

func (s *sheet) longestHoldups() (holdups []report.Holdup) {
	for _, h := range s.holdups {
		if h.Took > 0 {
			holdups = append(holdups, h)
		}
	}
	slices.SortStableFunc(holdups, func(a, b report.Holdup) int { return cmp.Compare(b.Took, a.Took) })
	return holdups
}
