package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// format is a route's way of writing an answer. A streamed answer takes each choice's unsent output
// after every step, and a whole one takes the same output once, at the end.
type format interface {
	sendChunk(x *httpx.Exchange, c *Choice)
	sendEnd(x *httpx.Exchange, choices []Choice)
	sendFailure(x *httpx.Exchange, e *httpx.Error)
	whole(choices []Choice) any
}

type sender struct {
	*httpx.Exchange
	format format
}

func (s sender) Send(c *Choice) { s.format.sendChunk(s.Exchange, c) }

// expenses charges a request for its work. It keeps the first refusal, and does no work after one.
type expenses struct {
	ctx     context.Context
	account *budget.Account
	cores   *budget.Cores
	err     error
}

func (s *server) expensesOf(x *httpx.Exchange) *expenses {
	return &expenses{ctx: x.Context(), account: x.Account, cores: s.Cores}
}

func (e *expenses) spend(cost budget.Cost, work func()) {
	if e.err == nil {
		e.err = e.cores.Spend(e.ctx, e.account, cost, func() error { work(); return nil })
	}
}

func (e *expenses) reserve(bytes int64, purpose string) {
	if e.err == nil {
		e.err = e.account.Reserve(bytes, purpose)
	}
}

func (j *job) keepsTokens() bool { return j.tokenIDs || j.sequence.Logprobs != wire.NoLogprobs }

// generate runs a job's sequences to their end. A stream's headers wait for its first output,
// so a request that fails in the queue still gets its status.
func (s *server) generate(x *httpx.Exchange, j *job, f format) error {
	expected := j.expectedReplyBytes()
	j.expenses.reserve(j.queuedBytes(s.Vocab)+j.promptScoreBytes()+expected, "its sequences and its reply")
	if j.expenses.err != nil {
		return j.expenses.err
	}
	j.meter = newReplyMeter(x.Account, expected, s.MaxModelLen)
	j.vocabulary = s.vocabulary
	j.stops = reply.NewStops(j.stopTexts, j.keepStop)
	ctx := j.expenses.ctx
	stream, err := s.Engine.Submit(ctx, &request.Request{ID: x.ID(), Priority: j.priority, CacheSalt: strings.Clone(j.salt), Sequences: j.sequences})
	if err != nil {
		return err
	}
	r := newRun(j, stream)
	if j.stream {
		err = r.stream(ctx, sender{x, f})
	} else {
		err = r.collect(ctx)
	}
	stream.Close()
	switch {
	case err != nil && x.Answered():
		f.sendFailure(x, httpx.ErrorOf(err))
		_ = x.Flush() // The first error says more.
		return err
	case err != nil:
		return err
	case !j.stream:
		return x.Send(http.StatusOK, f.whole(r.choices))
	}
	f.sendEnd(x, r.choices)
	return x.Flush()
}
