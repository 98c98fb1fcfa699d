package dispatch

import (
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/spec"
)

// Aborted is the finish of a sequence whose client left, or that failed.
const Aborted request.Finish = "abort"

// ErrAbandoned ends a request whose client has left.
var ErrAbandoned = errors.New("the client left")

// Job is a request, with what the dispatcher knows of it. Other goroutines may read its exported fields.
type Job struct {
	ID      uint64
	Request *request.Request

	tenant     spec.Tenant
	sequences  []*sequence
	unfinished int
	// No sequence before firstUnfinished is unfinished.
	firstUnfinished int

	// inQueue is its place among the requests of which no sequence has started, or nil.
	inQueue  *list.Element
	queuedAt time.Time

	// interruptions counts the stalls since any of its sequences got further. The last of them had the number lastStall.
	interruptions, lastStall int
	// grammarWork is what its grammars have done on the loop in the turn with the number grammarTurn.
	grammarWork, grammarTurn int
	// grammarBytes is the memory of its sequences' grammar states, and paidGrammarBytes is what the request holds for them.
	grammarBytes, paidGrammarBytes int
}

type sequenceState uint8

const (
	parked      sequenceState = iota // It waits for a group.
	placed                           // It is in a group's scheduler.
	handingOver                      // It has left a prefill group, whose pages are on their way to the cache.
	accused                          // It keeps stopping its group, and is failed when the stall has been explained.
	finished
)

// sequence is a scheduler's sequence with what the dispatcher knows of it.
type sequence struct {
	*sched.Sequence
	job   *Job
	state sequenceState
	// replica is nil unless it is placed.
	replica    *replica
	hasStarted bool
	// furthest is the most tokens that any group has computed of it.
	furthest int

	// known has the tokens with which it was submitted.
	known   []int32
	grammar *grammar.State
	// drafts is nil until it starts, and without speculation.
	drafts *spec.Stream
}

// NewJob does all the work that grows with a request's size, such as hashing its prompts, so it is called beside the loop.
// IDs must be unique. Among requests of one priority, the lower ID goes first.
func NewJob(id uint64, r *request.Request, root pages.Key) *Job {
	j := &Job{ID: id, Request: r, tenant: spec.TenantOf(r.CacheSalt), unfinished: len(r.Sequences)}
	root = pages.Salted(root, r.CacheSalt)
	var prompt *sched.Prompt
	for i := range r.Sequences {
		asked := &r.Sequences[i]
		if i == 0 || !sameTokens(asked.Prompt, r.Sequences[i-1].Prompt) {
			prompt = sched.NewPrompt(asked.Prompt, root)
		}
		q := &sequence{Sequence: sched.NewSequence(asked, prompt, sched.Rank{Priority: r.Priority, Request: id, Index: i}), job: j}
		q.known = asked.Prompt
		if len(asked.Generated) > 0 {
			q.known = slices.Concat(asked.Prompt, asked.Generated)
		}
		if asked.Grammar != nil {
			walk := grammar.Walk{State: *asked.Grammar, Tokens: asked.Generated}
			walk.Run(nil)
			q.grammar = &walk.State
			q.SetMask(walk.State.Mask())
			j.grammarBytes += walk.State.Bytes() - asked.Grammar.Bytes()
			j.paidGrammarBytes = asked.Grammar.Room(len(r.Sequences))
		}
		j.sequences = append(j.sequences, q)
	}
	return j
}

func sameTokens(a, b []int32) bool { return len(a) == len(b) && (&a[0] == &b[0] || slices.Equal(a, b)) }

func (q *sequence) asked() *request.Sequence { return &q.job.Request.Sequences[q.Rank().Index] }

// choice counts a sequence without a group under the first.
func (q *sequence) choice() Choice {
	c := Choice{Job: q.job, Index: q.Rank().Index}
	if q.replica != nil {
		c.Group = q.replica.group
	}
	return c
}

// jobs holds the requests that have not ended, by ID.
type jobs map[uint64]*Job

// find returns nil for a sequence that has finished.
func (all jobs) find(scheduled *sched.Sequence) *sequence {
	rank := scheduled.Rank()
	j := all[rank.Request]
	if j == nil || j.sequences[rank.Index].state == finished {
		return nil
	}
	return j.sequences[rank.Index]
}
