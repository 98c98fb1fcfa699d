package report

import (
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// Outcome is the set of things that went wrong in a run. It is an error whose exit code is their sum.
type Outcome int

// The outcomes. One is left for a run that could not start, and an interrupted run exits as a shell would have it.
const (
	HadErrors   Outcome = 2
	HadStalls   Outcome = 4
	MissedSLO   Outcome = 8
	Mismatched  Outcome = 16
	Regressed   Outcome = 32
	Interrupted Outcome = 130
)

// ExitCode is the process's exit code.
func (o Outcome) ExitCode() int { return int(o) }

func (o Outcome) Error() string {
	if o == Interrupted {
		return "interrupted; the report holds what was measured"
	}
	var parts []string
	for i, text := range []string{"requests failed", "stalls occurred", "the SLO was missed", "answers changed under load", "figures are worse than the baseline's"} {
		if o&(HadErrors<<i) != 0 {
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, "; ")
}

// Err is nil for a clean run, and otherwise its Outcome.
func (r *Report) Err() error {
	if r.Interrupted {
		return Interrupted
	}
	var outcome Outcome
	for _, server := range r.Servers {
		// What went wrong in a baseline is not held against the runs after it.
		if r.Tolerance > 0 && server.Baseline == "" {
			continue
		}
		if len(r.regressions(&server)) > 0 {
			outcome |= Regressed
		}
		if r.Settings.Search && server.BestSLO == nil {
			outcome |= MissedSLO
		}
		for _, level := range server.Levels {
			outcome |= level.outcome(r.Settings.Search)
		}
	}
	if outcome == 0 {
		return nil
	}
	return outcome
}

// outcome excuses overload in a search, which looks for it on purpose.
func (l *Level) outcome(search bool) (outcome Outcome) {
	for _, failure := range l.Failures {
		if failure.Kind != client.Stalled && (!search || !failure.Kind.IsOverload()) {
			outcome |= HadErrors
		}
	}
	if l.hasStall() {
		outcome |= HadStalls
	}
	if !search && l.MeetsSLO != nil && !*l.MeetsSLO {
		outcome |= MissedSLO
	}
	if len(l.Mismatches) > 0 {
		outcome |= Mismatched
	}
	return outcome
}
