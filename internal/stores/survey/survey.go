// Package survey counts, verifies and clears what Lockstep has in a store, for the commands that look after it.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
)

// Survey is what Lockstep has in one store. It evicts nothing, and hides no error.
type Survey struct {
	Name            string
	Pages, Journals Amount
	// Checkpoints counts the entries of checkpoints, which have one for each piece and one more.
	Checkpoints Amount

	store   store.Store
	timeout time.Duration
	keys    []string
}

// listTimeout bounds the listing of a store.
const listTimeout = 10 * time.Minute

// Amount counts entries.
type Amount struct{ Entries, Bytes int64 }

// Check says why a store cannot be surveyed, if its URL shows that.
func Check(url string) error {
	spec, err := store.Parse(url)
	switch {
	case err != nil:
		return err
	case spec.Private:
		return fmt.Errorf("%s is inside the server that uses it: see `lockstep status`, and restart that server to empty it", spec.Name)
	case spec.Unlistable:
		return fmt.Errorf("%s cannot list its keys, which stats, verify and clear need: see `lockstep status` for its counts", spec.Name)
	}
	return nil
}

// New lists a store.
func New(ctx context.Context, url string, locateNATS store.LocateNATS) (*Survey, error) {
	if err := Check(url); err != nil {
		return nil, err
	}
	spec, _ := store.Parse(url)
	opened, err := spec.Open(locateNATS)
	if err != nil {
		return nil, err
	}
	s := &Survey{Name: spec.Name, store: opened, timeout: spec.Timeout}
	if err := s.list(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	return s, nil
}

func (s *Survey) list(ctx context.Context) error {
	if _, err := s.get(ctx, store.ProbeKey); err != nil && !errors.Is(err, store.ErrMiss) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	items, err := s.store.(store.Lister).List(ctx)
	for _, item := range entry.OnlyOwn(items) {
		amount := &s.Pages
		if store.IsJournal(item.Key) {
			amount = &s.Journals
		} else if store.IsCheckpoint(item.Key) {
			amount = &s.Checkpoints
		}
		amount.Entries, amount.Bytes, s.keys = amount.Entries+1, amount.Bytes+item.Bytes, append(s.keys, item.Key)
	}
	return err
}

func (s *Survey) get(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.store.Get(ctx, key)
}

func (s *Survey) delete(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if err := cmp.Or(ctx.Err(), s.store.Delete(ctx, key)); err != nil {
		return fmt.Errorf("%s: %w", s.Name, err)
	}
	return nil
}

// Keys lists the entries that Lockstep has written, of any version.
func (s *Survey) Keys() []string { return slices.Clone(s.keys) }

// Verdict counts what Verify has read.
type Verdict struct{ Sound, Damaged, OtherVersion int }

// Verify reads every entry, and deletes those that are damaged after telling onDamage.
func (s *Survey) Verify(ctx context.Context, onDamage func(key string, why error)) (v Verdict, _ error) {
	for _, key := range s.keys {
		if !entry.IsCurrent(key) {
			v.OtherVersion++
			continue
		}
		sealed, err := s.get(ctx, key)
		if err = cmp.Or(ctx.Err(), err); errors.Is(err, store.ErrMiss) {
			continue // evicted since the listing
		} else if err != nil {
			return v, fmt.Errorf("%s: %w", s.Name, err)
		}
		if err = entry.Verify(key, sealed, entry.AnyLength); err == nil {
			v.Sound++
			continue
		}
		v.Damaged++
		onDamage(key, err)
		if err := s.delete(ctx, key); err != nil {
			return v, err
		}
	}
	return v, nil
}

// Clear deletes every entry, of any version.
func (s *Survey) Clear(ctx context.Context) error {
	for _, key := range s.keys {
		if err := s.delete(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// Close lets go of the store.
func (s *Survey) Close() { s.store.Close() }
