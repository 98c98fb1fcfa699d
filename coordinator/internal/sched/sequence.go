package sched

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// Sequence has tokens known and tokens computed. Only the known ones outlive a scheduler: any other can replay them.
type Sequence struct {
	text
	rank Rank
	spec *request.Sequence

	// mask limits the next draw. While the sequence is held, there is no draw.
	mask   []byte
	isHeld bool
	// isHandedOver says that another group has computed the prompt, so that restoring it pays whatever it costs.
	isHandedOver bool
	// handedKey is that of the last checkpoint that it had there.
	handedKey pages.Key
	// searchAgain, if it is not nil, has the least and the greatest depth of a checkpoint that the stores may still have.
	searchAgain *layout.Span
	isFinished  bool
	suspicion   suspicion

	// scores are those of the prompt, from its second token.
	scores []wire.Token
	// admissions counts how often it has been given pages, and falseStarts how often it gave them back before it computed.
	admissions, falseStarts int
	cached                  int
	// accepted and rejected count guesses.
	accepted, rejected int

	residence
}

// residence is the part of a sequence that belongs to one scheduler.
type residence struct {
	// pages is nil while the sequence waits.
	pages  []int32
	state  recurrence
	window window
	// marks has the depths, rising, at which it has promised to leave a place to resume from.
	marks []int
	// planned counts the tokens that are computed or in flight.
	planned, computed int
	// seen counts the tokens that a draft model has computed. Its pages have the same numbers.
	seen int
	// lastStream is the number of the plan that last gave it a token.
	lastStream uint64
	// isYielding keeps it out of steps, so that it can give up its place once none is in flight.
	isYielding bool

	draft        Draft
	isDraftPaged bool
	restore      restore
}

// Rank orders sequences: by priority, lowest first, then by the age of their request, then by their index in it.
type Rank struct {
	Priority int
	// Request rises with arrival.
	Request uint64
	Index   int
}

// Draft is guessed tokens. They are tokens not yet computed like any others, and rejecting them is a truncation.
type Draft struct {
	Tokens []int32
	// Masks has the mask after each token, if the sequence has a mask.
	Masks [][]byte
	// Ahead and LeastProb are as in wire.Chunk.
	Ahead     int
	LeastProb float32
	// Paged says that the drafter computes the sequence's tokens itself.
	Paged bool
}

// NewSequence starts a sequence. Its prompt must have the tokens of spec.Prompt. It hashes what was generated before,
// so it is not for the step loop.
func NewSequence(spec *request.Sequence, prompt *Prompt, rank Rank) *Sequence {
	q := &Sequence{text: text{prompt: prompt, response: slices.Clone(spec.Generated)}, spec: spec, rank: rank}
	q.key(q.len()/arch.PageTokens - 1)
	return q
}

// Rank is the one that it was started with.
func (q *Sequence) Rank() Rank { return q.rank }

// Hold keeps it from drawing until SetMask.
func (q *Sequence) Hold() { q.isHeld = true }

// SetMask limits the next draw, and ends any Hold.
func (q *Sequence) SetMask(mask []byte) {
	q.mask = mask
	q.isHeld = false
}

// Propose gives one of the scheduler's Streams a draft for the next step, which takes as much as it has room for.
func (q *Sequence) Propose(draft Draft) { q.draft = draft }

// Computed counts the tokens whose KV the group holds.
func (q *Sequence) Computed() int { return q.computed }

// Cached counts the prompt tokens that it found computed when it started.
func (q *Sequence) Cached() int { return min(q.cached, q.PromptLen()) }

// PromptLen counts the prompt's tokens.
func (q *Sequence) PromptLen() int { return len(q.prompt.tokens) }

// Generated counts the tokens after the prompt.
func (q *Sequence) Generated() int { return len(q.response) }

// Room is the longest draft that could be of use.
func (q *Sequence) Room() int { return q.spec.MaxTokens - q.Generated() - 1 }

// Unseen counts the computed tokens that a draft model has not computed.
func (q *Sequence) Unseen() int { return max(0, q.computed-q.seen) }

// InFlight reports whether a step that is not yet committed has some of its tokens.
func (q *Sequence) InFlight() bool { return q.planned > q.computed }

func (q *Sequence) isRunning() bool { return q.pages != nil }

// gap is how many tokens could be planned now.
func (q *Sequence) gap() int {
	awaitsVerdict := q.InFlight() && q.suspicion.covers(q.planned)
	if q.isFinished || q.isYielding || q.restore.isUnderWay() || q.planned >= q.len() || awaitsVerdict {
		return 0
	}
	if q.isHeld {
		return q.len() - 1 - q.planned
	}
	return q.len() - q.planned
}

