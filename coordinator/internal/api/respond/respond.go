// Package respond joins an HTTP exchange to the generator, for any protocol.
package respond

import (
	"net/http"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

// Format is a route's way of writing an answer. A streamed answer takes each choice's unsent output
// after every step, and a whole one takes the same output once, at the end.
type Format interface {
	SendChunk(x *httpx.Exchange, c *generate.Choice)
	SendEnd(x *httpx.Exchange, choices []generate.Choice)
	// SendFailure ends a stream that has begun.
	SendFailure(x *httpx.Exchange, cause *httpx.Error)
	Whole(choices []generate.Choice) any
}

// Keeper is a Format with work to do, which may fail, before the client learns that the answer is complete.
type Keeper interface {
	Keep(x *httpx.Exchange, choices []generate.Choice) error
}

// Options are the ways in which a stream can be written.
type Options struct {
	// If KeepAlive is positive, a stream's headers wait only that long, and the stream is never silent for longer.
	KeepAlive time.Duration
	// Resumption is nil unless events are to have ids.
	Resumption *Resumption
}

// Generate runs a request and writes its answer. The format must keep no string from the request's body.
// A stream's headers wait for its first output, so a request that fails in the queue still gets its status.
func Generate(x *httpx.Exchange, g *generate.Generator, r *generate.Request, f Format, options Options) error {
	ctx := x.Context()
	r.ID = x.ID()
	job, err := g.Prepare(ctx, x.Account, r)
	if err != nil {
		return err
	}
	out := &sender{exchange: x, format: f}
	if out.resumption, err = options.Resumption.start(x, job, r); err != nil {
		return err
	}
	x.ReleaseBody()
	if job.IsStreamed() && options.KeepAlive > 0 {
		out.keepAlive(options.KeepAlive)
	}
	choices, err := job.Run(ctx, out)
	out.close()
	out.resumption.turnTo(nil)
	if err == nil {
		err = out.resumption.check(true)
	}
	if keeper, ok := f.(Keeper); ok && err == nil {
		err = keeper.Keep(x, choices)
	}
	switch {
	case err != nil && (out.hasBegun || x.Answered()):
		// A failure is no part of the answer, so a client that resumes goes on from the event before it.
		x.NumberEvents(nil)
		f.SendFailure(x, httpx.ErrorOf(err))
		_ = x.Flush() // The first error says more.
		return err
	case err != nil:
		return err
	case !job.IsStreamed():
		return x.Send(http.StatusOK, f.Whole(choices))
	}
	f.SendEnd(x, choices)
	return x.Flush()
}
