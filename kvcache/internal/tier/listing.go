package tier

import (
	"errors"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
)

const (
	// A store that was written to is listed again after this many times as long as its last listing took.
	listingRest    = 100
	minListingRest = time.Second
	// Writes wait for a listing, and its request may be lost. So it gets the store's timeout, or this many times
	// as long as the last one ran, up to listingTimeout.
	listingSlack   = 4
	listingTimeout = time.Minute
)

// Reconcile corrects the ledger from a listing, evicts what is too much, and returns how long to wait before the next.
func (t *Tier) Reconcile() time.Duration {
	lister, lists := t.store.(store.Lister)
	if !lists || !t.Usable() || !t.NeedsListing() {
		return minListingRest
	}
	start := time.Now()
	items, err := within(t, max(t.Timeout, min(listingSlack*t.listingTook, listingTimeout)), lister.List)
	t.listingTook = time.Since(start)
	if err != nil && !errors.Is(err, store.ErrNoFolder) {
		if t.life.Err() == nil {
			t.errors.Add(1)
			t.log.Debug("cannot list a KV store", "error", err)
			signal(t.suspect)
		}
		return minListingRest
	}
	t.evict(t.ledger.correct(entry.OnlyOwn(items), start))
	return min(max(listingRest*t.listingTook, minListingRest), listingTimeout)
}

// NeedsListing reports whether the store was written to since it was last listed.
func (t *Tier) NeedsListing() bool { return t.ledger.needsListing() }
