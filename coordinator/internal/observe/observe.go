// Package observe records what the coordinator does: metrics, ledgers, traces, the flight recorder, stall reports and the log.
// It only watches the effects of the state machines, and decides nothing.
package observe

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/kvcache"
)

// A pause of the coordinator is logged from this length.
const loggedPause = time.Second

// Settings describe the server that is observed.
type Settings struct {
	ModelName, URL         string
	Groups, Pages, Context int
	KVFormat               arch.KVFormat
	PrefixCache            bool
	StallDir               string
	Tracer                 *tracing.Tracer
	Log                    *slog.Logger
}

// Observer belongs to the step loop. Methods that other goroutines may call say so.
type Observer struct {
	settings Settings
	metrics  *metrics
	stalls   *stall.Archive
	steps    stepLog
	requests map[*dispatch.Job]*Request
	ledgers  *ledger.Book
	keeper   *ledger.Timekeeper

	totals        report.Totals
	droppedFrames atomic.Int64
	longestTurn   time.Duration
	// pages and windowPages are each group's. The first is zero while it does not serve.
	pages, windowPages []int
}

// New returns an observer that has seen nothing.
func New(s Settings) *Observer {
	ledgers := ledger.NewBook(s.Log)
	keeper := ledger.NewTimekeeper(ledgers, s.Groups)
	return &Observer{
		settings: s, metrics: newMetrics(s, ledgers), stalls: stall.NewArchive(s.StallDir, s.Log), ledgers: ledgers, keeper: keeper,
		steps:    stepLog{tracer: s.Tracer, keeper: keeper, groups: make([]groupSteps, s.Groups)},
		requests: map[*dispatch.Job]*Request{}, pages: make([]int, s.Groups),
		windowPages: make([]int, s.Groups),
	}
}

// Ledgers is where requests open theirs. It is for any goroutine.
func (o *Observer) Ledgers() *ledger.Book { return o.ledgers }

// IsTracing reports whether spans go anywhere. It is for any goroutine.
func (o *Observer) IsTracing() bool { return o.settings.Tracer.Enabled() }

// BeginTurn comes before a turn's events.
func (o *Observer) BeginTurn(now time.Time) {
	if pause := o.keeper.BeginTurn(now); pause >= loggedPause {
		o.settings.Log.Warn("the coordinator was paused: its process was stopped, swapped out or short of CPU",
			"for", pause.Round(time.Millisecond), "open_requests", len(o.requests))
	}
}

// EndTurn comes after a turn's effects.
func (o *Observer) EndTurn(d *dispatch.Dispatcher) { o.keeper.EndTurn(d.Limit) }

// WatchCache exports the figures of the cache layer. It is for any goroutine.
func (o *Observer) WatchCache(cache *kvcache.Cache) { o.metrics.stores.cache.Store(cache) }

// Count exports the workers and coordinators of a status, which must not change any more. It is for any goroutine.
func (o *Observer) Count(status *report.Status) { o.metrics.census.status.Store(status) }

