package store

import (
	"context"
	"sync"
)

type memory struct{ entries sync.Map }

func (m *memory) Get(_ context.Context, key string) ([]byte, error) {
	if value, ok := m.entries.Load(key); ok {
		return value.([]byte), nil
	}
	return nil, ErrMiss
}

func (m *memory) Put(_ context.Context, key string, value []byte) error {
	m.entries.LoadOrStore(key, value)
	return nil
}

func (m *memory) Delete(_ context.Context, key string) error {
	m.entries.Delete(key)
	return nil
}

func (m *memory) Close() { m.entries.Clear() }
