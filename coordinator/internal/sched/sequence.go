package sched

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Sequence has tokens known and tokens computed. Only the known ones outlive a scheduler: any other can replay them.
type Sequence struct {
	ID uint64 // set before Add; ids rise with arrival

	// Mask limits the next draw, and while Held there is none. The caller sets both between steps.
	Mask []byte
	Held bool
	// Alone keeps it out of steps with any other sequence.
	Alone bool
	// HandedOver says that another group has computed its prompt, so that restoring pays whatever it costs.
	HandedOver bool
	// Draft is for the next step, which takes as much of it as there is room for.
	Draft Draft

	spec       *request.Sequence
	priority   int
	tokens     []int32
	keys       []pages.Key  // keys[i+1] is that of page i
	scores     []wire.Token // of the prompt, from its second token
	admissions int          // how often it has been given pages
	cached     int
	finished   bool

	accepted, rejected int // guesses

	// The rest belongs to one scheduler.
	pages    []int32 // nil while it waits
	planned  int     // tokens computed or in flight
	computed int
	seen     int // by a draft model, whose pages have the same numbers

	paged     bool        // of the last Draft
	restoring bool        // it waits for the stores
	stored    []wire.Page // what they had, and no step has loaded yet
}

// Draft is guessed tokens. They are tokens not yet computed like any others, and rejecting them is a truncation.
type Draft struct {
	Tokens []int32
	Masks  [][]byte // the mask after each token, if the sequence has one
	Ahead  int      // as in wire.Chunk
	Paged  bool     // the drafter computes the sequence's tokens itself
}

// NewSequence starts a sequence whose page keys descend from root.
func NewSequence(spec *request.Sequence, priority int, root pages.Key) *Sequence {
	return &Sequence{spec: spec, priority: priority, tokens: slices.Clone(spec.Prompt), keys: []pages.Key{root}}
}

// Computed counts the tokens whose KV the group holds.
func (q *Sequence) Computed() int { return q.computed }

// Cached counts the prompt tokens that it found computed when it started.
func (q *Sequence) Cached() int { return q.cached }

// PromptLen counts the prompt's tokens.
func (q *Sequence) PromptLen() int { return len(q.spec.Prompt) }

// Generated counts the tokens after the prompt.
func (q *Sequence) Generated() int { return len(q.tokens) - len(q.spec.Prompt) }

// Response is the tokens after the prompt.
func (q *Sequence) Response() []int32 { return q.tokens[len(q.spec.Prompt):] }

// Room is the longest draft that could be of use.
func (q *Sequence) Room() int { return q.spec.MaxTokens - q.Generated() - 1 }

// Unseen counts the computed tokens that a draft model has not computed.
func (q *Sequence) Unseen() int { return max(0, q.computed-q.seen) }

// forget drops what belongs to one scheduler.
func (q *Sequence) forget() {
	q.pages, q.planned, q.computed, q.seen, q.Draft, q.restoring, q.stored = nil, 0, 0, 0, Draft{}, false, nil
}

func (q *Sequence) inFlight() bool { return q.planned > q.computed }

// gap is how many tokens could be planned now.
func (q *Sequence) gap() int {
	if q.finished || q.restoring || len(q.stored) > 0 || q.planned >= len(q.tokens) {
		return 0
	}
	if q.Held {
		return len(q.tokens) - 1 - q.planned
	}
	return len(q.tokens) - q.planned
}

func (q *Sequence) key(page int) pages.Key {
	for n := len(q.keys) - 1; n <= page; n++ {
		q.keys = append(q.keys, pages.Next(q.keys[n], q.tokens[n*arch.PageTokens:(n+1)*arch.PageTokens]))
	}
	return q.keys[page+1]
}

// unscored is the first position whose logits must still score the prompt token after it, if there is one.
func (q *Sequence) unscored() (position int, ok bool) {
	return len(q.scores), q.spec.PromptLogprobs != wire.NoLogprobs && len(q.scores) < len(q.spec.Prompt)-1
}

// reusablePages is how many leading pages may come from the cache: all that hold no position whose logits are needed.
func (q *Sequence) reusablePages() int {
	if position, ok := q.unscored(); ok {
		return position / arch.PageTokens
	}
	return (len(q.tokens) - 1) / arch.PageTokens
}

// chunk describes the next n tokens to the ranks.
func (q *Sequence) chunk(n int) wire.Chunk {
	start, end := q.planned, q.planned+n
	c := wire.Chunk{Tokens: q.tokens[start:end], Start: start, Pages: q.pages[:pagesFor(end)]}
	if position, ok := q.unscored(); ok && position < end {
		c.Given, c.GivenLogprobs = q.tokens[max(start, position)+1:min(end+1, len(q.tokens))], q.spec.PromptLogprobs
	}
	if end < len(q.tokens) {
		return c
	}
	// A sequence that only scores its prompt draws too, and drops the token: rows are always a chunk's last.
	c.Draws, c.Logprobs, c.Params, c.PromptLen = 1, q.spec.Logprobs, q.spec.Params, len(q.spec.Prompt)
	if c.Params.NeedsHistory() {
		c.History = q.tokens[:start]
	}
	if q.Generated() < q.spec.MinTokens {
		c.Banned, c.BannedUntil = q.spec.StopTokens, len(q.spec.Prompt)+q.spec.MinTokens
	}
	if q.Mask != nil {
		c.Masks = [][]byte{q.Mask}
	}
	return c
}

// extend adds a draft to the chunk of the sequence's newest token.
func (q *Sequence) extend(c *wire.Chunk, d Draft) {
	c.Tokens, c.Draws, c.Ahead = slices.Concat(c.Tokens, d.Tokens), 1+len(d.Tokens), d.Ahead
	if c.Pages = q.pages[:pagesFor(d.end(q))]; c.Masks != nil {
		c.Masks = append(c.Masks, d.Masks[:len(d.Tokens)]...)
	}
	if q.paged = d.Paged; d.Paged && d.Ahead > 0 {
		c.Unseen = q.tokens[min(q.seen, c.Start):c.Start]
	}
	q.planned += len(d.Tokens)
}

// end is the position up to which the draft needs pages.
func (d Draft) end(q *Sequence) int {
	if d.Paged {
		return len(q.tokens) + len(d.Tokens) + d.Ahead
	}
	return len(q.tokens) + len(d.Tokens)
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
	for _, token := range drawn[:min(c.Accepted(drawn)+1, q.spec.MaxTokens-q.Generated())] {
		q.tokens, out.Tokens = append(q.tokens, token.ID), drawn[:len(out.Tokens)+1]
		if slices.Contains(q.spec.StopTokens, token.ID) {
			out.Finish = request.Stopped
			break
		}
	}
	if out.Finish == "" && q.Generated() == q.spec.MaxTokens {
		out.Finish = request.Length
	}
	out.Accepted = max(0, len(out.Tokens)-1)
	q.accepted, q.rejected, q.finished = q.accepted+out.Accepted, q.rejected+out.Drafted-out.Accepted, out.Finish != ""
	out.CachedTokens, out.AcceptedDrafts, out.RejectedDrafts = q.cached, q.accepted, q.rejected
	return out
}

func pagesFor(tokens int) int { return (tokens + arch.PageTokens - 1) / arch.PageTokens }
