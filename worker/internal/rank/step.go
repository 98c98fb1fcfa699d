package rank

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/worker/internal/collective"
)

const (
	// Logits are computed and sampled this many rows at a time, which bounds their memory.
	logitRows = 64
	// lingerFor outlasts the round trip to the coordinator between two decode steps.
	lingerFor = 2 * time.Millisecond
	slowDrill = 20 * time.Millisecond
)

// executor runs an epoch's steps in order. It is the model's Group.
type executor struct {
	*epoch
	// ctx is the epoch's. It is kept here because the methods of Group take none.
	ctx   context.Context
	peers *collective.Peers

	keepsThread bool

	step   *wire.Step
	batch  model.Batch
	rows   []sample.Row
	tokens []wire.Token
}

// run returns only with the error that ends the epoch for this rank.
func (x *executor) run(steps <-chan *wire.Step) error {
	defer x.keepThread(false)
	pages := startPageMover(x.epoch)
	defer pages.stop()
	states := newStateMover(x.ctx, x.epoch)
	defer states.stop()
	order := session.NewStepOrder(x.Assignment)
	for {
		select {
		case x.step = <-steps:
		case do := <-states.chores:
			do()
			continue
		case <-x.ctx.Done():
			return x.ctx.Err()
		}
		isDue, trouble := order.Admit(x.step)
		if trouble != nil {
			return trouble
		}
		if !isDue {
			continue
		}
		x.keepThread(x.step.Direct || x.Layout.Ranks() == 1)
		x.Tracker.Begin(x.Rank, x.step.Number)
		x.share.holdings.Note(x.step)
		if err := pages.move(x.step); err != nil {
			return err
		}
		if err := states.move(x.step); err != nil {
			return err
		}
		if err := x.execute(); err != nil {
			return err
		}
		finished, segments := x.Tracker.End()
		traceStep(x.tracer, x.step.Traceparent, finished, segments)
		states.catchUp()
		if x.step.Direct && x.Layout.Stages == 1 && len(states.open) == 0 {
			linger(steps)
		}
	}
}

// linger polls briefly for the next step, and offers the core to any thread that wants it meanwhile. If all ranks slept,
// they would be woken late and often on the same core, and every collective waits for the last of them.
func linger(steps <-chan *wire.Step) {
	for start := time.Now(); len(steps) == 0 && time.Since(start) < lingerFor; {
		host.Yield()
	}
}

// keepThread holds on to a core and its caches from step to step, as the pool's helpers do.
// That does not pay for collectives over NATS, where each exchange would have to wake the thread.
func (x *executor) keepThread(keep bool) {
	if keep && !x.keepsThread {
		runtime.LockOSThread()
	} else if !keep && x.keepsThread {
		runtime.UnlockOSThread()
	}
	x.keepsThread = keep
}

func (x *executor) execute() error {
	if err := x.unpack(); err != nil {
		return err
	}
	if len(x.batch.Chunks) > 0 { // a step may only move pages
		if err := x.share.model.Forward(x, &x.batch); err != nil {
			return err
		}
	}
	if stage, _, _ := x.Layout.Place(x.Rank); stage < x.Layout.Stages-1 {
		return x.awaitDevice()
	}
	// Without logits to read, nothing else would keep the result from overtaking the work.
	if len(x.rows) == 0 {
		if err := x.awaitDevice(); err != nil {
			return err
		}
	}
	x.tokens = x.tokens[:0]
	for from := 0; from < len(x.rows); from += logitRows {
		to := min(from+logitRows, len(x.rows))
		logits, stride, err := x.share.model.Logits(x, layout.Span{From: from, To: to})
		if err != nil {
			return err
		}
		if x.tokens, err = x.share.sampler.Sample(x, x.rows[from:to], logits, stride, x.tokens); err != nil {
			return err
		}
	}
	if x.Rank != x.Layout.Sampler() {
		return nil
	}
	guesses, err := x.guess()
	if err != nil {
		return err
	}
	result := wire.Result{Epoch: x.Epoch, Number: x.step.Number, Tokens: x.tokens, Guesses: guesses}
	if result.Vectors, err = pooledVectors(x.share.model, x, &x.batch, x.step.Chunks); err != nil {
		return err
	}
	return collective.Publish(x.ctx, x.Data, wire.ResultSubject, wire.Encode(&result))
}

