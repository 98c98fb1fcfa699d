package coordinator

import (
	"context"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/kvcache"
)

const (
	// A server waits this long for what speculation has learned before, and then takes the rest as it comes.
	journalPatience = 2 * time.Second
	// Acceptance changes slowly, so it is saved no more often than this.
	acceptanceInterval = 5 * time.Second
)

// storage is the loop's side of the cache layer. Without a store, all of it is zero.
type storage struct {
	cache             *kvcache.Cache
	harvest           harvest
	journal           *kvcache.Journal // nil without speculation
	acceptanceSavedAt time.Time
}

func (l *loop) openCache() (err error) {
	if len(l.cfg.StoreURLs)+len(l.cfg.Stores) == 0 {
		return nil
	}
	l.cache, err = kvcache.Open(kvcache.Config{URLs: l.cfg.StoreURLs, Stores: l.cfg.Stores, NATS: l.bus.locateStore, Log: l.log})
	if err == nil {
		l.metrics.named.MustRegister(storeCollector{l.cache})
	}
	if err == nil && l.policy != nil {
		// No page has this key, since every chain of pages starts with a salt.
		l.journal = l.cache.Journal(pages.Next(l.rootKey, nil), func(record []byte) {
			_ = l.call(func() { l.policy.Learn(record, l.model.IsOutsideVocabulary) }) // fails only when the server has ended
		})
	}
	return err
}

func (l *loop) awaitJournal(ctx context.Context) {
	if l.journal == nil {
		return
	}
	select {
	case <-l.journal.Loaded():
	case <-time.After(journalPatience):
	case <-ctx.Done():
	}
}
