// Package tier puts one store behind a timeout, a circuit breaker and a bound on its size.
package tier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
)

// These bound the calls to a store, and time its breaker and its retries.
const (
	// Calls in a store at once. It also bounds the goroutines that a store which ignores its context can hold.
	maxCalls       = 32
	FailuresToOpen = 3
	OpenFor        = time.Second
	ProbeInterval  = 100 * time.Millisecond
	WritePause     = time.Second
	maxUndeleted   = 4096
	// Mooncake will not delete what was read, or asked about, in the last 10 s.
	DeleteRetry = 12 * time.Second
)

var (
	errOpen    = errors.New("the breaker is open")
	errTimeout = errors.New("no answer")
)

// Tier is a store behind a timeout, a breaker and a bound on its size.
type Tier struct {
	store.Spec
	store  store.Entries
	life   context.Context
	log    *slog.Logger
	ledger *ledger // nil without a Size
	speed  speedometer

	listingTook time.Duration // Only Reconcile uses it.
	tooSmall    sync.Once

	calls   chan struct{}
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	suspect chan struct{} // wakes watch

	// The cache counts these four, because only it knows which tier a page was wanted from.
	Hits, Misses, Written, Dropped atomic.Int64

	damaged, errors, evicted atomic.Int64

	mu          sync.Mutex
	lastFailure error
	writeError  error // that of the last write
	writeFailed time.Time
	undeleted   map[string]time.Time // entries that the store would not delete, and when; they read as misses
}

// New wraps a store. Its calls end when life does.
func New(life context.Context, spec store.Spec, s store.Entries, log *slog.Logger) *Tier {
	t := &Tier{
		Spec: spec, store: s, life: life, log: log.With("store", spec.Name),
		calls: make(chan struct{}, maxCalls), suspect: make(chan struct{}, 1), undeleted: map[string]time.Time{},
	}
	t.speed.guess = 1 / spec.Speed
	if spec.Size > 0 {
		t.ledger = newLedger(spec.Size)
	}
	t.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     OpenFor,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= FailuresToOpen },
		IsExcluded:  func(err error) bool { return errors.Is(err, context.Canceled) },
	})
	return t
}

// Usable is false while the breaker is half-open too: probes find out whether a store is back, and no request pays for that.
func (t *Tier) Usable() bool { return t.breaker.State() == gobreaker.StateClosed }

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// within returns at the timeout even if the store ignores its context.
func within[T any](t *Tier, timeout time.Duration, call func(context.Context) (T, error)) (none T, _ error) {
	if t.Private {
		return call(t.life) // memory never waits
	}
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(t.life, timeout)
	defer cancel()
	done := make(chan result, 1)
	select {
	case t.calls <- struct{}{}:
		go func() {
			value, err := call(ctx)
			<-t.calls
			done <- result{value, err}
		}()
	case <-ctx.Done():
	}
	select {
	case r := <-done:
		if r.err == nil || ctx.Err() == nil {
			return r.value, r.err
		}
	case <-ctx.Done():
	}
	if err := t.life.Err(); err != nil {
		return none, err
	}
	return none, fmt.Errorf("%w within %v", errTimeout, timeout)
}

// guarded makes a call and tells the breaker how it went. A store that refuses a change may be full or read-only,
// and still good to read, so the probe that follows decides.
func (t *Tier) guarded(changes bool, call func(context.Context) ([]byte, error)) ([]byte, error) {
	report, err := t.breaker.Allow()
	if err != nil {
		return nil, errOpen
	}
	value, err := within(t, t.Timeout, call)
	switch {
	case err == nil || errors.Is(err, store.ErrMiss):
		report(nil)
		return value, err
	case t.life.Err() != nil:
		report(context.Canceled)
		return nil, err
	}
	t.errors.Add(1)
	t.mu.Lock()
	t.lastFailure = err
	t.mu.Unlock()
	if changes && !errors.Is(err, errTimeout) {
		report(context.Canceled)
	} else {
		report(errTimeout)
	}
	signal(t.suspect)
	return nil, err
}

// Watch probes the store at the start and after each failure, until it answers. So the breaker opens, and closes, without traffic.
func (t *Tier) Watch() {
	retry := time.NewTicker(DeleteRetry / 4)
	defer retry.Stop()
	for signal(t.suspect); ; {
		select {
		case <-t.suspect:
			t.probe()
		case <-retry.C:
			t.retryDeletes()
		case <-t.life.Done():
			return
		}
	}
}

func (t *Tier) probe() {
	for opened := false; ; {
		_, err := t.guarded(false, func(ctx context.Context) ([]byte, error) { return t.store.Get(ctx, store.ProbeKey) })
		if (err == nil || errors.Is(err, store.ErrMiss)) && t.Usable() {
			if opened {
				t.speed.reset() // it measured the outage
				t.log.Info("a KV store is back")
			}
			return
		}
		if !opened && !t.Usable() {
			opened = true
			t.log.Warn("a KV store is failing, and is skipped until it answers", "error", t.problem())
		}
		select {
		case <-time.After(ProbeInterval):
		case <-t.life.Done():
			return
		}
	}
}

