package observe

import (
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep/lockstep/internal/report"
)

var (
	ranksDesc    = prometheus.NewDesc("lockstep_group_ranks", "The ranks with which the group serves.", []string{"engine"}, nil)
	wantedDesc   = prometheus.NewDesc("lockstep_group_ranks_wanted", "The ranks of the group's full layout.", []string{"engine"}, nil)
	sparesDesc   = prometheus.NewDesc("lockstep_spare_workers", "Workers that could take a rank.", nil, nil)
	degradedDesc = prometheus.NewDesc("lockstep_degraded", "1 while a group lacks ranks, or a leader has no standby.", nil, nil)
	memoryDesc   = prometheus.NewDesc("lockstep_worker_memory_bytes", "The resident memory of a worker's process.", []string{"worker", "host"}, nil)
	leaderDesc   = prometheus.NewDesc("lockstep_leader", "1 while this coordinator leads.", nil, nil)
	termDesc     = prometheus.NewDesc("lockstep_leader_term", "The term of this coordinator's lease.", nil, nil)
	standbysDesc = prometheus.NewDesc("lockstep_standbys", "Coordinators that could take over from this one.", nil, nil)
)

// census exports the workers and coordinators as they were last counted. A standby has no count, and leaves these to its leader.
type census struct{ status atomic.Pointer[report.Status] }

func (*census) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{ranksDesc, wantedDesc, sparesDesc, degradedDesc, memoryDesc, leaderDesc, termDesc, standbysDesc} {
		out <- desc
	}
}

func (c *census) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	memory := func(w *report.Worker) {
		if w.ResidentBytes > 0 {
			gauge(memoryDesc, int(w.ResidentBytes), w.ID, strings.ToValidUTF8(w.Host, "?"))
		}
	}
	status := c.status.Load()
	if status == nil {
		gauge(leaderDesc, 0)
		return
	}
	gauge(leaderDesc, 1)
	gauge(degradedDesc, min(1, len(status.Degraded)))
	if status.Leader != nil {
		gauge(termDesc, int(status.Leader.Term))
		gauge(standbysDesc, len(status.Standbys))
	}
	for _, g := range status.Groups {
		serving := 0
		for i := range g.Ranks {
			memory(&g.Ranks[i].Worker)
			if g.State == report.Ready {
				serving++
			}
		}
		gauge(ranksDesc, serving, strconv.Itoa(g.Group))
		gauge(wantedDesc, g.WantedRanks, strconv.Itoa(g.Group))
	}
	spares := 0
	for i := range status.Spares {
		memory(&status.Spares[i])
		if status.Spares[i].IsAvailable() {
			spares++
		}
	}
	gauge(sparesDesc, spares)
}
