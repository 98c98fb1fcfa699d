package store

import (
	"bytes"
	"context"
	"io"
)

// memory keeps records in this process.
type memory struct{ queue *queue }

func newMemory(limit int64) memory { return memory{newQueue(limit)} }

func (m memory) put(_ context.Context, key string, record []byte) error {
	// This is what the queue and its map take for an entry.
	const entryBytes = 256
	m.queue.push(entry{key, int64(len(record)) + entryBytes, record})
	return nil
}

func (m memory) open(_ context.Context, key string) (io.ReadCloser, error) {
	e, ok := m.queue.find(key)
	if !ok {
		return nil, ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(e.record)), nil
}

func (m memory) remove(_ context.Context, key string) error {
	if !m.queue.forget(key) {
		return ErrNotFound
	}
	return nil
}

func (memory) close() {}