// Answered counts an HTTP request. It is for any goroutine.
func (o *Observer) Answered(route string, status int) {
	o.metrics.answered.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

// EndTerm follows the end of a step loop, after which another may take over the observer.
func (o *Observer) EndTerm() {
	o.WatchCache(nil)
	o.Count(nil)
	for group := range o.pages {
		o.Cluster(cluster.GroupFenced{Group: group})
		g := &o.metrics.groups[group]
		for _, gauge := range []prometheus.Gauge{g.up, g.running, g.waiting, g.kvUsage} {
			gauge.Set(0)
		}
	}
}

// WatchMemory exports the figures of the requests' memory. It is for any goroutine.
func (o *Observer) WatchMemory(memory *budget.Budget) { o.metrics.watch(memory) }

// Metrics serves /metrics. It is for any goroutine.
func (o *Observer) Metrics() http.Handler {
	return promhttp.HandlerFor(o.metrics.registry, promhttp.HandlerOpts{})
}

// FrameDropped counts a frame that was damaged or too large. It is for any goroutine.
func (o *Observer) FrameDropped(subject string, err error) {
	o.droppedFrames.Add(1)
	o.settings.Log.Warn("dropped a frame", "subject", subject, "error", err)
}

// Refused counts a valid request that was not taken. It is for any goroutine.
func (o *Observer) Refused(reason *request.Unavailable) {
	if reason.Overloaded {
		o.metrics.refuse(refusedQueueFull)
	} else {
		o.metrics.refuse(refusedUnavailable)
	}
}

// AddStall completes a report, and lists, counts and logs it. It does no I/O, and is for any goroutine.
func (o *Observer) AddStall(s *report.Stall) {
	stall.Locate(s)
	o.stalls.Add(s)
	o.metrics.stalls.WithLabelValues(string(s.Cause)).Inc()
}

// SaveStall writes a report that was added to its file. It is for any goroutine but the loop's.
func (o *Observer) SaveStall(s *report.Stall) { o.stalls.Save(s) }

// Cluster records an effect. A stall's report gains the group's recent steps.
func (o *Observer) Cluster(effect cluster.Effect) {
	switch e := effect.(type) {
	case cluster.GroupReady:
		o.pages[e.Group], o.windowPages[e.Group] = e.Pages, e.WindowPages
		o.keeper.GroupReady(e.Group, e.Layout.Stages)
		if e.States > 0 {
			o.settings.Log.Info("memory holds recurrent state", "group", e.Group, "sequences", e.States, "checkpoints", e.Checkpoints)
		}
		o.settings.Log.Info("ready", "url", o.settings.URL, "model", o.settings.ModelName, "group", e.Group, "layout", e.Layout.String(),
			"max_model_len", o.settings.Context, "open_requests", len(o.requests))
	case cluster.ExplainStall:
		o.totals.Stalls++
		o.steps.addTo(e.Report)
	case cluster.GroupFenced:
		o.pages[e.Group] = 0
		o.steps.abandon(e.Group, e.Cause)
	case cluster.StepAccounted:
		o.steps.groups[e.Group].recorder.Account(e.Step)
		o.keeper.Paced(e.Rank, e.Straggler)
	case cluster.HeldUp:
		o.keeper.HeldUp(e.Rank)
	case cluster.Log:
		o.settings.Log.Log(context.Background(), e.Level, e.Message, e.Args...)
	}
}

// Dispatch records an effect. A step's frame gains its trace context.
func (o *Observer) Dispatch(effect dispatch.Effect, now time.Time) {
	switch e := effect.(type) {
	case dispatch.Admitted:
		o.totals.Requests++
	case dispatch.Refused:
		o.Refused(e.Reason)
		o.end(e.Job, e.Reason)
	case dispatch.Started:
		o.started(e, now)
	case dispatch.Output:
		o.output(e, now)
	case dispatch.Finished:
		o.finished(e)
	case dispatch.Ended:
		o.end(e.Job, e.Err)
	case dispatch.SendStep:
		o.steps.sent(e, o.requests)
		o.countCheckpoints(e)
	case dispatch.CheckpointMoved:
		o.checkpointMoved(e)
	case dispatch.StepDone:
		o.stepDone(e, now)
	case dispatch.ResultDropped:
		o.FrameDropped(wire.ResultSubject, e.Err)
	case dispatch.Preempted:
		o.totals.Preemptions += int64(e.Sequences)
		o.metrics.groups[e.Group].preemptions.Add(float64(e.Sequences))
	case dispatch.Interrupted:
		for _, j := range e.Jobs {
			if r := o.requests[j]; r != nil {
				r.stay.Interrupted(e.Report.ID)
				r.traceStall(e.Report)
			}
		}
	case dispatch.DrafterFailed:
		o.settings.Log.Error("the drafter failed and is switched off; requests go on without it", "reason", e.Reason)
	}
}

func (o *Observer) stepDone(e dispatch.StepDone, now time.Time) {
	step := o.steps.done(e.Group, now)
	g := &o.metrics.groups[e.Group]
	g.stepTokens.Observe(float64(step.Tokens))
	g.stepSeconds.Observe((step.Done - step.Sent).Duration().Seconds())
	g.cacheHits.Add(float64(e.CachedTokens))
	o.totals.Steps++
	o.totals.CachedTokens += int64(e.CachedTokens)
}

func (o *Observer) end(j *dispatch.Job, err error) {
	if errors.Is(err, dispatch.ErrQueuedTooLong) {
		o.metrics.refuse(refusedQueueWait)
	}
	if _, isPoison := errors.AsType[*dispatch.Poison](err); isPoison {
		o.settings.Log.Error("a request keeps stopping its group, also alone, and is failed", "request", j.Request.ID)
	}
	o.requests[j].end(o.keeper, err)
	delete(o.requests, j)
}

// Turned takes the time that one turn of the loop took.
func (o *Observer) Turned(took time.Duration) {
	o.metrics.loopBusy.Add(took.Seconds())
	if took > o.longestTurn {
		o.longestTurn = took
		o.metrics.longestTurn.Set(took.Seconds())
	}
}

// SetGauges reads the groups' load. Sequences that are in no group count under the first.
func (o *Observer) SetGauges(d *dispatch.Dispatcher) {
	for group, pages := range o.pages {
		load := d.Load(group)
		if group == 0 {
			load.Waiting += d.Unplaced()
		}
		g := &o.metrics.groups[group]
		g.up.Set(float64(min(1, pages)))
		g.running.Set(float64(load.Running))
		g.waiting.Set(float64(load.Waiting))
		g.kvUsage.Set(max(float64(load.PagesInUse)/float64(max(1, pages)), float64(load.WindowPagesInUse)/float64(max(1, o.windowPages[group]))))
	}
}

// Describe adds the totals and the cache's tiers to a status.
func (o *Observer) Describe(status *report.Status) {
	status.Model = o.settings.ModelName
	status.Totals = o.totals
	status.Time = o.ledgers.Totals()
	status.Totals.Refused = o.metrics.refusedOverall.Load()
	status.Totals.DroppedFrames = o.droppedFrames.Load()
	status.Totals.Goroutines = runtime.NumGoroutine()
	for _, tier := range o.metrics.stores.tiers() {
		status.Tiers = append(status.Tiers, report.Tier(tier))
	}
}
