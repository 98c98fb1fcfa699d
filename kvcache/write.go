package kvcache

import (
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

// Each tier has its own queue, so that a slow one costs the others nothing. A page in several is in memory once.
const maxQueueBytes = 256 << 20

// write is a page on its way to one or more tiers.
type write struct {
	key    string
	bytes  int
	sealed func() []byte // seals the page once, off the goroutine that called Put
	tiers  int           // those that still have it queued
}

// queue is guarded by Cache.mu. A write stays in it until it has been made.
type queue struct {
	writes []*write
	bytes  int
	wake   chan struct{}
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// queuedTier is a tier with the writes that wait for it.
type queuedTier struct {
	*tier.Tier
	queue queue
}

func newQueuedTier(t *tier.Tier) *queuedTier {
	return &queuedTier{Tier: t, queue: queue{wake: make(chan struct{}, 1)}}
}

// Put takes ownership of a page, and never blocks. depth is the page's index in its prompt.
func (c *Cache) Put(key Key, page []byte, depth int) {
	name := entry.PageKey(key)
	c.enqueue(c.tiers, name, len(page), sync.OnceValue(func() []byte { return entry.Seal(name, depth, page) }))
}

// HasRoom reports whether some tier would now take this many bytes of pages.
func (c *Cache) HasRoom(bytes int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tiers {
		if c.takes(t, bytes) {
			return true
		}
	}
	return false
}

func (c *Cache) takes(t *queuedTier, bytes int) bool {
	return !c.closed && t.queue.bytes+bytes <= maxQueueBytes && t.Writable()
}

func (c *Cache) enqueue(tiers []*queuedTier, key string, bytes int, sealed func() []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueueLocked(tiers, key, bytes, sealed)
}

func (c *Cache) enqueueLocked(tiers []*queuedTier, key string, bytes int, sealed func() []byte) {
	if c.pending[key] != nil {
		return
	}
	w := &write{key: key, bytes: bytes, sealed: sealed}
	for _, t := range tiers {
		if !c.takes(t, bytes) {
			t.Dropped.Add(1)
			continue
		}
		t.queue.writes, t.queue.bytes = append(t.queue.writes, w), t.queue.bytes+bytes
		w.tiers++
		c.pending[key] = w
		t.queue.signal()
	}
}

// writeNext returns false if nothing is queued.
func (c *Cache) writeNext(t *queuedTier) bool {
	c.mu.Lock()
	if len(t.queue.writes) == 0 {
		c.mu.Unlock()
		return false
	}
	w := t.queue.writes[0]
	c.mu.Unlock()

	if c.life.Err() != nil || t.Put(w.key, w.sealed()) != nil {
		t.Dropped.Add(1)
	} else if !store.IsCheckpoint(w.key) {
		t.Written.Add(1)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	t.queue.writes[0] = nil
	t.queue.writes, t.queue.bytes = t.queue.writes[1:], t.queue.bytes-w.bytes
	if w.tiers--; w.tiers == 0 {
		delete(c.pending, w.key)
	}
	if c.shortened != nil {
		close(c.shortened)
		c.shortened = nil
	}
	return true
}

// writeBehind also lists the store now and then, since earlier runs and other servers fill it too.
func (c *Cache) writeBehind(t *queuedTier) {
	listing := time.NewTimer(t.Reconcile())
	defer listing.Stop()
	for {
		if c.writeNext(t) {
			t.queue.signal()
		}
		select {
		case <-t.queue.wake:
		case <-listing.C:
			listing.Reset(t.Reconcile())
		case <-c.closing:
			for c.writeNext(t) {
			}
			t.Reconcile()
			return
		}
	}
}