// guess runs the drafter, if the step asks for that.
func (x *executor) guess() (*wire.Guesses, error) {
	// This is said unasked, because a coordinator that expects no gain from drafts may not ask for a long time.
	if failure := x.share.drafterFailure; failure != "" {
		return &wire.Guesses{Failure: failure}, nil
	}
	follows := x.step.Follow && len(x.step.Chunks) > 0
	if !follows && !slices.ContainsFunc(x.step.Chunks, func(c wire.Chunk) bool { return c.Ahead > 0 }) {
		return nil, nil
	}
	if err := x.Enter(fault.NoLayer, fault.Draft); err != nil {
		return nil, err
	}
	if x.share.drafter == nil {
		return nil, nil
	}
	return x.share.drafter.Guess(x.ctx, x.step.Chunks, x.tokens), x.ctx.Err()
}

// unpack turns the frame into the model's batch and the sampler's rows.
func (x *executor) unpack() error {
	x.batch = model.Batch{Chunks: x.batch.Chunks[:0], Ulysses: x.step.Ulysses, KeepsStates: x.step.Follow}
	x.rows = x.rows[:0]
	for i := range x.step.Chunks {
		c := &x.step.Chunks[i]
		if !rowsFit(c) || !poolFits(c, &x.Config) {
			return fmt.Errorf("chunk %d of the step is damaged: its rows do not fit its tokens", i)
		}
		chunk := model.Chunk{
			Tokens: c.Tokens, Start: c.Start, Pages: c.Pages, WindowPages: c.WindowPages, Logits: c.Rows(), State: c.State, Drafts: c.Drafted(),
		}
		if c.Pool != nil {
			chunk.Logits, chunk.PairStart = x.Config.PooledRows(len(c.Tokens)), c.PairStart
		}
		for _, checkpoint := range c.Checkpoints {
			chunk.Saves = append(chunk.Saves, model.Save{Position: checkpoint.Position, State: checkpoint.Slot})
		}
		x.batch.Chunks = append(x.batch.Chunks, chunk)
		x.rows = appendRows(x.rows, c)
	}
	return nil
}

// rowsFit reports whether a chunk has the tokens, masks and history for all that it asks to be drawn.
func rowsFit(c *wire.Chunk) bool {
	switch {
	case c.Draws < 0 || c.Draws > len(c.Tokens)-len(c.Given):
		return false
	case len(c.Masks) != 0 && len(c.Masks) != c.Draws:
		return false
	case c.Draws == 0:
		return c.Ahead <= 0
	}
	return !c.Params.NeedsHistory() || len(c.History) == c.Start
}

func appendRows(rows []sample.Row, c *wire.Chunk) []sample.Row {
	position := c.Start + len(c.Tokens) - c.Rows() + 1
	for _, given := range c.Given {
		rows = append(rows, sample.Row{Params: &wire.Params{}, Position: position, Given: given, Logprobs: c.GivenLogprobs})
		position++
	}
	var history []int32
	if c.Params.NeedsHistory() {
		history = slices.Concat(c.History, c.Tokens)
	}
	for i := range c.Draws {
		row := sample.Row{Params: &c.Params, Position: position, Given: sample.Draw, Logprobs: c.Logprobs, PromptLen: c.PromptLen}
		if history != nil {
			row.History = history[:position]
		}
		if position < c.BannedUntil {
			row.Banned = c.Banned
		}
		if len(c.Masks) > 0 {
			row.Allowed = c.Masks[i]
		}
		rows = append(rows, row)
		position++
	}
	return rows
}

// Enter implements model.Group.
func (x *executor) Enter(layer int, phase fault.Phase) error {
	x.Tracker.Enter(layer, phase)
	drill := x.drillAt(layer, phase)
	if err := x.enterDevice(x.ctx, layer, phase, drill); err != nil {
		return err
	}
	switch drill {
	case wire.Stall:
		<-x.ctx.Done()
	case wire.Crash:
		// Parts that are still in the buffer would die too, and the rank would seem to have stopped earlier.
		_ = x.Data.Flush(x.ctx)
		if self, err := os.FindProcess(os.Getpid()); err == nil {
			_ = self.Kill()
		}
	case wire.Slow:
		time.Sleep(slowDrill)
	}
	return x.ctx.Err()
}

// Exchange implements model.Group.
func (x *executor) Exchange(layer int, phase fault.Phase, out, in [][]float32) error {
	if err := x.Enter(layer, phase); err != nil {
		return err
	}
	at := fault.Site{Step: x.step.Number, Layer: layer, Phase: phase}
	return x.peers.Exchange(x.ctx, at, out, in, x.step.Direct, x.drillAt(layer, phase))
}

func (x *executor) drillAt(layer int, phase fault.Phase) wire.DrillAction {
	if d := x.step.Drill; d != nil && d.Rank == x.Rank && d.Layer == layer && d.Phase == phase {
		return d.Action
	}
	return ""
}
