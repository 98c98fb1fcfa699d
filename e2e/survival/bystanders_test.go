package survival

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

var (
	ordinaryStream = rig.Request{"prompt": "Once upon a time", "max_tokens": 100, "ignore_eos": true, "seed": 1}
	smallRequest   = rig.Request{"prompt": "Hello", "max_tokens": 1, "seed": 2}
)

// bystanders are two ordinary clients, which must not notice what others ask for. One keeps a stream open, and the
// other sends small requests. The test fails if either is refused, or gets another answer than an idle server gave.
type bystanders struct {
	server  *rig.Server
	cancel  context.CancelFunc
	clients sync.WaitGroup

	stream, small bystander
}

type bystander struct {
	answers atomic.Int64
	// The times may be read once the client has stopped. A gap lies between two events of a stream.
	longestGap, slowestStart time.Duration
}

// startBystanders needs a server that is idle.
func startBystanders(s *rig.Server) *bystanders {
	s.T.Helper()
	want := s.InTurn(ordinaryStream, smallRequest)
	present, cancel := context.WithCancel(s.T.Context())
	all := &bystanders{server: s, cancel: cancel}
	s.T.Cleanup(all.stop)
	all.clients.Go(func() { all.stream.repeat(present, s, ordinaryStream, want[0]) })
	all.clients.Go(func() { all.small.repeat(present, s, smallRequest, want[1]) })
	return all
}

func (b *bystander) repeat(present context.Context, s *rig.Server, request rig.Request, want rig.Answer) {
	for turn := 0; present.Err() == nil && !s.T.Failed(); turn++ {
		last := time.Now()
		longest := &b.slowestStart
		// A new salt keeps the cache and speculation from replaying the last answer.
		got := s.Stream(s.T.Context(), request.With(object{"cache_salt": fmt.Sprint(turn)}), func() {
			*longest = max(*longest, time.Since(last))
			longest = &b.longestGap
			last = time.Now()
		})
		if s.T.Context().Err() != nil {
			return
		}
		rig.Same(s.T, []rig.Answer{got}, []rig.Answer{want})
		b.answers.Add(1)
		time.Sleep(50 * time.Millisecond)
	}
}

// awaitAnswers waits until each client has the answer to a request that it sent after this call.
func (all *bystanders) awaitAnswers() {
	t := all.server.T
	t.Helper()
	streams := all.stream.answers.Load()
	small := all.small.answers.Load()
	rig.Eventually(t, 3*rig.Patience, "the ordinary clients are answered", func() bool {
		if t.Failed() {
			t.FailNow()
		}
		return all.stream.answers.Load() >= streams+2 && all.small.answers.Load() >= small+2
	})
}

// stop lets the open requests end.
func (all *bystanders) stop() {
	all.cancel()
	all.clients.Wait()
}
