package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/drafting"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// Past this backlog those who post to the loop wait, for as long as the watchdog lets the loop live.
const eventBacklog = 4096

var errShuttingDown = errors.New("the server is shutting down")

// loop is the step loop. One goroutine owns the fields below events, and never waits for a client,
// a worker, NATS, the disk or the log. Other goroutines reach them by posting a function.
type loop struct {
	cfg          *Config
	log          *slog.Logger
	model        *served.Model
	kv           *kvPlan
	rootKey      pages.Key
	drill        *drill
	url          string
	session      string
	started      time.Time
	hostName     string
	errQueueFull error

	bus     *bus
	tracer  *tracing.Tracer
	metrics *metrics
	stalls  *stall.Archive
	uptime  *awake.Clock // for the deadlines of clients; the watchdog keeps it going

	life    context.Context // its cause is why the server ends
	end     context.CancelCauseFunc
	helpers sync.WaitGroup

	unavailable atomic.Pointer[request.Unavailable] // nil while requests are taken
	wedged      atomic.Pointer[request.Unavailable] // set by the watchdog
	turns       atomic.Uint64
	stopped     chan struct{}

	events chan func()
	clock  stall.Clock
	now    time.Time // by clock, as of this turn

	supervisedAt time.Time

	policy    *drafting.Policy // nil without speculation
	groups    []*group
	lastEpoch uint64
	served    bool // some group has been ready
	roster
	natsHeardAt, natsBrokeAt time.Time

	intake
	storage
	totals report.Totals
}

func newLoop(cfg *Config, m *served.Model, tracer *tracing.Tracer, url string, uptime *awake.Clock) (l *loop, err error) {
	l = &loop{
		cfg: cfg, log: cfg.Log, model: m, rootKey: m.RootKey(), url: url, session: rand.Text(), started: time.Now(), hostName: host.Name(),
		tracer: tracer, uptime: uptime, stalls: stall.NewArchive(cfg.StallDir, cfg.Log),
		events: make(chan func(), eventBacklog), stopped: make(chan struct{}),
		roster: roster{failures: map[string]backoff{}}, intake: intake{sequences: map[uint64]*sequence{}},
	}
	if l.kv, err = planKV(cfg, m, host.FreeBytes()); err != nil {
		return nil, err
	}
	if cfg.KVTokens > m.Config.Context && cfg.MaxModelLen == 0 {
		l.log.Info("one request is limited to the model's context; the rest of the KV serves others beside it", "max_model_len", l.kv.context, "kv_tokens", cfg.KVTokens)
	}
	drillable := cfg.DataParallel // the groups that have the layout against which a drill is checked
	if cfg.PrefillLayout == "" {
		drillable += cfg.PrefillReplicas
	}
	if l.drill, err = parseDrill(cfg.Inject, drillable, cfg.layout(), cfg.ShiftParallel, m.Config.Shape()); err != nil {
		return nil, err
	}
	if err := l.drill.fits(m.Config.Vocab, m.Drafter != nil); err != nil {
		return nil, err
	}
	if m.Speculation.Method != drafting.None {
		if l.policy, err = drafting.New(m.Speculation, m.AttentionCost()); err != nil {
			return nil, fmt.Errorf("--speculative-config: %w", err)
		}
	}
	if ignored := m.Speculation.Ignored; len(ignored) > 0 {
		l.log.Info("these keys of --speculative-config have nothing to act on here", "keys", ignored)
	}
	l.errQueueFull = fmt.Errorf("the server is overloaded: its queue of %s (--max-queue) is full", plural(cfg.MaxQueue, "request"))
	l.metrics = newMetrics(cfg, l.kv)
	for index, full := range cfg.layouts() {
		l.groups = append(l.groups, newGroup(index, full, index >= cfg.DataParallel))
	}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.now = l.clock.Now()
	l.natsHeardAt = l.now
	return l, nil
}

func (l *loop) start() {
	l.planChildren()
	l.publishHealth()
	l.helpers.Go(l.watch)
	go l.run()
}

// stop ends the loop and all that it started. A loop that is stuck is left behind.
func (l *loop) stop() {
	l.end(errShuttingDown)
	if l.wedged.Load() == nil {
		<-l.stopped
	}
	l.helpers.Wait()
	if l.cache != nil {
		l.cache.Close()
	}
	l.bus.close()
}

func (l *loop) run() {
	defer close(l.stopped)
	ticker := time.NewTicker(stall.Tick)
	defer ticker.Stop()
	for event, idle := l.supervise, false; ; {
		start := time.Now()
		l.now = l.clock.Now()
		event()
		// A burst of arrivals shares its first step.
		for range len(l.events) {
			(<-l.events)()
		}
		// Wake-ups are most of what an idle server costs, so then its own pulse stands in for the ticker.
		wasIdle := idle
		if idle = l.isIdle(); idle && l.now.Sub(l.supervisedAt) >= stall.Tick {
			l.supervise()
			ticker.Reset(stall.IdleTick)
		} else if wasIdle && !idle {
			ticker.Reset(stall.Tick)
		}
		for _, g := range l.groups {
			l.dispatch(g)
		}
		l.deliver()
		l.publishHealth()
		l.turns.Add(1)
		l.metrics.loopBusy.Add(time.Since(start).Seconds())
		select {
		case event = <-l.events:
		case <-ticker.C:
			if event = l.supervise; idle {
				ticker.Reset(stall.IdleTick)
			}
		case <-l.life.Done():
			l.failAll(l.ending())
			return
		}
	}
}

func (l *loop) isIdle() bool {
	return len(l.sequences) == 0 && !slices.ContainsFunc(l.groups, func(g *group) bool { return g.state != report.Ready || len(g.inFlight) > 0 })
}

// supervise does all that depends on time or membership. It runs on every tick, and at once when a worker's state changes.
func (l *loop) supervise() {
	l.supervisedAt = l.now
	l.probeSilent()
	for _, g := range l.groups {
		l.judge(g)
	}
	l.forgetLost()
	l.tendChildren()
	l.regroup()
	l.repeatOrders()
	l.handOver()
	l.expireWaits()
	l.metrics.setGauges(l.groups, len(l.parked)+len(l.handovers))
}

// post runs event on the loop, unless the server ends first.
func (l *loop) post(event func()) {
	select {
	case l.events <- event:
	case <-l.life.Done():
	}
}

// call runs event on the loop and waits for it.
func (l *loop) call(event func()) error {
	done := make(chan struct{})
	l.post(func() {
		event()
		close(done)
	})
	select {
	case <-done:
		return nil
	case <-l.life.Done():
		return l.ending()
	}
}

// ending is what requests are told once the server has ended.
func (l *loop) ending() error {
	return &request.Unavailable{RetryAfter: retryAfter, Err: context.Cause(l.life)}
}
