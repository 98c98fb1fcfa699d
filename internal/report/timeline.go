// Package report holds what the flight recorder keeps and the debug routes show: status, steps, stalls and ledgers.
package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
)

// Micros is a time in microseconds since 1970, or a duration in microseconds.
// Workers write times by their own clocks; all that the coordinator shows or stores is corrected to its clock.
type Micros int64

// At converts a time.
func At(t time.Time) Micros { return Micros(t.UnixMicro()) }

// Time is the inverse of At.
func (m Micros) Time() time.Time { return time.UnixMicro(int64(m)) }

// Duration converts a difference of times.
func (m Micros) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// Prose writes a duration for a reader, in a unit that suits it.
func (m Micros) Prose() string {
	switch m = max(m, 0); {
	case m < 1000:
		return fmt.Sprintf("%d µs", m)
	case m < 999_950:
		return fmt.Sprintf("%.1f ms", float64(m)/1e3)
	case m < 120e6:
		return fmt.Sprintf("%.1f s", float64(m)/1e6)
	}
	return (m - m%1e6).Duration().String()
}

// Position is where a rank is.
type Position struct {
	fault.Site
	Since Micros `json:"since_us"` // when it got there
	// WaitingFor is the rank that it waits for, or fault.NoRank.
	WaitingFor int    `json:"waiting_for"`
	Received   uint64 `json:"last_step_received"`
	Finished   uint64 `json:"last_step_finished"`
}

// Segment is the time that a rank spent in one phase of one layer.
type Segment struct {
	Layer int         `json:"layer"`
	Phase fault.Phase `json:"phase"`
	Start Micros      `json:"start_us"`
	End   Micros      `json:"end_us"`
}

// Length is how long it took.
func (s Segment) Length() Micros { return s.End - s.Start }

// Less moves it from a clock that is ahead by offset.
func (s Segment) Less(offset Micros) Segment {
	s.Start, s.End = s.Start-offset, s.End-offset
	return s
}

// RankStep is one rank's account of one step.
type RankStep struct {
	Step  uint64 `json:"step"`
	Rank  int    `json:"rank"`
	Start Micros `json:"start_us"`
	End   Micros `json:"end_us"`
	// Waited is the part spent in collectives; the rest is compute.
	Waited    Micros  `json:"waited_us"`
	Longest   Segment `json:"longest"`
	Exchanges int     `json:"exchanges,omitempty"` // collectives that moved data
	SentBytes int64   `json:"sent_bytes,omitempty"`
}

// Less moves it from a clock that is ahead by offset.
func (r RankStep) Less(offset Micros) RankStep {
	r.Start, r.End, r.Longest = r.Start-offset, r.End-offset, r.Longest.Less(offset)
	return r
}

// Step is the record of one step. A rank's account arrives with its next heartbeat, and is missing if it never finished.
type Step struct {
	Group    int        `json:"group"`
	Epoch    uint64     `json:"epoch"`
	Number   uint64     `json:"step"`
	Sent     Micros     `json:"sent_us"`
	Done     Micros     `json:"done_us"` // zero while it is unanswered
	Stalled  bool       `json:"stalled,omitempty"`
	Tokens   int        `json:"tokens"`
	Ulysses  bool       `json:"ulysses,omitempty"`
	Requests []string   `json:"requests"` // an id for each chunk
	Ranks    []RankStep `json:"ranks"`
	// Paused is how much of the step the coordinator was paused for, and Holdup names a rank that stood still in it.
	Paused Micros  `json:"paused_us,omitempty"`
	Holdup *Holdup `json:"holdup,omitempty"`
}

// Serves reports whether a request is in the step. Its id may have the prefix that the reply gave it.
func (s *Step) Serves(id string) bool {
	return slices.ContainsFunc(s.Requests, func(served string) bool { return Names(id, served) })
}

// Steps is the body of /debug/steps.
type Steps struct {
	Now   Micros `json:"now_us"`
	Steps []Step `json:"steps"` // oldest first
}
