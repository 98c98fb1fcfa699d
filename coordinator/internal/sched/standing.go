package sched

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/report"
)

// What follows is read for the requests' ledgers, between plans. It changes nothing.

// Limit says what keeps the first of the waiting sequences from starting.
func (s *Scheduler) Limit() report.Cause {
	switch {
	case len(s.running) >= s.cfg.MaxSequences:
		return report.QueueSeqs
	case s.starved != nil:
		return report.QueueKV
	case len(s.queue) > 0 && s.isPrefixComing(s.queue[0].waiting[0]):
		return report.QueuePrefix
	}
	return report.QueueCompute
}

// Standing says what a sequence waits for or computes. Some group has computed it as far as furthest before.
// For one in the queue it is QueueCompute, whatever the Limit.
func (s *Scheduler) Standing(q *Sequence, furthest int) report.Cause {
	// A sequence that was handed over is admitted a second time, by the group that decodes it.
	isArriving := q.isHandedOver && q.Generated() == 1
	needsPage := !q.InFlight() && !q.isHeld && arch.PagesFor(q.planned+1) > len(q.pages)
	lacksPage := needsPage && s.Load().PagesInUse >= s.cfg.Pages
	switch {
	case !q.isRunning() && (q.admissions == 0 || isArriving):
		return report.QueueCompute
	case q.restore.isUnderWay(), isArriving && q.computed < furthest:
		return report.Restoring
	case !q.isRunning(), q.isYielding, lacksPage, q.computed < furthest:
		return report.Preempted
	case q.isHeld:
		return report.Grammar
	case q.Generated() == 0:
		return report.Prefill
	}
	return report.Decode
}
