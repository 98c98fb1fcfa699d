package dispatch

import "github.com/lockstep/lockstep/internal/report"

// NoGroup is the group of a request that is in none.
const NoGroup = -1

// Standing says what a request waits for or computes, and in which group. Its first unfinished sequence stands for all.
// It is for the loop alone, and for a request that has not ended.
func (j *Job) Standing() (cause report.Cause, group int) {
	for j.firstUnfinished < len(j.sequences)-1 && j.sequences[j.firstUnfinished].state == finished {
		j.firstUnfinished++
	}
	switch q := j.sequences[j.firstUnfinished]; q.state {
	case placed:
		return q.replica.scheduler.Standing(q.Sequence, q.furthest), q.replica.group
	case handingOver:
		return report.Restoring, NoGroup
	case parked, accused, finished:
	}
	return report.Recovery, NoGroup
}

// Limit says what keeps a group's queue from moving.
func (d *Dispatcher) Limit(group int) report.Cause {
	r := d.fleet.replicas[group]
	if r.state != serving {
		return report.QueueCompute
	}
	limit := r.scheduler.Limit()
	// A recurrent model has only as many places as memory holds states, and a higher --max-num-seqs would add none.
	if limit == report.QueueSeqs && r.scheduler.Places() < d.settings.MaxSequences {
		return report.QueueKV
	}
	return limit
}
