// Package cache keeps pages and journals in a pipeline of stores. Whatever goes wrong with a store is a miss.
package cache

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep/lockstep/internal/cache/store"
	"github.com/lockstep/lockstep/kvcache"
	"github.com/lockstep/lockstep/transport"
)

// Config lists the tiers, fastest first.
type Config struct {
	URLs    []string
	Stores  []kvcache.Store                  // an embedder's own, after the URLs; they are not closed
	NATS    func() (transport.Config, error) // the server of jetstream://
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

const closeTimeout = 3 * time.Second

// Cache may be used from any goroutine. One with no tiers keeps nothing.
type Cache struct {
	tiers  []*tier
	opened []store.Store

	life    context.Context
	end     context.CancelFunc
	closing chan struct{}
	writers sync.WaitGroup // finish their work once closing is closed
	probers sync.WaitGroup // stop when life ends

	mu      sync.Mutex
	closed  bool
	pending map[string]*write
}

// CheckURL checks a URL's syntax, and touches no store.
func CheckURL(url string) error {
	_, err := store.Parse(url)
	return err
}

// Open waits for no store. One that is down is used once it is up.
func Open(cfg Config) (*Cache, error) {
	c := &Cache{closing: make(chan struct{}), pending: map[string]*write{}}
	c.life, c.end = context.WithCancel(context.Background())
	err := c.addTiers(cfg)
	if err == nil && cfg.Metrics != nil {
		err = cfg.Metrics.Register(collector{c})
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	for _, t := range c.tiers {
		c.start(t)
	}
	return c, nil
}

func (c *Cache) start(t *tier) {
	c.writers.Go(func() { c.writeBehind(t) })
	c.probers.Go(t.watch)
}

func (c *Cache) addTiers(cfg Config) error {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	for _, url := range cfg.URLs {
		spec, err := store.Parse(url)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(c.tiers, func(t *tier) bool { return t.Name == spec.Name }) {
			return fmt.Errorf("--kv-store %s is given twice", spec.Name)
		}
		s, err := spec.Open(cfg.NATS)
		if err != nil {
			return err
		}
		c.opened, c.tiers = append(c.opened, s), append(c.tiers, newTier(c.life, spec, s, log))
	}
	for i, s := range cfg.Stores {
		if s == nil {
			return fmt.Errorf("store %d of the Config is nil", i)
		}
		spec := store.Spec{Name: fmt.Sprintf("custom-%d", i), Timeout: 2 * time.Second, Speed: 1e9}
		c.tiers = append(c.tiers, newTier(c.life, spec, s, log))
	}
	return nil
}

// Close writes what is queued, for up to three seconds.
func (c *Cache) Close() {
	c.mu.Lock()
	again := c.closed
	c.closed = true
	c.mu.Unlock()
	if again {
		return
	}
	close(c.closing)
	defer time.AfterFunc(closeTimeout, c.end).Stop()
	c.writers.Wait()
	c.end()
	c.probers.Wait()
	for _, s := range c.opened {
		s.Close()
	}
}
