package kvcache

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
	"github.com/lockstep/lockstep/transport"
)

// Config lists the tiers, fastest first. Fields may be added; zero always means the default.
type Config struct {
	// URLs name Lockstep's own stores, such as memory://, file:///var/cache/kv?size=20G or redis://host:6379.
	URLs []string
	// Stores are further tiers, after those of the URLs. The cache does not close them.
	Stores []Store
	// NATS names the server of a jetstream:// store. It is called each time that store needs a connection.
	NATS func() (transport.Config, error)
	// Log is told when a store fails or comes back. Default: no log.
	Log *slog.Logger
}

const closeTimeout = 3 * time.Second

// Cache may be used from any goroutine. One with no tiers keeps nothing.
type Cache struct {
	tiers  []*queuedTier
	opened []store.Store

	life    context.Context
	end     context.CancelFunc
	closing chan struct{}
	writers sync.WaitGroup // finish their work once closing is closed
	probers sync.WaitGroup // stop when life ends

	mu      sync.Mutex
	closed  bool
	pending map[string]*write
	// shortened is closed when a write leaves a queue. It is nil while nobody waits for that.
	shortened chan struct{}
}

// Open waits for no store. One that is down is used once it is up.
func Open(cfg Config) (*Cache, error) {
	c := &Cache{closing: make(chan struct{}), pending: map[string]*write{}}
	c.life, c.end = context.WithCancel(context.Background())
	if err := c.addTiers(cfg); err != nil {
		c.Close()
		return nil, err
	}
	for _, t := range c.tiers {
		c.start(t)
	}
	return c, nil
}

func (c *Cache) start(t *queuedTier) {
	c.writers.Go(func() { c.writeBehind(t) })
	c.probers.Go(t.Watch)
}

func (c *Cache) addTiers(cfg Config) error {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	for _, url := range cfg.URLs {
		spec, err := store.Parse(url)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(c.tiers, func(t *queuedTier) bool { return t.Name == spec.Name }) {
			return fmt.Errorf("--kv-store %s is given twice", spec.Name)
		}
		s, err := spec.Open(locator(cfg.NATS))
		if err != nil {
			return err
		}
		c.opened, c.tiers = append(c.opened, s), append(c.tiers, newQueuedTier(tier.New(c.life, spec, s, log)))
	}
	for i, s := range cfg.Stores {
		if s == nil {
			return fmt.Errorf("store %d of the Config is nil", i)
		}
		spec := store.Spec{Name: fmt.Sprintf("custom-%d", i), Timeout: 2 * time.Second, Speed: 1e9}
		c.tiers = append(c.tiers, newQueuedTier(tier.New(c.life, spec, s, log)))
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
