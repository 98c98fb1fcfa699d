// Package ledger gives every moment of a request to one cause, from its arrival to the end of its reply.
//
// A request's handler opens a Ledger in the Book, and says what it is doing. While the engine has the request, the
// step loop's Timekeeper writes the ledger instead. The ledger is complete when both have let go of it.
package ledger

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

// A read or a write that takes less than this did not wait for the client.
const shortestClientWait = 5 * time.Millisecond

// Ledger is one open request's account. It is safe for concurrent use. The methods that a handler calls do nothing on nil.
type Ledger struct {
	book    *Book
	arrived time.Time

	mu    sync.Mutex
	sheet sheet
	// facts has all that is not time by cause.
	facts report.Ledger
	// phase is what the handler's time goes to, unless it has begun something else, which is the aside.
	phase, aside report.Cause
	// stays counts the engine's holds on the ledger, and stay is the newest.
	stays    int
	stay     *Stay
	isClosed bool
	onDone   []func(*report.Ledger)
}

type contextKey struct{}

// NewContext returns a context that carries the ledger.
func NewContext(ctx context.Context, l *Ledger) context.Context {
	return context.WithValue(ctx, contextKey{}, l)
}

// From returns a context's ledger, or nil.
func From(ctx context.Context) *Ledger {
	l, _ := ctx.Value(contextKey{}).(*Ledger)
	return l
}

// Arrived is when the request came. The ledger must not be nil.
func (l *Ledger) Arrived() time.Time { return l.arrived }

// Name gives the request its id.
func (l *Ledger) Name(id string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.facts.ID = id
}

// Begin gives the handler's time to a cause, until End. Time in which the engine has the request goes to the engine's causes.
func (l *Ledger) Begin(cause report.Cause) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settle()
	l.aside = cause
}

// SetPhase gives the handler's time to a cause from now on, apart from what it begins.
func (l *Ledger) SetPhase(cause report.Cause) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settle()
	l.phase = cause
}

// End follows Begin.
func (l *Ledger) End() { l.Begin(report.NoCause) }

// ForgetPrompt comes before a request is submitted again, so that its prompt is not counted twice.
func (l *Ledger) ForgetPrompt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.facts.Prompt = 0
}

// OnDone has a function called with the complete ledger, on any goroutine. It must come before Close, and not block.
func (l *Ledger) OnDone(f func(*report.Ledger)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onDone = append(l.onDone, f)
}

// Close says that the handler has finished, with this HTTP status.
func (l *Ledger) Close(status int) {
	if l == nil {
		return
	}
	l.mu.Lock()
	l.settle()
	l.facts.Status = status
	l.isClosed = true
	isDone := l.stays == 0
	l.mu.Unlock()
	if isDone {
		l.complete()
	}
}

// settle writes down the handler's time, unless the engine has the request.
func (l *Ledger) settle() {
	if l.stays == 0 {
		l.chargeHandler(&l.sheet, l.book.pauses.read(time.Now()))
	}
}

func (l *Ledger) chargeHandler(s *sheet, now instant) (cause report.Cause) {
	elapsed := s.advance(now)
	cause = l.aside
	if cause == report.NoCause || cause == report.SlowClient && elapsed < shortestClientWait {
		cause = l.phase
	}
	s.times[cause] += elapsed
	return cause
}

// enter hands the ledger to the engine.
func (l *Ledger) enter(stay *Stay, now instant, promptTokens int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stays == 0 {
		l.chargeHandler(&l.sheet, now)
	}
	l.stays++
	l.stay = stay
	l.phase = report.Replying
	l.facts.Prompt += promptTokens
	l.mark(&l.facts.Submitted)
}

// leave hands it back.
func (l *Ledger) leave(stay *Stay) {
	l.mu.Lock()
	l.stays--
	if l.stay == stay {
		l.stay = nil
	}
	isDone := l.stays == 0 && l.isClosed
	l.mu.Unlock()
	if isDone {
		l.complete()
	}
}

// mark notes the first time that something happens.
func (l *Ledger) mark(offset *report.Micros) {
	if *offset == 0 {
		*offset = max(1, micros(l.sheet.until.at.Sub(l.arrived)))
	}
}

// complete runs once, when nothing else can write to the ledger.
func (l *Ledger) complete() {
	done := l.describe(&l.sheet)
	done.Conclude()
	l.book.file(l, &done)
	for _, f := range l.onDone {
		f(&done)
	}
}

func (l *Ledger) describe(s *sheet) report.Ledger {
	described := l.facts
	described.Time = s.times.report()
	described.Holdups = s.longestHoldups()
	return described
}

// peek describes an open ledger up to an instant, and changes nothing. It must run on the step loop.
func (l *Ledger) peek(now instant) report.Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.sheet
	var doing report.Cause
	switch {
	case l.stay != nil:
		l.stay.charge(&s, now)
		doing = l.stay.doing(now)
	case !l.isClosed:
		doing = l.chargeHandler(&s, now)
	}
	described := l.describe(&s)
	described.Running = doing != report.NoCause
	described.Doing = doing
	return described
}

func (l *Ledger) isNamedBy(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return report.Names(text, l.facts.ID)
}
