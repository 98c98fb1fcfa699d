package kvcache

import (
	"github.com/lockstep/lockstep/kvcache/internal/journal"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

// Journal is a list of records that outlives the process, and to which every server on a store adds.
// The oldest records are dropped once there are about 16 MiB.
type Journal struct{ shared *journal.Journal }

// Journal opens the journal of this name. One goroutine calls apply with the records of every other writer, past or live,
// each writer's in order. It must not change them, and must not block for long, because Close waits for it.
func (c *Cache) Journal(name Key, apply func(record []byte)) *Journal {
	c.mu.Lock()
	defer c.mu.Unlock()
	var readable []*tier.Tier
	for _, t := range c.tiers {
		if !t.Private && !c.closed {
			readable = append(readable, t.Tier)
		}
	}
	shared := journal.New(c.life, name, readable)
	if c.closed {
		shared.Run(c.closing, apply)
	} else {
		c.writers.Go(func() { shared.Run(c.closing, apply) })
	}
	return &Journal{shared}
}

// Loaded is closed once apply has had what the stores held at the start, or those that answered.
func (j *Journal) Loaded() <-chan struct{} { return j.shared.Loaded() }

// Append adds a copy of a record. It never blocks.
func (j *Journal) Append(record []byte) { j.shared.Append(record) }
