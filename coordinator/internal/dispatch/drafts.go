package dispatch

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/spec"
)

// Acceptance changes slowly, so it is saved no more often than this while requests keep coming.
const acceptanceInterval = 5 * time.Second

// drafter carries sequences to spec.Policy, which chooses the drafts, and carries the drafts to the schedulers.
// Without a policy it does nothing.
type drafter struct {
	policy       *spec.Policy
	model        Model
	keepsRecords bool
	jobs         jobs
	grammars     *grammars
	out          *outbox

	acceptanceSavedAt time.Time
	// These are reused by each propose.
	streams []*sequence
	turns   []spec.Turn
}

func (d *drafter) start(q *sequence) {
	if d.policy != nil {
		q.drafts = d.policy.Start(q.job.tenant, q.known, q.asked().Params.Temperature == 0)
	}
}

// follows reports whether the drafter is an MTP head that is still in use.
func (d *drafter) follows() bool { return d.model.HasMTP && d.policy.UsesNeural() }

// propose gives a group's streams the guesses that its next step is to check.
func (d *drafter) propose(r *replica) {
	if d.policy == nil || r.isPrefill {
		return
	}
	for scheduled := range r.scheduler.Streams {
		q := d.jobs.find(scheduled)
		d.streams = append(d.streams, q)
		d.turns = append(d.turns, d.turnOf(q))
	}
	d.policy.Choose(&r.costs, d.turns)
	for i, q := range d.streams {
		turn := &d.turns[i]
		draft := sched.Draft{Tokens: turn.Draft, Ahead: turn.Ahead, LeastProb: turn.LeastProb, Paged: d.model.HasDraftModel}
		if q.grammar != nil {
			draft.Masks = d.grammars.masksAlong(q, draft.Tokens)
			draft.Tokens = draft.Tokens[:len(draft.Masks)]
		}
		q.Propose(draft)
	}
	d.streams = slices.Delete(d.streams, 0, len(d.streams))
	d.turns = slices.Delete(d.turns, 0, len(d.turns))
}

func (d *drafter) turnOf(q *sequence) spec.Turn {
	turn := spec.Turn{Stream: q.drafts, Room: q.Room()}
	if d.model.StateBytes > 0 {
		turn.Room = min(turn.Room, d.model.StateDrafts)
	}
	if d.model.HasDraftModel {
		turn.Unseen = q.Unseen()
	}
	if q.grammar != nil {
		turn.Allow = func(guess []int32) int { return len(d.grammars.masksAlong(q, guess)) }
	}
	return turn
}

// advance tells the policy how a sequence's draft fared, and returns the name of its drafter.
func (d *drafter) advance(q *sequence, tokens []int32, added *sched.Output) string {
	if q.drafts == nil {
		return ""
	}
	return d.policy.Advance(q.drafts, tokens, added.Drafted, added.Accepted)
}

// takeGuesses keeps the neural drafter's guesses for the next step, and returns the part of this step that it took.
func (d *drafter) takeGuesses(r *replica, plan *sched.Step, guesses *wire.Guesses) (took time.Duration) {
	if guesses == nil || d.policy == nil {
		return 0
	}
	if guesses.Failure != "" {
		d.switchOff(guesses.Failure)
	}
	for _, round := range guesses.Rounds {
		r.costs.ObserveRound(round.Tokens, round.Took.Duration())
		took += round.Took.Duration()
	}
	for _, guess := range guesses.Tokens {
		if guess.Chunk < 0 || guess.Chunk >= len(plan.Chunks) || slices.ContainsFunc(guess.Tokens, d.model.isOutsideVocabulary) {
			d.switchOff("its guesses are damaged")
		} else if q := d.jobs.find(plan.Sequences[guess.Chunk]); q != nil {
			q.drafts.Guessed(guess.Tokens, guess.Probs)
		}
	}
	return took
}

// explain switches off a drafter in which its rank stopped, so that the replay does not stop there again.
func (d *drafter) explain(stall *fault.Error) {
	if d.policy != nil && stall.Phase == fault.Draft && (stall.Cause == fault.Stuck || stall.Cause == fault.Refused) {
		d.switchOff(stall.Error())
	}
}

func (d *drafter) switchOff(reason string) {
	if d.policy.SwitchOffNeural(reason) {
		d.out.emit(DrafterFailed{reason})
	}
}

// finish adds a sequence's response to the corpus, here and in the stores.
func (d *drafter) finish(q *sequence, now time.Time) {
	drafts := q.drafts
	if drafts == nil {
		return
	}
	q.drafts = nil
	d.policy.Finish(drafts)
	if !d.keepsRecords {
		return
	}
	if record := d.policy.ResponseRecord(drafts); record != nil {
		d.out.emit(Learned{record})
	}
	isLast := len(d.jobs) == 1 && q.job.unfinished == 0
	if isLast && q.Generated() > arch.PageTokens || now.Sub(d.acceptanceSavedAt) > acceptanceInterval {
		d.acceptanceSavedAt = now
		d.out.emit(Learned{d.policy.AcceptanceRecord()})
	}
}
