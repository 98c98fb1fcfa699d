package coordinator

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// KV memory is taken as it is used. Running sequences may take up to the first, and finished
	// ones stay cached up to the second. Each is raised to one full context, the second only as far as the first. A flag sets both.
	defaultKVBytes   = 4 << 30
	defaultKeepBytes = 256 << 20
	// Memory that holds fewer tokens than this is too little to start with.
	minContext = 256

	defaultUtilization = 0.9
)

// kvPlan is how much KV a group has. It is the same for every layout, so that a sequence fits wherever it moves.
type kvPlan struct {
	context     int
	pages, keep int
	// requestBytes was taken out of free memory, for the requests' budget, before the KV was sized.
	requestBytes int64
	// longest is the context, or as much of it as memory holds. It falls no further once a group has served.
	longest atomic.Int64
}

// planKV sizes the KV for the local workers, which share this host's memory. Other workers are counted as a group forms.
func planKV(cfg *Config, m *served.Model, freeBytes int64) (*kvPlan, error) {
	if cfg.MaxModelLen > m.Config.Context {
		return nil, fmt.Errorf("--max-model-len %d is more than the model's context of %d: lower it", cfg.MaxModelLen, m.Config.Context)
	}
	var pageBytes, groupPageBytes, localPageBytes, localWeights int64
	for slot, s := range cfg.seats() {
		weights, page := m.Bytes(s.layout, s.rank)
		if pageBytes = max(pageBytes, page); slot < cfg.LocalWorkers {
			localWeights, localPageBytes = localWeights+weights, localPageBytes+page
		}
		if s.group == 0 {
			groupPageBytes += page
		}
	}
	plan, err := wantedKV(cfg, m.Config.Context, pageBytes, groupPageBytes)
	if err != nil {
		return nil, err
	}
	spareBytes := int64(defaultUtilization*float64(freeBytes)) - localWeights
	plan.requestBytes = cmp.Or(cfg.RequestMemoryBytes, budget.Default(spareBytes))
	if cfg.RequestMemoryBytes >= freeBytes {
		return nil, fmt.Errorf("--request-memory-bytes is %s, but only %s is free: lower it",
			host.Size(cfg.RequestMemoryBytes), host.Size(freeBytes))
	}
	freeBytes = max(1, freeBytes-plan.requestBytes)
	if localPageBytes > 0 {
		need := func(tokens int) int64 { return localWeights + int64(pagesFor(tokens))*localPageBytes }
		share := cfg.memoryShare(float64(need(cmp.Or(cfg.MaxModelLen, minContext)+arch.PageTokens)) / float64(freeBytes))
		usable := int64(share * float64(freeBytes))
		if least := need(min(plan.context, minContext)); least > usable {
			return nil, fmt.Errorf("too little memory: the weights need %s and the KV %s, but %s is usable (%.0f%% of %s free, "+
				"after %s for --request-memory-bytes): "+
				"use a smaller --quantization, a higher --gpu-memory-utilization, or workers on more hosts",
				host.Size(localWeights), host.Size(least-localWeights), host.Size(usable), 100*share, host.Size(freeBytes),
				host.Size(plan.requestBytes))
		}
		if share > cfg.MemoryUtilization {
			cfg.Log.Info("--gpu-memory-utilization is too little for all local workers together, so it is taken as the limit of each",
				"together", host.Size(usable), "weights", host.Size(localWeights))
		}
		plan.pages = min(plan.pages, int((usable-localWeights)/localPageBytes))
	}
	plan.longest.Store(int64(plan.context))
	if plan.lowerTo(plan.pages, cfg); cfg.MaxModelLen+cfg.KVTokens == 0 {
		plan.context = plan.longestSequence()
	}
	return plan, nil
}

// wantedKV is the plan for a host with memory to spare.
func wantedKV(cfg *Config, modelContext int, pageBytes, groupPageBytes int64) (*kvPlan, error) {
	plan := &kvPlan{context: cmp.Or(cfg.MaxModelLen, modelContext)}
	if tokens := cmp.Or(cfg.KVTokens, int((cfg.KVBytes+pageBytes-1)/pageBytes)*arch.PageTokens); tokens == 0 {
		plan.pages = max(pagesFor(plan.context), int(defaultKVBytes/pageBytes))
		plan.keep = max(min(pagesFor(plan.context), int(defaultKVBytes/pageBytes)), int(defaultKeepBytes/pageBytes))
	} else if tokens >= cfg.MaxModelLen {
		plan.context, plan.pages, plan.keep = min(plan.context, tokens), pagesFor(tokens), pagesFor(tokens)
	} else {
		return nil, fmt.Errorf("--max-model-len %d needs %d pages of KV, but there are %d: raise --num-gpu-blocks-override, --kv-cache-memory-bytes or --ctx-size",
			cfg.MaxModelLen, pagesFor(cfg.MaxModelLen), pagesFor(tokens))
	}
	if cfg.PrefixCacheBytes > 0 {
		plan.keep = pagesFor(plan.context) + int(cfg.PrefixCacheBytes/groupPageBytes)
		if cfg.KVBytes == 0 {
			plan.pages = max(plan.pages, plan.keep)
		}
	}
	return plan, nil
}

// memoryShare is the part of free memory that the local workers may take together, if they need this part.
// A command line from vLLM gives the share of each rank's own device, so it is read that way where it would else fall short.
func (c *Config) memoryShare(needed float64) float64 {
	each := c.MemoryUtilization * float64(min(c.LocalWorkers, c.workers()))
	return max(c.MemoryUtilization, min(needed, each, defaultUtilization))
}

func (p *kvPlan) longestSequence() int { return int(p.longest.Load()) }

// lowerTo makes every sequence fit in so many pages.
func (p *kvPlan) lowerTo(pages int, cfg *Config) {
	if tokens := pages * arch.PageTokens; tokens < p.longestSequence() {
		p.longest.Store(int64(tokens))
		cfg.Log.Warn("memory holds less than one full context: a longer prompt is refused, and an answer ends there", "tokens", tokens, "context", p.context)
	}
}

// bytesNeeded is the least memory with which a worker can be a rank: its weights, and the KV of the longest sequence that may exist.
func (l *loop) bytesNeeded(shape layout.Layout, rank int) int64 {
	tokens := l.kv.longestSequence()
	if !l.served {
		tokens = min(tokens, minContext)
	}
	weights, page := l.model.Bytes(shape, rank)
	return weights + int64(pagesFor(tokens))*page
}

// pagesWithin is how many pages a worker that has bytesNeeded can have. A local one's share of memory is in the plan already.
func (l *loop) pagesWithin(shape layout.Layout, rank int, m *member) int {
	usable := m.hello.FreeBytes
	if m.child == nil {
		usable = max(l.bytesNeeded(shape, rank), int64(l.cfg.MemoryUtilization*float64(usable)))
	}
	weights, page := l.model.Bytes(shape, rank)
	return min(l.kv.pages, int((usable-weights)/page))
}

func pagesFor(tokens int) int { return (tokens + arch.PageTokens - 1) / arch.PageTokens }
