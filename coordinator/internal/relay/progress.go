package relay

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// Progress keeps the tokens that a request has been given, from which any leader can go on.
type Progress struct {
	request   *request.Request
	sequences []progress
	// submitted has, for each sequence of the last Remainder, its index in the request.
	submitted []int
	// isTaken says that some leader has admitted the request.
	isTaken bool
}

type progress struct {
	generated        []int32
	hasBegun, isOver bool
	// cached is as of its first event. The drafts under earlier leaders are added to those of the present one.
	cached         int
	earlier, total drafts
}

type drafts struct{ accepted, rejected int }

// NewProgress is for a request that has not been submitted.
func NewProgress(r *request.Request) *Progress {
	return &Progress{request: r, sequences: make([]progress, len(r.Sequences))}
}

// Remainder is the request to submit now. It has no sequences if all have ended.
func (p *Progress) Remainder() *request.Request {
	rest := *p.request
	rest.Sequences, rest.IsResumed = nil, p.isTaken
	p.submitted = nil
	for i := range p.sequences {
		own, asked := &p.sequences[i], p.request.Sequences[i]
		if own.isOver {
			continue
		}
		own.earlier = own.total
		asked.Generated = slices.Clip(own.generated)
		if own.hasBegun {
			asked.PromptLogprobs = wire.NoLogprobs
		}
		rest.Sequences = append(rest.Sequences, asked)
		p.submitted = append(p.submitted, i)
	}
	return &rest
}

// Taken notes that a leader has admitted the remainder.
func (p *Progress) Taken() { p.isTaken = true }

// Note takes an event of the remainder, and makes it one of the request.
func (p *Progress) Note(e *request.Event) {
	e.Index = p.submitted[e.Index]
	own := &p.sequences[e.Index]
	for _, token := range e.Tokens {
		own.generated = append(own.generated, token.ID)
	}
	if !own.hasBegun {
		own.hasBegun, own.cached = true, e.CachedTokens
	}
	own.isOver = own.isOver || e.Finish != ""
	own.total = drafts{own.earlier.accepted + e.AcceptedDrafts, own.earlier.rejected + e.RejectedDrafts}
	e.CachedTokens, e.AcceptedDrafts, e.RejectedDrafts = own.cached, own.total.accepted, own.total.rejected
}

// Stop ends one of the request's sequences, and returns its index in the remainder if it is part of that.
func (p *Progress) Stop(index int) (_ int, isSubmitted bool) {
	p.sequences[index].isOver = true
	return slices.BinarySearch(p.submitted, index)
}
