package respond

import (
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

// sender writes a stream for its job, and comments while the job has nothing to say.
type sender struct {
	format     Format
	resumption *Resumption

	// mu lets the timer's goroutine use the exchange while the job waits.
	mu       sync.Mutex
	exchange *httpx.Exchange
	// hasBegun says that something has been queued, so that a failure can only be an event.
	hasBegun bool
	// timer is nil unless comments are to be sent.
	timer    *time.Timer
	interval time.Duration
}

func (s *sender) Send(c *generate.Choice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumption.turnTo(c)
	s.format.SendChunk(s.exchange, c)
	if s.resumption.isBehind() {
		return
	}
	s.hasBegun = true
	if s.timer != nil {
		s.timer.Reset(s.interval)
	}
}

func (s *sender) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumption.isBehind() {
		return s.resumption.check(false)
	}
	return s.exchange.Flush()
}

func (s *sender) keepAlive(interval time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interval = interval
	s.timer = time.AfterFunc(interval, s.ping)
}

func (s *sender) ping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer == nil {
		return
	}
	s.hasBegun = true
	s.exchange.Comment("ping")
	// The exchange keeps a failure for the job's next flush.
	if s.exchange.Flush() == nil {
		s.timer.Reset(s.interval)
	}
}

// close leaves the exchange to the caller alone.
func (s *sender) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}
