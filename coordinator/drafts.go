package coordinator

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/drafting"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
)

// draft gives the group's streams the guesses that the next step is to check.
func (l *loop) draft(g *group) {
	if l.policy == nil || g.prefill {
		return
	}
	var streams []*sequence
	var states []*drafting.Sequence
	for stream := range g.sched.Streams {
		q := l.sequences[stream.ID]
		q.drafts.Length, q.drafts.Room = q.PromptLen()+q.Generated(), q.Room()
		if l.model.HasDraftModel() {
			q.drafts.Unseen = q.Unseen()
		}
		streams, states = append(streams, q), append(states, q.drafts)
	}
	l.policy.Choose(&g.costs, states)
	for _, q := range streams {
		q.Draft = sched.Draft{Tokens: q.drafts.Draft, Ahead: q.drafts.Ahead, Paged: l.model.HasDraftModel()}
		if q.grammar != nil {
			q.Draft.Masks = q.masksAlong(q.Draft.Tokens)
			q.Draft.Tokens = q.Draft.Tokens[:len(q.Draft.Masks)]
		}
	}
}

// startDrafts opens a sequence's drafting state, when it leaves the queue.
func (l *loop) startDrafts(q *sequence) {
	if l.policy == nil {
		return
	}
	spec := &q.job.request.Sequences[q.index]
	if q.drafts = l.policy.Start(q.job.request.CacheSalt, spec.Prompt, spec.Params.Temperature == 0); q.grammar != nil {
		q.drafts.Allow = func(guess []int32) int { return len(q.masksAlong(guess)) }
	}
}

// masksAlong has the mask after each token of a guess, as far as the grammar allows the tokens and has the masks ready.
func (q *sequence) masksAlong(guess []int32) (masks [][]byte) {
	state := *q.grammar
	for _, token := range guess {
		var allowed bool
		if state, allowed = state.Next(token); !allowed {
			break
		}
		mask, known := state.QuickMask()
		if !known {
			break
		}
		masks = append(masks, mask)
	}
	return masks
}

// judged tells the policy how a sequence's draft fared.
func (l *loop) judged(q *sequence, output *sched.Output) {
	if l.policy == nil {
		return
	}
	tokens := make([]int32, len(output.Tokens))
	for i, token := range output.Tokens {
		tokens[i] = token.ID
	}
	if drafter := l.policy.Advance(q.drafts, tokens, output.Drafted, output.Accepted); output.Drafted > 0 {
		l.metrics.observeDraft(q, drafter, output.Drafted, output.Accepted)
	}
}

// learnCosts takes a committed step's duration, and the neural drafter's guesses for the next.
func (l *loop) learnCosts(g *group, step *sched.Step, guesses *wire.Guesses, took time.Duration) {
	if guesses != nil {
		if guesses.Failure != "" {
			l.switchOffDrafter(guesses.Failure)
		}
		for _, round := range guesses.Rounds {
			g.costs.ObserveRound(round.Tokens, round.Took.Duration())
			took -= round.Took.Duration()
		}
		for _, guess := range guesses.Tokens {
			if guess.Chunk < 0 || guess.Chunk >= len(step.Chunks) || slices.ContainsFunc(guess.Tokens, l.model.IsOutsideVocabulary) {
				l.switchOffDrafter("its guesses are damaged")
			} else if q := l.sequences[step.Sequences[guess.Chunk].ID]; q != nil && l.policy != nil {
				q.drafts.Guessed(guess.Tokens)
			}
		}
	}
	if l.observeLoads(g, step, took); len(step.Loads) > 0 {
		return
	}
	if took > 0 && step.Rows == step.Tokens && step.Rows > 0 {
		g.costs.ObserveStep(step.Work(g.pace.PerPosition), took)
	}
	g.pace.Observe(step, max(took, time.Microsecond))
}

// blameDrafter switches off a drafter in which its rank stopped, so that the replay does not stop there again.
func (l *loop) blameDrafter(stall *fault.Error) {
	if stall.Phase == fault.Draft && (stall.Cause == fault.Stuck || stall.Cause == fault.Refused) {
		l.switchOffDrafter(stall.Error())
	}
}

func (l *loop) switchOffDrafter(reason string) {
	if l.policy != nil && l.policy.SwitchOffNeural(reason) {
		l.log.Error("the drafter failed and is switched off; requests go on without it", "reason", reason)
	}
}

// finishDrafts adds a sequence's response to the corpus, here and in the stores.
func (l *loop) finishDrafts(q *sequence) {
	if q.drafts == nil {
		return
	}
	if q.drafts.Finish(); l.journal == nil {
		return
	}
	if record := l.policy.ResponseRecord(q.job.request.CacheSalt, q.job.request.Sequences[q.index].Prompt, q.Response()); record != nil {
		l.journal.Append(record)
	}
	if len(l.sequences) == 0 && q.Generated() > arch.PageTokens || l.now.Sub(l.acceptanceSavedAt) > acceptanceInterval {
		l.acceptanceSavedAt = l.now
		l.journal.Append(l.policy.AcceptanceRecord())
	}
}
