package kvcache

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"testing"
	"time"
)

// fake is a store that can neither list nor overwrite, and that ignores its context while it is frozen.
type fake struct {
	mu       sync.Mutex
	entries  map[string][]byte
	gets     int
	delay    time.Duration
	frozen   chan struct{}
	down     bool
	readOnly bool
}

func newFake() *fake { return &fake{entries: map[string][]byte{}} }

func (f *fake) change(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) freeze() (thaw func()) {
	frozen := make(chan struct{})
	f.change(func() { f.frozen = frozen })
	return func() { close(frozen) }
}

func (f *fake) call(changes bool, do func() error) error {
	f.mu.Lock()
	frozen, delay := f.frozen, f.delay
	f.mu.Unlock()
	if time.Sleep(delay); frozen != nil {
		<-frozen
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return errors.New("connection refused")
	} else if f.readOnly && changes {
		return errors.New("no space left")
	}
	return do()
}

func (f *fake) Get(_ context.Context, key string) (value []byte, err error) {
	err = f.call(false, func() error {
		f.gets++
		if value = f.entries[key]; value == nil {
			return ErrMiss
		}
		return nil
	})
	return value, err
}

func (f *fake) Put(_ context.Context, key string, value []byte) error {
	return f.call(true, func() error {
		if f.entries[key] == nil {
			f.entries[key] = value
		}
		return nil
	})
}

func (f *fake) Delete(_ context.Context, key string) error {
	return f.call(true, func() error {
		delete(f.entries, key)
		return nil
	})
}

func (f *fake) has(key string) (has bool) {
	f.change(func() { has = f.entries[key] != nil })
	return has
}

func open(t testing.TB, cfg Config) *Cache {
	t.Helper()
	c, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func over(t testing.TB, stores ...Store) *Cache { return open(t, Config{Stores: stores}) }
func at(t testing.TB, urls ...string) *Cache    { return open(t, Config{URLs: urls}) }

// prompt is the keys of n pages.
func prompt(seed, n int) []Key {
	keys := make([]Key, n)
	for i := range keys {
		binary.LittleEndian.PutUint32(keys[i][:], uint32(seed))
		binary.LittleEndian.PutUint32(keys[i][4:], uint32(i))
	}
	return keys
}

func pageOf(key Key, size int) []byte { return bytes.Repeat(key[:8], size/8) }

func putAll(c *Cache, keys []Key, size int) {
	for depth, key := range keys {
		c.Put(key, pageOf(key, size), depth)
	}
}

// settle waits for the queues to empty.
func settle(c *Cache) {
	for i := range c.tiers {
		for c.Status()[i].Queued > 0 {
			time.Sleep(time.Millisecond)
		}
	}
}

func wantPrefix(t testing.TB, c *Cache, keys []Key, size, want int) {
	t.Helper()
	got := c.Prefix(t.Context(), keys, size)
	if len(got) != want {
		t.Errorf("%d pages, want %d; %+v", len(got), want, c.Status())
	}
	for i, page := range got {
		if !bytes.Equal(page, pageOf(keys[i], size)) {
			t.Errorf("page %d is not what was put", i)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
