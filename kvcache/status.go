package kvcache

// TierStatus describes one tier. Counts run from Open.
type TierStatus struct {
	// Name is the tier's URL, without secrets.
	Name string
	// Breaker is "closed", "half-open" or "open". The tier is used only while it is closed.
	Breaker string
	// Problem says why reads or writes fail now. It is empty if they work.
	Problem string

	// Hits, Misses and Written count pages. Queued counts those that wait to be written.
	Hits, Misses, Written, Queued int64
	// Damaged counts entries that failed their check, and Errors counts calls that failed or timed out.
	Damaged, Errors int64
	// Dropped counts writes that were given up, and Evicted counts entries deleted to keep to Size.
	Dropped, Evicted int64
	// Bytes is what the tier holds and Size is what it may hold. Both are zero for a store that bounds itself.
	Bytes, Size int64
}

// Status describes the tiers, fastest first. It never waits for a store.
func (c *Cache) Status() []TierStatus {
	var tiers []TierStatus
	for _, t := range c.tiers {
		c.mu.Lock()
		queued := len(t.queue.writes)
		c.mu.Unlock()
		health := t.Health()
		tiers = append(tiers, TierStatus{
			Name: t.Name, Breaker: health.Breaker, Problem: health.Problem,
			Hits: t.Hits.Load(), Misses: t.Misses.Load(), Written: t.Written.Load(), Queued: int64(queued),
			Damaged: health.Damaged, Errors: health.Errors, Dropped: t.Dropped.Load(), Evicted: health.Evicted,
			Bytes: health.Bytes, Size: t.Size,
		})
	}
	return tiers
}
