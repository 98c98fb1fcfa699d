package generate

import (
	"context"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// Job is a request that is ready for the engine.
type Job struct {
	engine         request.Engine
	request        request.Request
	prompts        []Prompt
	isConversation bool
	meter          replyMeter
	// isSeeded says that the client has chosen the seed. isTokenwise is set by MakeRepeatable.
	isSeeded, isTokenwise bool

	// These say how a choice's tokens become text.
	vocabulary *vocabulary
	output     Output
	syntax     reply.Syntax
	// thinkingBudget is nil if there is none.
	thinkingBudget *int
	// showsTags keeps the vocabulary's tags in the text even if special tokens are skipped.
	showsTags bool
}

// Sender writes a streamed answer.
type Sender interface {
	// Send queues a choice's unsent output.
	Send(c *Choice)
	// Flush writes what is queued.
	Flush() error
}

// IsStreamed is as the request's Output has it.
func (j *Job) IsStreamed() bool { return j.output.IsStreamed }

// Run submits the job, once, and returns when every choice has ended. A streamed job sends each choice's output after
// every step, and leaves the last of it for the caller to flush. Any other leaves all output in the choices.
func (j *Job) Run(ctx context.Context, out Sender) ([]Choice, error) {
	stream, err := j.engine.Submit(ctx, &j.request)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	r := newRun(j, stream)
	if j.output.IsStreamed {
		return r.choices, r.stream(ctx, out)
	}
	return r.choices, r.collect(ctx)
}
