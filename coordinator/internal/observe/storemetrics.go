package observe

import (
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep/lockstep/kvcache"
)

type series struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(kvcache.TierStatus) int64
}

func counter(name, help string, value func(kvcache.TierStatus) int64) series {
	return series{prometheus.NewDesc("lockstep_kv_store_"+name+"_total", help, []string{"tier"}, nil), prometheus.CounterValue, value}
}

func gauge(name, help string, value func(kvcache.TierStatus) int64) series {
	return series{prometheus.NewDesc("lockstep_kv_store_"+name, help, []string{"tier"}, nil), prometheus.GaugeValue, value}
}

var allSeries = []series{
	counter("hits", "Pages read from the tier.", func(t kvcache.TierStatus) int64 { return t.Hits }),
	counter("misses", "Pages looked up that neither the tier nor a faster one gave.", func(t kvcache.TierStatus) int64 { return t.Misses }),
	counter("written", "Pages written to the tier.", func(t kvcache.TierStatus) int64 { return t.Written }),
	counter("damaged", "Entries that were truncated, altered or foreign.", func(t kvcache.TierStatus) int64 { return t.Damaged }),
	counter("errors", "Calls to the store that failed or timed out.", func(t kvcache.TierStatus) int64 { return t.Errors }),
	counter("dropped", "Writes given up because the queue was full or the store was failing.", func(t kvcache.TierStatus) int64 { return t.Dropped }),
	counter("evicted", "Entries deleted to keep the tier to its size.", func(t kvcache.TierStatus) int64 { return t.Evicted }),
	gauge("queued_pages", "Pages that wait to be written.", func(t kvcache.TierStatus) int64 { return t.Queued }),
	gauge("bytes", "What the tier holds, if it has a size.", func(t kvcache.TierStatus) int64 { return t.Bytes }),
	gauge("size_bytes", "What the tier may hold; 0 if the store decides.", func(t kvcache.TierStatus) int64 { return t.Size }),
	gauge("up", "1 while the tier's breaker is closed.", func(t kvcache.TierStatus) int64 {
		if t.Breaker == "closed" {
			return 1
		}
		return 0
	}),
}

// storeCollector has no cache without a store, or while another coordinator leads.
type storeCollector struct{ cache atomic.Pointer[kvcache.Cache] }

func (c *storeCollector) tiers() []kvcache.TierStatus {
	if cache := c.cache.Load(); cache != nil {
		return cache.Status()
	}
	return nil
}

func (*storeCollector) Describe(out chan<- *prometheus.Desc) {
	for _, s := range allSeries {
		out <- s.desc
	}
}

func (c *storeCollector) Collect(out chan<- prometheus.Metric) {
	for _, t := range c.tiers() {
		for _, s := range allSeries {
			out <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(s.value(t)), strings.ToValidUTF8(t.Name, "?"))
		}
	}
}
