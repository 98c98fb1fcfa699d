package relay

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"net/http"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// A standby counts as able to take over while it has missed no more than this many heartbeats.
const lateHeartbeats = 5

// Resources are what a leader lends to its standbys' requests.
type Resources struct {
	Memory  *budget.Budget
	Cores   *budget.Cores
	Ledgers *ledger.Book
	// Vocabulary is called only for a request with a grammar.
	Vocabulary func() *grammar.Vocabulary
}

// Server is the leader's end of its standbys' links, for one term. Its fields must be set before Start.
type Server struct {
	Resources
	Conn  *transport.Conn
	Token string
	Route Route
	// Debug serves the routes under /debug/.
	Debug http.Handler

	mu sync.Mutex
	// guests has each standby's newest link.
	guests map[string]*guest
}

// Start serves until ctx ends.
func (s *Server) Start(ctx context.Context, term uint64) error {
	s.guests = map[string]*guest{}
	stopFrames, framesErr := s.Conn.Subscribe(leaderSubject(term), wire.MaxDataBytes, func(m transport.Message) { s.receive(ctx, m) })
	stopInspect, inspectErr := s.Conn.Subscribe(inspectSubject(term), wire.MaxControlBytes, func(m transport.Message) { go s.inspect(ctx, m) })
	stopEcho, echoErr := s.Conn.Echo(echoSubject(term))
	if err := cmp.Or(framesErr, inspectErr, echoErr); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() {
		stopEcho()
		stopInspect()
		stopFrames()
	})
	return nil
}

// Standbys lists those that could take the lease now.
func (s *Server) Standbys() (all []report.Coordinator) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.guests {
		if g.life.Err() == nil && !g.state.Abstains && g.silence.Load() <= lateHeartbeats {
			all = append(all, g.state.Process)
		}
	}
	slices.SortFunc(all, func(a, b report.Coordinator) int { return cmp.Or(cmp.Compare(a.Host, b.Host), a.PID-b.PID) })
	return all
}

func (s *Server) receive(ctx context.Context, m transport.Message) {
	// A damaged frame shows as a gap before the next.
	f, err := wire.Decode[frame](m.Frame)
	if err != nil || !wire.ValidWorkerID(f.Link.Standby) {
		return
	}
	g := s.guestOf(ctx, f)
	if g == nil || !g.accept(f) {
		// No frame has the number zero, so this ends the link at the other side too.
		_ = s.Conn.Publish(f.Link.subject(), wire.Encode(frame{Link: f.Link}))
		return
	}
	for i := range f.Messages {
		g.handle(&f.Messages[i])
	}
}

// guestOf returns nil for a frame of a link that is not open, unless the frame opens it.
func (s *Server) guestOf(ctx context.Context, f *frame) *guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.guests[f.Link.Standby]
	isFirst := f.Number == 1 && f.Standby != nil && hmac.Equal(f.Standby.Proof, wire.Proof(s.Token, f.Link.Standby))
	if isFirst && (g == nil || g.id.Serial < f.Link.Serial) {
		if g != nil {
			g.end()
		}
		g = s.open(ctx, f.Link)
	}
	if g == nil || g.id != f.Link {
		return nil
	}
	if f.Standby != nil {
		g.state = *f.Standby
	}
	return g
}

func (s *Server) open(ctx context.Context, id linkID) *guest {
	describe := func(f *frame) {
		f.Leader = &leaderState{Problem: packFailure(s.Route.Health()), Longest: s.Route.Longest()}
	}
	g := &guest{link: newLink(ctx, id, s.Conn, id.subject(), describe), resources: &s.Resources, engine: s.Route}
	s.guests[id.Standby] = g
	go func() {
		g.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.guests[id.Standby] == g {
			delete(s.guests, id.Standby)
		}
	}()
	return g
}

func (s *Server) inspect(ctx context.Context, m transport.Message) {
	asked, err := wire.Decode[inspection](m.Frame)
	if err != nil {
		return
	}
	// Without the reply, the standby answers from what it knows itself.
	if status, body, err := Inspect(ctx, s.Debug, asked.URI); err == nil {
		_ = m.Reply(wire.Encode(inspected{status, body}))
	}
}

// Inspect reads one of a leader's routes under /debug/. It fails if the leader's term, which is ctx, has ended meanwhile.
func Inspect(ctx context.Context, debug http.Handler, uri string) (status int, body []byte, err error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, uri, http.NoBody)
	if err != nil {
		return 0, nil, err
	}
	answer := &recorder{header: http.Header{}, status: http.StatusOK}
	debug.ServeHTTP(answer, r)
	return answer.status, answer.Bytes(), ctx.Err()
}

// recorder is an http.ResponseWriter that keeps the answer.
type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }
