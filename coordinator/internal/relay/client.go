package relay

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const inspectTimeout = time.Second

// Standby is a coordinator as the leader knows it.
type Standby struct {
	Conn *transport.Conn
	// ID is unique to the process, and Token is the cluster's.
	ID, Token string
	Process   report.Coordinator
	// Abstains is set once it would not take the lease.
	Abstains atomic.Bool

	links uint64
}

// Follow gives a router a route to the leader of a term, and another whenever that is lost, until ctx ends.
// Calls must not overlap.
func (s *Standby) Follow(ctx context.Context, term uint64, router *Router) {
	for ctx.Err() == nil && s.Conn.AwaitEcho(ctx, echoSubject(term)) {
		s.links++
		c := &Client{term: term, streams: map[uint64]*remoteStream{}, answered: make(chan struct{})}
		c.link = newLink(ctx, linkID{s.ID, s.links}, s.Conn, leaderSubject(term), s.describe)
		if !c.serve(router) {
			time.Sleep(retryInterval)
		}
	}
}

func (s *Standby) describe(f *frame) {
	f.Standby = &standbyState{Process: s.Process, Proof: wire.Proof(s.Token, s.ID), Abstains: s.Abstains.Load()}
}

// Client is a Route over one link.
type Client struct {
	link *link
	term uint64
	// leader is set before answered is closed.
	leader   atomic.Pointer[leaderState]
	answered chan struct{}

	mu      sync.Mutex
	lastID  uint64
	streams map[uint64]*remoteStream
}

// serve is the router's route from the leader's first frame until the link ends. It reports whether there was one.
func (c *Client) serve(router *Router) (wasAnswered bool) {
	defer c.link.end()
	stop, err := c.link.conn.Subscribe(c.link.id.subject(), wire.MaxDataBytes, c.receive)
	if err != nil {
		return false
	}
	defer stop()
	go c.link.run()
	select {
	case <-c.answered:
	case <-c.link.life.Done():
		return false
	}
	router.Use(c)
	<-c.link.life.Done()
	router.Use(nil)
	return true
}

func (c *Client) receive(m transport.Message) {
	f, err := wire.Decode[frame](m.Frame)
	if err != nil || !c.link.accept(f) {
		c.link.end()
		return
	}
	if f.Leader != nil && c.leader.Swap(f.Leader) == nil {
		close(c.answered)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range f.Messages {
		m := &f.Messages[i]
		if m.Failure != nil && m.Failure.IsLost {
			c.link.end()
		}
		if s := c.streams[m.ID]; s != nil {
			s.take(m)
		}
	}
}

// Longest implements Route.
func (c *Client) Longest() int { return c.leader.Load().Longest }

// Health implements request.Engine, as of the leader's last heartbeat.
func (c *Client) Health() error { return c.leader.Load().Problem.unpack() }

// Admit implements request.Engine. It leaves any refusal to the leader, whose last heartbeat may be out of date.
func (*Client) Admit() error { return nil }

// Submit implements request.Engine.
func (c *Client) Submit(ctx context.Context, r *request.Request) (request.Stream, error) {
	ledger.From(ctx).SetPhase(report.Relayed)
	packed := pack(r)
	packed.Trace = map[string]string{}
	propagation.TraceContext{}.Inject(ctx, propagation.MapCarrier(packed.Trace))
	s := &remoteStream{client: c, wake: make(chan struct{}, 1), isStopped: make([]bool, len(r.Sequences))}
	c.mu.Lock()
	c.lastID++
	s.id = c.lastID
	c.streams[s.id] = s
	c.mu.Unlock()
	c.link.send(message{ID: s.id, Submit: packed})
	if err := s.await(ctx, func() bool { return s.isAdmitted }); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Inspect reads one of the leader's routes under /debug/.
func (c *Client) Inspect(ctx context.Context, uri string) (status int, body []byte, err error) {
	reply, err := c.link.conn.Request(ctx, inspectSubject(c.term), wire.Encode(inspection{uri}), inspectTimeout)
	if err != nil {
		return 0, nil, err
	}
	answer, err := wire.Decode[inspected](reply)
	if err != nil {
		return 0, nil, err
	}
	return answer.Status, answer.Body, nil
}

// remoteStream is the standby's end of one request.
type remoteStream struct {
	client *Client
	id     uint64
	wake   chan struct{}

	// The client's lock guards the rest. Once the request has ended, err is set.
	isAdmitted bool
	events     []request.Event
	err        error
	isStopped  []bool
}

func (s *remoteStream) take(m *message) {
	s.isAdmitted = s.isAdmitted || m.Admitted
	for i := range m.Events {
		if index := m.Events[i].Index; index >= 0 && index < len(s.isStopped) && !s.isStopped[index] {
			s.events = append(s.events, m.Events[i].unpack())
		}
	}
	if m.Ended {
		if s.err = m.Failure.unpack(); s.err == nil {
			s.err = io.EOF
		}
		delete(s.client.streams, s.id)
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// await waits until a condition holds, which it tests under the lock, or else returns why it never will.
func (s *remoteStream) await(ctx context.Context, holds func() bool) error {
	for {
		isLost := s.client.link.life.Err() != nil
		s.client.mu.Lock()
		isMet, err := holds(), s.err
		s.client.mu.Unlock()
		switch {
		case isMet:
			return nil
		case err != nil:
			return err
		case isLost:
			return ErrRouteLost
		}
		select {
		case <-s.wake:
		case <-s.client.link.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Next implements request.Stream.
func (s *remoteStream) Next(ctx context.Context) (events []request.Event, err error) {
	err = s.await(ctx, func() bool {
		events, s.events = s.events, nil
		return len(events) > 0
	})
	return events, err
}

// Stop implements request.Stream.
func (s *remoteStream) Stop(index int) {
	s.client.mu.Lock()
	s.isStopped[index] = true
	s.events = slices.DeleteFunc(s.events, func(e request.Event) bool { return e.Index == index })
	s.client.mu.Unlock()
	s.client.link.send(message{ID: s.id, Stop: &index})
}

// Close implements request.Stream.
func (s *remoteStream) Close() {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	if s.client.streams[s.id] != nil {
		delete(s.client.streams, s.id)
		s.client.link.send(message{ID: s.id, Abandon: true})
	}
}
