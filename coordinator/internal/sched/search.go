package sched

import (
	"iter"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// restoreStage is how far a sequence with recurrent state has come in restoring. Stored pages are of use to it only up to
// a checkpoint, so it finds that first, has it loaded, and then loads the pages before it as any other sequence does.
type restoreStage uint8

const (
	notRestoring restoreStage = iota
	searchDue
	searching
	fetching
	paging
)

// Search asks the stores for the deepest checkpoint of a sequence whose pages are all there. The sequence waits for Searched.
type Search struct {
	Sequence *Sequence
	// First is the number of the page of keys[0]. The group itself has the pages before the one numbered Present.
	First, Present int
	// IsHandedOver is as in Lookup.
	IsHandedOver bool

	keys  []pages.Key
	forks []int
	// least is the depth from which a checkpoint is worth loading.
	least     int
	admission int
}

// End is the greatest depth that is of use.
func (s *Search) End() int { return s.First + len(s.keys) }

// Absent lists the keys of the pages from Present on.
func (s *Search) Absent() []pages.Key { return s.keys[s.Present-s.First:] }

// Candidates yields the depths and keys of the checkpoints to look for, best first, given how many pages there are.
func (s *Search) Candidates(reach int) iter.Seq2[int, pages.Key] {
	return func(yield func(int, pages.Key) bool) {
		for depth := range likelyDepths(s.forks, s.least, reach) {
			if !yield(depth, s.keys[depth-1-s.First]) {
				return
			}
		}
	}
}

// CheckpointFinder takes running sequences with recurrent state through the stages of restoring.
type CheckpointFinder struct {
	*classSet
	running *ordered
	loader  *PageLoader
}

// considerSearch has a sequence that was just admitted look for a checkpoint in the stores, if one could be worth loading.
func (f *CheckpointFinder) considerSearch(q *Sequence, h hit, step *Step, budget Budget) {
	r := &q.restore
	r.resumed, r.reach = h.resume, h.reach
	r.end = q.reusablePages()
	gain := min(max(1, budget.MinRestore), r.end+1)
	if q.isHandedOver {
		gain = arch.PagesFor(nearTokens)
	}
	r.least = h.resume + gain
	if again := q.searchAgain; again != nil {
		r.least, r.end = max(again.From, h.resume+1), min(again.To, r.end)
		q.searchAgain = nil
	}
	if budget.Loads > 0 && f.cfg.States.Checkpoints > 0 {
		f.search(q, step)
	}
}

func (f *CheckpointFinder) search(q *Sequence, step *Step) {
	r := &q.restore
	if r.end < r.least {
		f.computeInstead(q)
		return
	}
	r.stage = searching
	step.Searches = append(step.Searches, Search{
		Sequence: q, First: r.resumed, Present: min(r.reach, r.end), IsHandedOver: q.isHandedOver,
		keys: q.keys(r.resumed, r.end), forks: q.spec.Forks, least: r.least, admission: q.admissions,
	})
}

// computeInstead ends a restore that has found nothing. The sequence leaves a checkpoint where the stored pages end.
func (f *CheckpointFinder) computeInstead(q *Sequence) {
	q.restore.stage = notRestoring
	f.states.mark(q, hit{q.restore.resumed, q.restore.reach})
}

// Searched answers a search with the number of leading pages that there are, and with the depth of a checkpoint, or zero.
func (f *CheckpointFinder) Searched(search Search, reach, depth int) {
	q := search.Sequence
	r := &q.restore
	if r.stage != searching || q.admissions != search.admission {
		return
	}
	r.reach = max(r.reach, reach)
	if depth == 0 {
		f.computeInstead(q)
		return
	}
	r.stage = fetching
	r.end = depth
}

// Transferred takes the outcome of a transfer. After a load that has failed, sequences look for an earlier checkpoint.
func (f *CheckpointFinder) Transferred(id uint64, isDone bool) {
	t, ok := f.states.checkpoints.end(id, isDone)
	if !ok || !t.IsLoad {
		return
	}
	for _, q := range *f.running {
		switch r := &q.restore; {
		case r.stage != fetching || q.checkpointKey(r.end) != t.Key:
		case isDone:
			f.startPaging(q)
		default:
			r.stage = searchDue
			r.end--
		}
	}
}

// startPaging holds the checkpoint that a sequence has waited for, until the pages before it are there too.
func (f *CheckpointFinder) startPaging(q *Sequence) {
	r := &q.restore
	r.stage = paging
	r.source = f.states.checkpoints.share(q.checkpointKey(r.end))
	f.kv.skipCached(q, r.end)
	if present := q.planned / arch.PageTokens; present < r.end {
		f.loader.awaitPage(q, present)
	}
}

// moveCheckpoints starts a step with the transfers that are due.
func (f *CheckpointFinder) moveCheckpoints(step *Step) {
	for _, q := range *f.running {
		switch r := &q.restore; {
		case r.stage == searchDue:
			f.search(q, step)
		case r.stage != fetching:
		case f.states.has(q, r.end):
			f.startPaging(q)
		default:
			t := Transfer{Key: q.checkpointKey(r.end), Saved: (r.end - r.resumed) * arch.PageTokens, IsHandedOver: q.isHandedOver}
			t.Checkpoint.Position = r.end * arch.PageTokens
			f.states.checkpoints.load(t, step)
		}
	}
	f.states.checkpoints.plan(step)
}

// finishRestores resumes the sequences that have their checkpoint and its pages. One whose pages fell short cannot go
// back to its state, since others may share those pages by now, so it is yielded to be admitted anew.
func (f *CheckpointFinder) finishRestores(step *Step) iter.Seq[*Sequence] {
	return func(yield func(*Sequence) bool) {
		for _, q := range slices.Backward(*f.running) {
			r := &q.restore
			if r.stage != paging || r.isLoadingPages() || q.isFinished {
				continue
			}
			present := q.planned / arch.PageTokens
			if present == r.end {
				f.resumeRestored(q, step)
			} else if !q.InFlight() {
				q.searchAgain = &layout.Span{From: r.least, To: present}
				q.falseStarts++
				if !yield(q) {
					return
				}
			}
		}
	}
}

func (f *CheckpointFinder) resumeRestored(q *Sequence, step *Step) {
	r := &q.restore
	r.stage = notRestoring
	f.states.resume(q, r.end, r.source, step)
	f.states.mark(q, hit{r.end, r.reach})
	if q.admissions-q.falseStarts == 1 && q.planned > q.cached {
		step.CachedTokens += q.planned - q.cached
		q.cached = q.planned
	}
}
