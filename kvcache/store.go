// Package kvcache keeps KV pages, checkpoints and speculation state by key, in tiers of stores.
//
// A [Cache] writes each page to all its tiers in the background, and reads from the fastest tier that has it.
// A [Checkpoint] is a model's recurrent state after some page. It is large, so it is written and read in pieces.
// A [Journal] is a list of records that all servers on a store share, such as what suffix decoding has learned.
// Whatever goes wrong with a store is a miss: checksums, a timeout and a circuit breaker stand around each.
//
// Lockstep has stores of its own, named by URL. To use another, implement [Store], test it with package storetest,
// and put it in the Config of this package or of the coordinator.
package kvcache

import (
	"context"

	"github.com/lockstep/lockstep/internal/natsdial"
	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/transport"
)

// ErrMiss is what Get returns, or wraps, when the store has no such entry.
var ErrMiss = store.ErrMiss

// Store keeps immutable entries. It may drop any of them at any time, and has to bound its own size that way.
//
// A key is 1 to 128 lower-case letters, digits and hyphens. A value is one byte to many megabytes.
// Nobody changes a value after it has been passed to Put or returned by Get, so neither needs to copy it.
// The methods are called from many goroutines, and should return when their context ends.
type Store interface {
	// Get returns the whole value of an entry, or ErrMiss.
	Get(ctx context.Context, key string) ([]byte, error)

	// Put adds an entry. If the key already has one, Put changes nothing and returns nil:
	// of two that race, even from different processes, one wins and every Get sees that one.
	Put(ctx context.Context, key string, value []byte) error

	// Delete removes an entry. A key that has none is no error. A Delete that fails is tried again later.
	Delete(ctx context.Context, key string) error
}

// Key names a page, a checkpoint or a journal. It should be a hash of all that determines the contents.
type Key = [32]byte

// OpenStore opens one of Lockstep's own stores by itself, without the checks and bounds of a Cache, for a program that
// wants to wrap it. The store connects when it is first used. locateNATS is as in Config.
func OpenStore(url string, locateNATS func() (transport.Config, error)) (_ Store, closeStore func(), _ error) {
	spec, err := store.Parse(url)
	if err != nil {
		return nil, nil, err
	}
	opened, err := spec.Open(locator(locateNATS))
	if err != nil {
		return nil, nil, err
	}
	return opened, opened.Close, nil
}

// locator converts Config.NATS, and keeps a nil one nil.
func locator(locate func() (transport.Config, error)) store.LocateNATS {
	if locate == nil {
		return nil
	}
	return func() (natsdial.Config, error) {
		cfg, err := locate()
		return natsdial.Config(cfg), err
	}
}
