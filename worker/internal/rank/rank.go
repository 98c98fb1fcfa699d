// Package rank does a worker's part in one epoch: it loads the weights, links to its peers and runs steps.
package rank

import (
	"context"
	"log/slog"
	"sync"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/gpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/collective"
	"github.com/lockstep/lockstep/worker/internal/track"
)

// Resources are what a worker lends to each of its epochs.
type Resources struct {
	// NATS is dialled again for the pieces of checkpoints, so that they delay no step.
	NATS transport.Config
	// Data carries steps, results, collectives and weights.
	Data     *transport.Conn
	Listener *collective.Listener
	Pool     *cpu.Pool
	// GPU is nil for a worker that computes on the Pool.
	GPU     *gpu.GPU
	Tracker *track.Tracker
	Log     *slog.Logger

	// Model is the path of this host's own copy of the weights. It is empty if there is none.
	Model string
	// Opened is that copy if the worker holds it open. Otherwise it is opened for each load.
	Opened *checkpoint.Checkpoint
	// CacheDir keeps the weights that the coordinator sends.
	CacheDir string
}

// An epoch reports at most that it has loaded, that it has failed and that it has ended, so it never waits to report.
const eventsPerEpoch = 3

// Runner runs one epoch at a time, and keeps the loaded weights from one to the next. One goroutine calls its methods.
type Runner struct {
	resources Resources
	// share belongs to the running epoch's goroutine, and between epochs to the caller.
	share   share
	events  chan session.Event
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewRunner returns a Runner that has nothing loaded.
func NewRunner(resources Resources) *Runner {
	r := &Runner{resources: resources, events: make(chan session.Event, eventsPerEpoch), cancel: func() {}}
	if resources.GPU != nil {
		resources.GPU.Watch(deviceWatcher{resources.Tracker})
	}
	r.share = share{sources: sources{&r.resources}}
	return r
}

// Events gives each epoch's session.Loaded, session.EpochFailed and, at last, session.EpochEnded.
func (r *Runner) Events() <-chan session.Event { return r.events }

// Start begins an epoch. The last one must have reported its end.
func (r *Runner) Start(ctx context.Context, assignment *wire.Assignment, tracer *tracing.Tracer) {
	ctx, r.cancel = context.WithCancel(ctx)
	e := &epoch{Assignment: assignment, Resources: &r.resources, share: &r.share, tracer: tracer, events: r.events}
	e.Tracker.Reset(assignment.FirstStep - 1)
	e.Tracker.Enter(fault.NoLayer, fault.Load)
	r.running.Go(func() {
		e.run(ctx)
		e.Tracker.Reset(0)
		r.events <- session.EpochEnded{Epoch: assignment.Epoch}
	})
}

// Stop tells the running epoch to end, and does not wait for that.
func (r *Runner) Stop() { r.cancel() }

// LoadedBytes is the memory of the weights that are kept. No epoch may be running.
func (r *Runner) LoadedBytes() int64 {
	if r.share.model == nil {
		return 0
	}
	return r.share.spec.WeightBytes()
}

// Close ends the running epoch, waits for it, and frees the weights.
func (r *Runner) Close() {
	r.cancel()
	r.running.Wait()
	r.share.unload()
}
