package trace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	printedSteps  = 6
	exportedSteps = 256
)

// Query selects what to show. Zero fields select nothing.
type Query struct {
	Stall   string // a report's id, or its beginning
	Step    uint64
	Request string
	Slowest int
	Last    int
}

func (q Query) selectsSteps() bool {
	return q.Step > 0 || q.Request != "" || q.Slowest > 0 || q.Last > 0
}

func (q Query) chooseStall(stalls []report.Stall) (*report.Stall, error) {
	for i := range slices.Backward(stalls) {
		if strings.HasPrefix(stalls[i].ID, q.Stall) {
			return &stalls[i], nil
		}
	}
	return nil, fmt.Errorf("there is no stall %q; `lockstep status` lists the ids", q.Stall)
}

// View is the steps that a query has found, and the stalls among them.
type View struct {
	query        Query
	matches      []report.Step // oldest first
	stalls       []report.Stall
	neverStalled bool

	// These come only from a server. The ledgers are those with the query's request id, oldest first.
	ledgers []report.Ledger
	earlier []report.Stall
	now     report.Micros
}

// FindInReports answers a query from the newest report, or the one that it names.
func FindInReports(stalls []report.Stall, q Query) (*View, error) {
	s, err := q.chooseStall(stalls)
	if err != nil {
		return nil, err
	}
	view := &View{}
	if err := view.choose(s.Steps, q, "this report"); err != nil {
		return nil, err
	}
	if !q.selectsSteps() || slices.ContainsFunc(view.matches, func(step report.Step) bool { return interrupts(s, &step) }) {
		view.stalls = []report.Stall{*s}
	}
	return view, nil
}

func (v *View) choose(steps []report.Step, q Query, holder string) error {
	v.query = q
	v.matches = slices.DeleteFunc(slices.Clone(steps), func(step report.Step) bool {
		// Clients choose ids, so the steps from before the newest request with an id are another's.
		if len(v.ledgers) > 0 && step.Sent < v.ledgers[len(v.ledgers)-1].Arrived {
			return true
		}
		return q.Step > 0 && step.Number != q.Step || q.Request != "" && !step.Serves(q.Request) || q.Slowest > 0 && step.Done == 0
	})
	if q.Slowest > 0 {
		slices.SortStableFunc(v.matches, func(a, b report.Step) int { return cmp.Compare(b.Done-b.Sent, a.Done-a.Sent) })
		v.matches = v.matches[:min(q.Slowest, len(v.matches))]
	}
	slices.SortStableFunc(v.matches, func(a, b report.Step) int { return cmp.Compare(a.Sent, b.Sent) })
	if q.Last > 0 {
		v.matches = last(v.matches, q.Last)
	}
	switch {
	case len(v.matches) > 0, len(v.ledgers) > 0 && q.Step == 0:
	case q.Request != "" && q.Step > 0:
		return fmt.Errorf("%s has no step %d with the request %q", holder, q.Step, q.Request)
	case q.Request != "":
		return fmt.Errorf("%s has no step with the request %q; give the reply's id or its X-Request-Id", holder, q.Request)
	case q.Step > 0 && len(steps) > 0:
		return fmt.Errorf("%s has the steps %d to %d, not %d", holder, steps[0].Number, steps[len(steps)-1].Number, q.Step)
	case q.Step > 0:
		return errors.New(holder + " does not have that step: it keeps only the recent and the slowest ones")
	}
	return nil
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

func interrupts(s *report.Stall, step *report.Step) bool {
	return step.Stalled && step.Group == s.Group && step.Epoch == s.Epoch
}

// stallOf is the stall that interrupted a step, or nil.
func (v *View) stallOf(step *report.Step) *report.Stall {
	for i := range v.stalls {
		if interrupts(&v.stalls[i], step) {
			return &v.stalls[i]
		}
	}
	return nil
}

// end is when a step was answered or given up. One that was dropped with no stall has no known end.
func (v *View) end(step *report.Step) report.Micros {
	if s := v.stallOf(step); s != nil {
		return report.At(s.Time)
	}
	end := max(step.Sent, step.Done)
	if step.Done == 0 {
		for _, account := range step.Ranks {
			end = max(end, account.End)
		}
	}
	return end
}

// activity is what a rank does during a span.
type activity int

const (
	computing activity = iota
	waiting
	stopped
)

// span is a stretch of one rank's time, by the coordinator's clock.
type span struct {
	report.Segment
	activity activity
}

// unfinished gives the spans of a rank in a step that it had not finished when the stall was declared.
func unfinished(s *report.Stall, r *report.StallRank, step *report.Step) (spans []span) {
	if r.Finished >= step.Number {
		return nil
	}
	current := span{Segment: report.Segment{Layer: r.Layer, Phase: r.Phase, Start: r.Since, End: report.At(s.Time)}}
	switch {
	case r.Rank == s.Rank && step.Number == s.Step:
		current.activity, current.Layer, current.Phase = stopped, s.Layer, s.Phase
		if r.Step != step.Number { // its last heartbeat is from before the step
			current.Start = step.Sent
		}
		// It ran on after its last heartbeat, at least until the others began to wait for it.
		for _, other := range s.Ranks {
			if !r.Answered && other.WaitingFor == r.Rank && other.Site == s.Site {
				current.Start = max(current.Start, other.Since)
			}
		}
	case r.Step != step.Number:
		return nil
	case r.Phase.IsCollective():
		current.activity = waiting
	}
	for _, segment := range r.Segments {
		if r.Step == step.Number {
			spans = append(spans, span{segment, activityIn(segment.Phase)})
		}
	}
	return append(spans, current)
}

func activityIn(phase fault.Phase) activity {
	if phase.IsCollective() {
		return waiting
	}
	return computing
}

func accountOf(step *report.Step, rank int) *report.RankStep {
	if i := slices.IndexFunc(step.Ranks, func(r report.RankStep) bool { return r.Rank == rank }); i >= 0 {
		return &step.Ranks[i]
	}
	return nil
}

func computeTime(r report.RankStep) report.Micros { return r.End - r.Start - r.Waited }
