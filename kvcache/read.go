package kvcache

import (
	"cmp"
	"context"
	"errors"
	"sort"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
)

// Prefix returns the pages of the leading run of keys that is stored, or as much of it as has arrived when ctx ends.
// They must not be changed.
func (c *Cache) Prefix(ctx context.Context, keys []Key, pageBytes int) [][]byte {
	l := lookup{cache: c, pageBytes: pageBytes, keys: make([]string, len(keys)), queued: make([]*write, len(keys))}
	for i, key := range keys {
		l.keys[i] = entry.PageKey(key)
	}
	// A page leaves the queue only once it is in the stores, so looking here first misses none that is on its way.
	c.mu.Lock()
	for i, key := range l.keys {
		if w := c.pending[key]; w != nil && w.bytes == pageBytes {
			l.queued[i] = w
		}
	}
	c.mu.Unlock()
	l.run(ctx)
	for _, t := range c.tiers {
		t.Use(l.keys[:len(l.found)])
	}
	return l.found
}

// Reach estimates how many pages Prefix would return, and reads only a few of them. A tier gives up the tail of a
// prompt first, so a binary search nearly always finds the true end.
func (c *Cache) Reach(ctx context.Context, keys []Key, pageBytes int) int {
	isMissing := func(i int) bool {
		_, _, err := c.get(ctx, entry.PageKey(keys[i]), pageBytes)
		return err != nil
	}
	if len(keys) == 0 || isMissing(0) {
		return 0
	}
	return 1 + sort.Search(len(keys)-1, func(i int) bool { return isMissing(1 + i) })
}

// get reads one entry from the queue or from the fastest tier that has it, and also returns the tiers before that one.
// The error is ErrMiss only if every tier has answered.
func (c *Cache) get(ctx context.Context, key string, payloadBytes int) (sealed []byte, faster []*queuedTier, _ error) {
	if w := c.queued(key, payloadBytes); w != nil {
		return w.sealed(), nil, nil
	}
	failure := ErrMiss
	for level, t := range c.tiers {
		var readErr error
		start := time.Now()
		err := t.ReadEach(ctx, 1, func(int) string { return key }, payloadBytes, func(read []byte, err error) bool {
			sealed, readErr = read, err
			return true
		})
		switch err = cmp.Or(err, readErr); {
		case err == nil:
			t.ObserveRead(payloadBytes, time.Since(start))
			return sealed, c.tiers[:level], nil
		case !errors.Is(err, ErrMiss) && !errors.Is(err, entry.ErrDamaged):
			failure = err
		}
	}
	return nil, nil, failure
}

func (c *Cache) queued(key string, payloadBytes int) *write {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.pending[key]; w != nil && w.bytes == payloadBytes {
		return w
	}
	return nil
}

// Touch tells eviction that these pages were used without being read, as those are that the ranks still hold. It never blocks.
func (c *Cache) Touch(keys []Key) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = entry.PageKey(key)
	}
	for _, t := range c.tiers {
		t.Use(names)
	}
}

type lookup struct {
	cache     *Cache
	pageBytes int
	keys      []string
	queued    []*write
	found     [][]byte
}

// run lets each tier go on from where another stopped, until all have missed the same page.
func (l *lookup) run(ctx context.Context) {
	tiers := l.cache.tiers
	missedAt := make([]int, len(tiers)) // plus one
	for level := 0; level < len(tiers) && len(l.found) < len(l.keys) && ctx.Err() == nil; {
		at := len(l.found)
		switch {
		case l.queued[at] != nil:
			l.found, level = append(l.found, entry.Payload(l.queued[at].sealed())), 0
		case missedAt[level] == at+1:
			level++
		default:
			l.readFrom(ctx, level)
			missedAt[level], level = len(l.found)+1, 0
		}
	}
	for _, t := range tiers {
		t.Misses.Add(int64(len(l.keys) - len(l.found)))
	}
}

func (l *lookup) readFrom(ctx context.Context, level int) {
	t, faster := l.cache.tiers[level], l.cache.tiers[:level]
	if !t.Usable() {
		return
	}
	keys, start, hits := l.keys[len(l.found):], time.Now(), 0
	err := t.ReadEach(ctx, len(keys), func(i int) string { return keys[i] }, l.pageBytes, func(sealed []byte, err error) bool {
		if err != nil {
			return false
		}
		if len(faster) > 0 {
			l.cache.enqueue(faster, keys[hits], l.pageBytes, func() []byte { return sealed })
		}
		l.found = append(l.found, entry.Payload(sealed))
		hits++
		return true
	})
	t.Hits.Add(int64(hits))
	for _, above := range faster {
		above.Misses.Add(int64(hits))
	}
	if hits > 0 || errors.Is(err, context.DeadlineExceeded) {
		t.ObserveRead(max(hits, 1)*l.pageBytes, time.Since(start))
	}
}

// Estimate is how long Prefix would take on the fastest tier that is usable, if there is one. It never blocks.
func (c *Cache) Estimate(pages, pageBytes int) (best time.Duration, ok bool) {
	for _, t := range c.tiers {
		if !t.Usable() {
			continue
		}
		if took := t.Estimate(pages * pageBytes); !ok || took < best {
			best, ok = took, true
		}
	}
	return best, ok
}
