package kvcache

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

// listable never answers its listing number lost, and takes listTime for every other.
type listable struct {
	*fake
	lost, listings int
	listTime       time.Duration
}

func (l *listable) List(ctx context.Context) (items []store.Item, _ error) {
	var answered <-chan time.Time
	l.change(func() {
		if l.listings++; l.listings != l.lost {
			answered = time.After(l.listTime)
		}
	})
	select {
	case <-answered:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	l.change(func() {
		for key, sealed := range l.entries {
			items = append(items, store.Item{Key: key, Bytes: int64(len(sealed))})
		}
	})
	return items, nil
}

func overListable(t *testing.T, l *listable) *Cache {
	c := over(t)
	c.tiers = []*queuedTier{newQueuedTier(tier.New(c.life, store.Spec{Size: 1 << 20, Timeout: 2 * time.Second, Speed: 1e9}, l, slog.New(slog.DiscardHandler)))}
	c.start(c.tiers[0])
	return c
}

func TestALostListingHoldsWritesForOneTimeout(t *testing.T) {
	for name, lost := range map[string]int{"the first": 1, "a later one": 3} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := overListable(t, &listable{fake: newFake(), lost: lost, listTime: time.Millisecond})
				var longest time.Duration
				for seed := range 50 {
					start := time.Now()
					putAll(c, prompt(seed, 1), small)
					settle(c)
					longest = max(longest, time.Since(start))
					time.Sleep(100 * time.Millisecond)
				}
				if s := c.Status()[0]; longest > c.tiers[0].Timeout+time.Millisecond || s.Errors != 1 || s.Written != 50 {
					t.Errorf("a write waited for %v; %+v", longest, s)
				}
			})
		})
	}
}

func TestALargeStoreGetsTheTimeThatItsListingTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &listable{fake: newFake(), listTime: 50 * time.Second}
		l.entries[entry.PageKey(prompt(1, 1)[0])] = make([]byte, 1000)
		c := overListable(t, l)
		time.Sleep(2 * time.Minute)
		listed := c.Status()[0]
		if listed.Bytes != 1000 {
			t.Errorf("the store was not listed: %+v", listed)
		}
		putAll(c, prompt(2, 1), small)
		time.Sleep(3 * time.Minute)
		if s := c.Status()[0]; s.Errors != listed.Errors || c.tiers[0].NeedsListing() {
			t.Errorf("the next listing was cut short: %+v", s)
		}
	})
}