func (t *Tier) problem() string {
	usable := t.Usable()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !usable && t.lastFailure != nil:
		return t.lastFailure.Error()
	case t.writeError != nil:
		return "cannot write: " + t.writeError.Error()
	}
	return ""
}

// Get returns a verified entry. It deletes a damaged one.
func (t *Tier) Get(key string, payloadBytes int) ([]byte, error) {
	if !t.Usable() {
		return nil, errOpen
	}
	t.mu.Lock()
	_, undeleted := t.undeleted[key]
	t.mu.Unlock()
	if undeleted {
		return nil, entry.ErrDamaged
	}
	sealed, err := t.guarded(false, func(ctx context.Context) ([]byte, error) { return t.store.Get(ctx, key) })
	if err != nil {
		if errors.Is(err, store.ErrMiss) {
			t.ledger.forget(key)
		}
		return nil, err
	}
	if err := entry.Verify(key, sealed, payloadBytes); err != nil {
		if n := t.damaged.Add(1); n&(n-1) == 0 {
			t.log.Warn("removing an entry from a KV store", "key", key, "error", err, "so_far", n)
		}
		t.Remove(key)
		return nil, err
	}
	return sealed, nil
}

// Writable is false for a moment after a write has failed.
func (t *Tier) Writable() bool {
	usable := t.Usable()
	t.mu.Lock()
	defer t.mu.Unlock()
	return usable && (t.writeError == nil || time.Since(t.writeFailed) >= WritePause)
}

// Put evicts first, so that the store is never over its size.
func (t *Tier) Put(key string, sealed []byte) error {
	if !t.Writable() {
		return errOpen
	}
	footprint := t.Footprint(len(sealed))
	if t.Size > 0 && footprint > t.Size {
		return t.wrote(fmt.Errorf("an entry of %d bytes does not fit: raise ?size= from %d", footprint, t.Size))
	}
	t.evict(t.ledger.add(key, footprint, entry.Depth(sealed)))
	_, err := t.guarded(true, func(ctx context.Context) ([]byte, error) { return nil, t.store.Put(ctx, key, sealed) })
	if err != nil {
		t.ledger.forget(key)
	}
	if errors.Is(err, errOpen) || t.life.Err() != nil {
		return err
	}
	return t.wrote(err)
}

// HoldsCheckpoint reports whether a checkpoint fits the share of the store that checkpoints have. It warns once if not.
func (t *Tier) HoldsCheckpoint(pieces, pieceBytes int) bool {
	bytes := int64(pieces+1) * t.Footprint(entry.HeaderBytes+pieceBytes)
	if t.Size == 0 || bytes <= t.Size/store.CheckpointShare {
		return true
	}
	t.tooSmall.Do(func() {
		t.log.Warn("a KV store is too small for a checkpoint, without which its pages are of no use: raise ?size=",
			"size", t.Size, "least", bytes*store.CheckpointShare)
	})
	return false
}

func (t *Tier) wrote(err error) error {
	t.mu.Lock()
	first := t.writeError == nil && err != nil
	if t.writeError = err; err != nil {
		t.writeFailed = time.Now()
	}
	t.mu.Unlock()
	if first {
		t.log.Warn("cannot write to a KV store", "error", err)
	}
	return err
}

func (t *Tier) evict(keys []string) {
	if t.EvictsItself {
		return
	}
	for _, key := range keys {
		t.evicted.Add(1)
		t.Remove(key)
	}
}

// Remove deletes an entry. If the store refuses, the entry reads as damaged until a later attempt succeeds.
func (t *Tier) Remove(key string) {
	t.ledger.forget(key)
	err := errOpen
	if t.Usable() {
		_, err = t.guarded(true, func(ctx context.Context) ([]byte, error) { return nil, t.store.Delete(ctx, key) })
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.undeleted, key); err != nil && len(t.undeleted) < maxUndeleted {
		t.undeleted[key] = time.Now()
	}
}

func (t *Tier) retryDeletes() {
	t.mu.Lock()
	undeleted := maps.Clone(t.undeleted)
	t.mu.Unlock()
	for key, tried := range undeleted {
		if time.Since(tried) >= DeleteRetry {
			t.Remove(key)
		}
	}
}

// Health is what a tier knows of its store.
type Health struct {
	Breaker, Problem                string
	Damaged, Errors, Evicted, Bytes int64
}

// Health never waits for the store.
func (t *Tier) Health() Health {
	return Health{
		Breaker: t.breaker.State().String(), Problem: t.problem(),
		Damaged: t.damaged.Load(), Errors: t.errors.Load(), Evicted: t.evicted.Load(), Bytes: t.ledger.bytes(),
	}
}
