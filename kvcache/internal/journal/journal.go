// Package journal keeps a list of records in stores that can neither list nor overwrite, for several writers at once.
package journal

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

// These say how often a journal writes and reads, and how much of it is kept.
const (
	BatchInterval = 100 * time.Millisecond
	PollInterval  = time.Second
	segmentBytes  = 512 << 10 // a segment ends with the record that takes it past this

	// What is read at the start, and what is held for a tier that is down.
	keptBytes    = 16 << 20
	KeptSegments = 8192
)

// Journal is a list of records that outlives the process, and to which every coordinator on a store adds.
type Journal struct {
	writer uint64
	logs   []*tierLog // one for each tier that another process can read
	loaded chan struct{}

	mu      sync.Mutex
	open    []byte // records that are in no segment yet
	stamp   uint64
	batcher *time.Timer // running while there are any
}

// New makes the journal of this name over the tiers. It reads and writes nothing until Run.
func New(life context.Context, name [32]byte, tiers []*tier.Tier) *Journal {
	j := &Journal{writer: rand.Uint64(), loaded: make(chan struct{})}
	for _, t := range tiers {
		j.logs = append(j.logs, &tierLog{life: life, tier: t, name: name, wake: make(chan struct{}, 1)})
	}
	return j
}

// Run calls apply with the records of every other writer. Once closing is closed, it writes what is left and returns.
func (j *Journal) Run(closing <-chan struct{}, apply func(record []byte)) {
	first := make(chan []segment, len(j.logs))
	later := make(chan []segment)
	var followers sync.WaitGroup
	for _, l := range j.logs {
		followers.Go(func() { j.follow(l, first, later, closing) })
	}
	j.deliver(first, later, closing, apply)
	followers.Wait()
}

// Loaded is closed once apply has had what the stores held at the start, or those that answered.
func (j *Journal) Loaded() <-chan struct{} { return j.loaded }

// Append copies a record, and never blocks.
func (j *Journal) Append(record []byte) {
	if len(j.logs) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.open) == 0 {
		j.batcher = time.AfterFunc(BatchInterval, j.flush)
	}
	if j.open = appendRecord(j.open, record); len(j.open) >= segmentBytes {
		j.cut()
	}
}

func (j *Journal) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cut()
}

func (j *Journal) cut() {
	if len(j.open) == 0 {
		return
	}
	j.batcher.Stop()
	j.stamp = max(j.stamp+1, uint64(time.Now().UnixNano()))
	for _, l := range j.logs {
		l.offer(segment{writer: j.writer, stamp: j.stamp, records: j.open})
	}
	j.open = nil
}

// follow reads and writes one tier's log.
func (j *Journal) follow(l *tierLog, first, later chan<- []segment, closing <-chan struct{}) {
	first <- l.exchange(true)
	poll := time.NewTicker(PollInterval)
	defer poll.Stop()
	for {
		var found []segment
		select {
		case <-l.wake:
			found = l.exchange(false)
		case <-poll.C:
			found = l.exchange(true)
		case <-closing:
			j.flush()
			l.exchange(false)
			return
		}
		if len(found) > 0 {
			select {
			case later <- found:
			case <-closing:
			}
		}
	}
}

// deliver applies each segment once, though several tiers have it.
func (j *Journal) deliver(first, later <-chan []segment, closing <-chan struct{}, apply func([]byte)) {
	applied := map[uint64]uint64{} // the newest stamp, by writer
	deliver := func(segments []segment) {
		slices.SortFunc(segments, func(a, b segment) int { return cmp.Or(cmp.Compare(a.stamp, b.stamp), cmp.Compare(a.writer, b.writer)) })
		segments = slices.CompactFunc(segments, func(a, b segment) bool { return a.stamp == b.stamp && a.writer == b.writer })
		for _, s := range newest(segments) {
			if s.writer != j.writer && s.stamp > applied[s.writer] {
				applied[s.writer] = s.stamp
				s.each(apply)
			}
		}
	}
	var stored []segment
	for range j.logs {
		stored = append(stored, <-first...)
	}
	deliver(stored)
	close(j.loaded)
	for {
		select {
		case segments := <-later:
			deliver(segments)
		case <-closing:
			return
		}
	}
}
