package stall

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// Locate completes a report from its ranks' positions: where the culprit stopped, and the verdict.
// A culprit that cannot speak stopped at the first collective that it did not send.
func Locate(s *report.Stall) {
	var waiter *report.StallRank
	if s.Rank != fault.NoRank {
		culprit := &s.Ranks[s.Rank]
		s.Host, s.PID = culprit.Host, culprit.PID
		for i := range s.Ranks {
			// A stage that cannot send is ahead of the culprit by whole steps, and shows nothing of its place.
			if r := &s.Ranks[i]; r.Answered && r.WaitingFor == s.Rank && r.Phase != fault.StageSend &&
				(waiter == nil || before(r.Counterpart(), waiter.Counterpart())) {
				waiter = r
			}
		}
		switch {
		case s.Phase != fault.Idle: // the judge knew the place
		case waiter != nil:
			s.Site = waiter.Counterpart()
		case culprit.Phase != fault.Idle && culprit.Step >= s.Step: // an older heartbeat tells of a step that went well
			if s.Site = culprit.Site; !culprit.Answered {
				s.PositionAge = report.At(s.Time) - culprit.HeardAt
			}
		}
	}
	s.Verdict = s.Error.Error()
	if s.PositionAge > 0 {
		s.Verdict += fmt.Sprintf("; that place is from a heartbeat %s old", seconds(s.PositionAge.Duration()))
	}
	if waiter != nil {
		s.Verdict += fmt.Sprintf("; rank %d waited %s", waiter.Rank, seconds(max(0, report.At(s.Time)-waiter.Since).Duration()))
	}
	switch {
	case s.Rank != fault.NoRank && s.PID != 0:
		s.Verdict += fmt.Sprintf("; rank %d is pid %d in group %d", s.Rank, s.PID, s.Group)
	case s.Rank == fault.NoRank && len(s.Ranks) > 0:
		s.Verdict += fmt.Sprintf("; that stopped group %d", s.Group)
	}
}
