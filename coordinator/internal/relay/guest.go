package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"go.opentelemetry.io/otel/propagation"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/report"
)

// relayedRoute stands for the route in the leader's ledger of a request that a standby has read.
const relayedRoute = "relayed"

// guest is one standby's link at the leader, with the requests that have come over it.
type guest struct {
	*link
	resources *Resources
	engine    request.Engine
	// state is guarded by the server's lock.
	state standbyState
	// errands holds an *errand for the ID of each open request.
	errands sync.Map
}

// errand is one request of a standby. Its goroutine alone uses the engine's stream, and is interrupted for a stop.
type errand struct {
	abandon context.CancelFunc

	mu        sync.Mutex
	stops     []int
	interrupt context.CancelFunc
}

func (g *guest) handle(m *message) {
	if m.Submit != nil {
		ctx, abandon := context.WithCancel(g.life)
		e := &errand{abandon: abandon, interrupt: func() {}}
		g.errands.Store(m.ID, e)
		go g.serve(ctx, m.ID, m.Submit, e)
		return
	}
	switch found, isOpen := g.errands.Load(m.ID); {
	case !isOpen:
	case m.Abandon:
		found.(*errand).abandon()
	case m.Stop != nil:
		found.(*errand).stop(*m.Stop)
	}
}

func (g *guest) serve(ctx context.Context, id uint64, s *submission, e *errand) {
	defer g.errands.Delete(id)
	defer e.abandon()
	account := g.resources.Ledgers.Open(ctx, relayedRoute)
	account.Name(s.ID)
	ctx = propagation.TraceContext{}.Extract(ledger.NewContext(ctx, account), propagation.MapCarrier(s.Trace))
	err := g.generate(ctx, id, s, e)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if ctx.Err() == nil {
		g.send(message{ID: id, Ended: true, Failure: packFailure(err)})
	}
	// A standby also abandons a request that has all that it wants.
	if err == nil || ctx.Err() != nil {
		account.Close(http.StatusOK)
	} else {
		account.Close(httpx.ErrorOf(err).Status)
	}
}

func (g *guest) generate(ctx context.Context, id uint64, s *submission, e *errand) error {
	if err := g.engine.Admit(); err != nil && !s.IsResumed {
		return err
	}
	memory := g.resources.Memory.Open()
	defer memory.Close()
	r, err := g.resources.rebuild(ctx, memory, s)
	if err != nil {
		return err
	}
	r.Memory = memory
	stream, err := g.engine.Submit(ctx, r)
	if err != nil {
		return err
	}
	defer stream.Close()
	g.send(message{ID: id, Admitted: true})
	for ctx.Err() == nil {
		reading := e.applyStops(ctx, stream, len(r.Sequences))
		var events []request.Event
		for events, err = stream.Next(reading); err == nil; events, err = stream.Next(reading) {
			g.send(message{ID: id, Events: packEvents(events)})
		}
		if !errors.Is(err, context.Canceled) || reading.Err() == nil {
			return err
		}
	}
	return ctx.Err()
}

func (e *errand) stop(index int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stops = append(e.stops, index)
	e.interrupt()
}

// applyStops returns a context that ends with the next stop.
func (e *errand) applyStops(ctx context.Context, stream request.Stream, sequences int) context.Context {
	e.mu.Lock()
	stops := e.stops
	e.stops = nil
	ctx, e.interrupt = context.WithCancel(ctx)
	e.mu.Unlock()
	for _, index := range stops {
		if index >= 0 && index < sequences {
			stream.Stop(index)
		}
	}
	return ctx
}

// rebuild charges a request to this coordinator's memory too, and compiles its grammars.
func (r *Resources) rebuild(ctx context.Context, memory *budget.Account, s *submission) (*request.Request, error) {
	if err := memory.Reserve(s.bytes(), "its tokens at the leader"); err != nil {
		return nil, err
	}
	grammars := make([]*grammar.State, len(s.Rules))
	for i, own := range s.Rules {
		if own.Grammar == nil {
			continue
		}
		var err error
		if grammars[i], err = r.compile(ctx, memory, own.Grammar, len(s.Sequences)); err != nil {
			return nil, err
		}
	}
	return s.unpack(grammars)
}

func (r *Resources) compile(ctx context.Context, memory *budget.Account, encoded []byte, sequences int) (*grammar.State, error) {
	const purpose = "compiling its grammar at the leader"
	ledger.From(ctx).Begin(report.Grammar)
	defer ledger.From(ctx).End()
	recipe, err := grammar.ReadRecipe(encoded)
	if err != nil {
		return nil, err
	}
	cost := budget.Cost{Purpose: purpose, IsSlow: recipe.Effort > grammar.Light || len(recipe.Written) > 0}
	if cost.IsSlow {
		cost.ScratchBytes = recipe.Effort.Bytes(len(encoded))
	}
	var state grammar.State
	err = r.Cores.Spend(ctx, memory, cost, func() (err error) {
		if state, err = r.Vocabulary().Follow(recipe); err == nil {
			state.Mask()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &state, memory.Reserve(recipe.Effort.Bytes(0)+int64(len(encoded)+state.Room(sequences)), purpose)
}
