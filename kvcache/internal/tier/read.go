package tier

import (
	"context"
	"time"
)

const readAhead = 8

// ReadEach visits n entries in order until visit returns false. It asks for the first alone, and then for more and more at once.
// Reads that it leaves behind run on, so that the breaker still learns of a frozen store when ctx ends first.
func (t *Tier) ReadEach(ctx context.Context, n int, key func(int) string, payloadBytes int, visit func([]byte, error) bool) error {
	type result struct {
		sealed []byte
		err    error
	}
	var results [readAhead]chan result
	for visited, asked := 0, 0; visited < n; visited++ {
		for ; asked < n && asked <= visited+min(visited, readAhead-1); asked++ {
			done, name := make(chan result, 1), key(asked)
			results[asked%readAhead] = done
			go func() {
				sealed, err := t.Get(name, payloadBytes)
				done <- result{sealed, err}
			}()
		}
		select {
		case r := <-results[visited%readAhead]:
			if !visit(r.sealed, r.err) {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Use tells eviction that these entries were used.
func (t *Tier) Use(keys []string) { t.ledger.use(keys) }

// ObserveRead learns the tier's speed from a read.
func (t *Tier) ObserveRead(bytes int, took time.Duration) { t.speed.observe(bytes, took) }

// Estimate is how long reading so many bytes would take.
func (t *Tier) Estimate(bytes int) time.Duration { return t.speed.estimate(bytes) }
