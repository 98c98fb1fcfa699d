package api_test

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// engine plays a script in place of a model. Its fields are set before a request is sent.
type engine struct {
	script []int32    // what every sequence generates, until its limits end it
	group  func() int // how many tokens a sequence gets in a step; nil is one
	// delayFirst is how many steps the first choice of each prompt waits before it starts.
	delayFirst int

	unhealthy, refusal error
	failAfter          int   // steps, after which Next returns failure
	failure            error // errHang waits for the client to leave
	// hanging, if it has room, is told when Next begins to wait.
	hanging chan struct{}

	mu      sync.Mutex
	streams []*stream
}

var errHang = io.ErrNoProgress

func (e *engine) Health() error { return e.unhealthy }
func (e *engine) Admit() error  { return e.unhealthy }

func (e *engine) Submit(ctx context.Context, r *request.Request) (request.Stream, error) {
	if e.refusal != nil {
		return nil, e.refusal
	}
	s := &stream{
		engine: e, ctx: ctx, request: r, closed: make(chan struct{}),
		sent: make([]int, len(r.Sequences)), ended: make([]bool, len(r.Sequences)),
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.streams = append(e.streams, s)
	return s, nil
}

func (e *engine) submitted() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.streams)
}

func (e *engine) last() *stream {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.streams[len(e.streams)-1]
}

type stream struct {
	engine  *engine
	ctx     context.Context
	request *request.Request
	steps   int
	sent    []int
	ended   []bool
	stopped []int
	once    sync.Once
	closed  chan struct{}
}

func (s *stream) Next(ctx context.Context) (events []request.Event, err error) {
	if s.engine.failure != nil && s.steps == s.engine.failAfter {
		if s.engine.failure != errHang { //nolint:errorlint // a marker, never wrapped
			return nil, s.engine.failure
		}
		select {
		case s.engine.hanging <- struct{}{}:
		default:
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	s.steps++
	for i := range s.request.Sequences {
		isDelayed := s.request.Sequences[i].Params.Choice == 0 && s.steps <= s.engine.delayFirst
		if !s.ended[i] && !isDelayed {
			events = append(events, s.step(i))
		}
	}
	if events == nil && !slices.Contains(s.ended, false) {
		return nil, io.EOF
	}
	return events, nil
}

func (s *stream) step(i int) request.Event {
	q, script := &s.request.Sequences[i], s.engine.script
	event := request.Event{Index: i, CachedTokens: len(q.Prompt) / 2, AcceptedDrafts: 3, RejectedDrafts: 2}
	if s.sent[i] == 0 && q.PromptLogprobs != wire.NoLogprobs {
		for _, id := range q.Prompt[1:] {
			event.Prompt = append(event.Prompt, scored(id, q.PromptLogprobs))
		}
	}
	count := 1
	if s.engine.group != nil {
		count = s.engine.group()
	}
	limit := min(q.MaxTokens, len(script))
	for ; count > 0 && s.sent[i] < limit && event.Finish == ""; count-- {
		id := script[s.sent[i]]
		s.sent[i]++
		event.Tokens = append(event.Tokens, scored(id, q.Logprobs))
		if slices.Contains(q.StopTokens, id) {
			event.Finish = request.Stopped
		}
	}
	if event.Finish == "" && s.sent[i] == limit {
		event.Finish = request.Length
	}
	s.ended[i] = event.Finish != ""
	return event
}

// scored ranks the letters from A on above every token.
func scored(id int32, top int) wire.Token {
	token := wire.Token{ID: id}
	if top != wire.NoLogprobs {
		token.Logprob, token.Rank = -30.5, 31
		for k := range top {
			token.Top = append(token.Top, wire.Candidate{ID: int32(letterA + k), Logprob: -float32(k + 1)})
		}
	}
	return token
}

func (s *stream) Stop(index int) { s.ended[index], s.stopped = true, append(s.stopped, index) }
func (s *stream) Close()         { s.once.Do(func() { close(s.closed) }) }
