// Package request is what the HTTP routes and the step loop say to each other: tokens in, tokens out.
package request

import (
	"context"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/internal/wire"
)

// Engine generates tokens. The step loop implements it and the routes call it.
type Engine interface {
	// Submit admits all of a request's sequences or none, and never waits for a step.
	// The context carries the request's trace. A refusal is an *Unavailable.
	Submit(ctx context.Context, r *Request) (Stream, error)
	// Health is nil while some group can serve, and else an *Unavailable.
	Health() error
	// Admit is Health for a request that has not been tokenized yet. A refusal is counted as one.
	Admit() error
}

// Request is one HTTP request, validated. The engine does not change it.
type Request struct {
	ID        string // for traces and reports; clients choose it, so it need not be unique
	Priority  int    // lower goes first
	CacheSalt string
	Sequences []Sequence
	// Memory pays for grammar states that outgrow their room. A request without a grammar needs none.
	Memory *budget.Account
	// IsResumed says that an earlier leader had taken the request, so a full queue does not refuse it.
	IsResumed bool
}

// Sequence is one choice for one prompt.
type Sequence struct {
	Prompt []int32 // not empty, every id in the vocabulary
	// Forks are the positions, rising, at which later prompts are likely to leave this one. A model with recurrent
	// state can resume only from a checkpoint, so it takes one before each.
	Forks  []int
	Params wire.Params
	// Generated has the tokens that an earlier leader has drawn. They count against the limits, and are not reported again.
	Generated []int32

	MaxTokens  int     // with the prompt, at most the context; zero only scores the prompt
	MinTokens  int     // StopTokens are banned until this many are generated
	StopTokens []int32 // end-of-sequence ids included, unless the request ignores them

	Grammar *grammar.State // the state before the first generated token; nil allows any text

	Logprobs       int // likeliest tokens to report per generated token, or wire.NoLogprobs
	PromptLogprobs int // the same per prompt token after the first

	Pooled *Pooled // set if the sequence gives a vector and no token
}

// Pooled says how a prompt becomes a vector.
type Pooled struct {
	wire.Pool
	PairStart int  // as in wire.Chunk
	IsWhole   bool // the prompt must be computed in one step, with nothing taken from a cache
}

// Stream delivers a request's output. One goroutine uses it; the engine never waits for that goroutine.
type Stream interface {
	// Next waits for output and returns all that has arrived, in order, or io.EOF once every
	// sequence has ended. Any other error ends the request: the context's, or an *Unavailable.
	Next(ctx context.Context) ([]Event, error)
	// Stop ends one sequence, because its text met a stop string. No later Next reports on it.
	Stop(index int)
	// Close abandons whatever still runs. It must be called, and may be called again.
	Close()
}

// Event is what one step added to one sequence.
type Event struct {
	Index  int          // into Request.Sequences
	Prompt []wire.Token // in the sequence's first event, if asked for: a score per prompt token after the first
	Tokens []wire.Token // generated; a stop token is included
	Vector []float32    // of a pooled sequence, in its only event
	Finish Finish

	// Totals so far.
	CachedTokens   int
	AcceptedDrafts int
	RejectedDrafts int
}

// Finish says why a sequence ended.
type Finish string

// The reasons. A sequence that goes on has none.
const (
	Stopped Finish = "stop"
	Length  Finish = "length"
)

// Unavailable is a failure that is not the request's fault.
type Unavailable struct {
	Overloaded bool          // the queue is full: 429, where all else is 503
	RetryAfter time.Duration // zero where a retry cannot help: 500
	Err        error         // wraps a *fault.Error where a rank is to blame
}

func (u *Unavailable) Error() string { return u.Err.Error() }
func (u *Unavailable) Unwrap() error { return u.Err }

// RetryLater is a failure that may be over in a second.
func RetryLater(err error) *Unavailable { return &Unavailable{RetryAfter: time.Second, Err: err} }