// unscored is the first position whose logits must still score the prompt token after it, if there is one.
func (q *Sequence) unscored() (position int, ok bool) {
	return len(q.scores), q.spec.PromptLogprobs != wire.NoLogprobs && len(q.scores) < q.PromptLen()-1
}

// reusablePages is how many leading pages may come from the cache: all that hold no position whose logits are needed.
func (q *Sequence) reusablePages() int {
	if q.isWhole() {
		return 0
	}
	if position, ok := q.unscored(); ok {
		return position / arch.PageTokens
	}
	return (q.len() - 1) / arch.PageTokens
}

// chunk describes the next n tokens to the ranks, except for what the classes and Step.FullChunks add.
func (q *Sequence) chunk(n int) (wire.Chunk, context) {
	start, end := q.planned, q.planned+n
	c := wire.Chunk{Tokens: q.span(start, end).join(), Start: start}
	if position, ok := q.unscored(); ok && position < end {
		c.Given = q.span(max(start, position)+1, min(end+1, q.len())).join()
		c.GivenLogprobs = q.spec.PromptLogprobs
	}
	var earlier context
	if end < q.len() {
		c.Next = q.span(end, end+1).join()[0]
		return c, earlier
	}
	if pooled := q.spec.Pooled; pooled != nil {
		c.Pool, c.PairStart = &pooled.Pool, pooled.PairStart
		return c, earlier
	}
	// A sequence that only scores its prompt draws too, and drops the token, because rows are always a chunk's last.
	c.Draws = 1
	c.Logprobs = q.spec.Logprobs
	c.Params = q.spec.Params
	c.PromptLen = q.PromptLen()
	if c.Params.NeedsHistory() {
		earlier.history = q.span(0, start)
	}
	if q.Generated() < q.spec.MinTokens {
		c.Banned = q.spec.StopTokens
		c.BannedUntil = q.PromptLen() + q.spec.MinTokens
	}
	if q.mask != nil {
		c.Masks = [][]byte{q.mask}
	}
	return c, earlier
}

// extend adds a draft to the chunk of the sequence's newest token.
func (q *Sequence) extend(c *wire.Chunk, earlier *context, d Draft) {
	c.Tokens = slices.Concat(c.Tokens, d.Tokens)
	c.Draws = 1 + len(d.Tokens)
	c.Ahead = d.Ahead
	c.LeastProb = d.LeastProb
	if c.Masks != nil {
		c.Masks = append(c.Masks, d.Masks[:len(d.Tokens)]...)
	}
	if d.Paged && d.Ahead > 0 {
		earlier.unseen = q.span(min(q.seen, c.Start), c.Start)
	}
	q.isDraftPaged = d.Paged
	q.planned += len(d.Tokens)
}

// end is the position up to which the draft needs pages.
func (d Draft) end(q *Sequence) int {
	if d.Paged {
		return q.len() + len(d.Tokens) + d.Ahead
	}
	return q.len() + len(d.Tokens)
}

// pagedEnd is the position up to which a chunk needs pages.
func (q *Sequence) pagedEnd(c *wire.Chunk) int {
	if q.isDraftPaged {
		return c.Start + len(c.Tokens) + c.Ahead
	}
	return c.Start + len(c.Tokens)
}

// accept takes a chunk's rows: the first draw, and each further one that follows a right guess.
func (q *Sequence) accept(c *wire.Chunk, rows []wire.Token) Output {
	out := Output{Sequence: q, Drafted: c.Drafted()}
	q.scores = append(q.scores, rows[:len(c.Given)]...)
	if c.Draws == 0 {
		return out
	}
	if q.Generated() == 0 {
		out.Prompt = q.scores
	}
	drawn := rows[len(c.Given):]
	kept := drawn[:min(c.Accepted(drawn)+1, q.spec.MaxTokens-q.Generated())]
	for i, token := range kept {
		q.response = append(q.response, token.ID)
		if slices.Contains(q.spec.StopTokens, token.ID) {
			out.Finish = request.Stopped
			kept = kept[:i+1]
			break
		}
	}
	if out.Finish == "" && q.Generated() == q.spec.MaxTokens {
		out.Finish = request.Length
	}
	// The copy keeps a client that reads slowly from holding on to the rows of all the others in the step.
	out.Tokens = slices.Clone(kept)
	out.Accepted = max(0, len(kept)-1)
	q.accepted += out.Accepted
	q.rejected += out.Drafted - out.Accepted
	q.isFinished = out.Finish != ""
	out.Index = q.rank.Index
	out.CachedTokens = q.Cached()
	out.AcceptedDrafts, out.RejectedDrafts = q.accepted, q.rejected
	return out
}
