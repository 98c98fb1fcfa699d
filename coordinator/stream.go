package coordinator

import (
	"context"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// stream is a request's outbox. Its size is bounded by the request's own token limits, so the loop never waits for its reader.
type stream struct {
	loop inbox
	job  *dispatch.Job
	// admitted gets nil, or the refusal.
	admitted chan *request.Unavailable
	wake     chan struct{}
	// life ends with the request. Its cause is io.EOF if every sequence has ended.
	life context.Context
	end  context.CancelCauseFunc
	// walking is held while one of the request's grammars is walked beside the loop.
	walking sync.Mutex

	mu     sync.Mutex
	events []request.Event

	// These belong to the reader.
	isStopped []bool
	isClosed  bool
}

func newStream(loop inbox, j *dispatch.Job) *stream {
	s := &stream{
		loop: loop, job: j, admitted: make(chan *request.Unavailable, 1), wake: make(chan struct{}, 1),
		isStopped: make([]bool, len(j.Request.Sequences)),
	}
	s.life, s.end = context.WithCancelCause(context.Background())
	return s
}

// add keeps output for the next wake.
func (s *stream) add(event request.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
}

func (s *stream) take() []request.Event {
	s.mu.Lock()
	events := s.events
	s.events = nil
	s.mu.Unlock()
	return slices.DeleteFunc(events, func(e request.Event) bool { return s.isStopped[e.Index] })
}

// Next implements request.Stream.
func (s *stream) Next(ctx context.Context) ([]request.Event, error) {
	for {
		// The end is read first, so that no event that came before it is missed.
		err := context.Cause(s.life)
		if events := s.take(); len(events) > 0 {
			return events, nil
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.loop.life.Done():
			// A loop that is stuck ends no stream itself.
			s.end(s.loop.ending())
		}
	}
}

// Stop implements request.Stream.
func (s *stream) Stop(index int) {
	s.isStopped[index] = true
	s.loop.post(dispatch.Stopped{Job: s.job, Index: index})
}

// Close implements request.Stream.
func (s *stream) Close() {
	if s.life.Err() == nil && !s.isClosed {
		s.isClosed = true
		s.loop.post(dispatch.Abandoned{Job: s.job})
	}
}
