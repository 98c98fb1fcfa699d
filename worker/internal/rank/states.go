package rank

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	// The pieces that have left the model or NATS, and not yet reached the other, take no more memory than this.
	pieceMemory = 48 << 20
	// After a step, pieces are copied for up to this part of the time that it took, as a divisor.
	choreShare = 16
)

// stateMover copies recurrent state between slots, and moves checkpoints to the coordinator and from it. A transfer
// waits for the network in its own goroutines. The model runs one call at a time, so whatever touches it is a chore,
// which the goroutine that runs the steps does between two of them.
type stateMover struct {
	epoch  *epoch
	life   context.Context
	end    context.CancelFunc
	chores chan func()
	link   pieceLink
	// owned is the pieces in which this rank has a part.
	owned layout.Span
	// memory has a unit for each piece.
	memory *semaphore.Weighted

	running sync.WaitGroup
	// These belong to the goroutine that runs the steps.
	open      map[uint64]transfer
	stepBegan time.Time
}

type transfer struct {
	life context.Context
	end  context.CancelFunc
}

func newStateMover(ctx context.Context, e *epoch) *stateMover {
	m := &stateMover{
		epoch: e, chores: make(chan func()), link: newPieceLink(e.NATS), open: map[uint64]transfer{},
		owned:  e.share.spec.OwnedPieces(),
		memory: semaphore.NewWeighted(int64(max(2, pieceMemory/max(1, e.Config.StatePieceBytes())))),
	}
	m.life, m.end = context.WithCancel(ctx)
	return m
}

// stop does not wait for the transfers, which NATS can hold up. Without chores they no longer touch the model.
func (m *stateMover) stop() {
	m.end()
	go func() {
		m.running.Wait()
		m.link.close()
	}()
}

// move does what a step asks for before its chunks.
func (m *stateMover) move(step *wire.Step) error {
	for _, id := range step.Abandon {
		if t, ok := m.open[id]; ok {
			t.end()
		}
	}
	for id, t := range m.open {
		if t.life.Err() != nil {
			delete(m.open, id)
		}
	}
	for _, c := range step.Copies {
		if err := m.epoch.share.model.CopyState(c.To, c.From); err != nil {
			return err
		}
		m.epoch.Tracker.Moved()
	}
	for _, planned := range step.Transfers {
		var t transfer
		t.life, t.end = context.WithCancel(m.life)
		m.open[planned.ID] = t
		m.running.Go(func() {
			defer t.end()
			m.transfer(t.life, planned)
		})
	}
	if len(m.open) > 0 {
		m.stepBegan = time.Now()
	}
	return nil
}

// catchUp follows a step, and does the chores that have gathered during it. Without it long steps would starve them.
func (m *stateMover) catchUp() {
	if len(m.open) == 0 {
		return
	}
	for until := time.Now().Add(time.Since(m.stepBegan) / choreShare); time.Now().Before(until); {
		select {
		case do := <-m.chores:
			do()
		default:
			return
		}
	}
}

// betweenSteps has a call to the model made, unless the transfer has been abandoned by then and its slot may be another's.
func (m *stateMover) betweenSteps(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	chore := func() {
		err := ctx.Err()
		if err == nil {
			err = call()
		}
		done <- err
	}
	select {
	case m.chores <- chore:
		return <-done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// transfer moves this rank's pieces, and then tells the coordinator how that went.
func (m *stateMover) transfer(ctx context.Context, t wire.Transfer) {
	last := m.request(t, 0)
	last.IsEnd = true
	if err := m.movePieces(ctx, t); err != nil {
		last.Err = err.Error()
	}
	// If this is lost, the coordinator gives the transfer up.
	_, _ = m.link.ask(ctx, last)
}

func (m *stateMover) request(t wire.Transfer, index int) *wire.PieceRequest {
	return &wire.PieceRequest{Epoch: m.epoch.Epoch, Transfer: t.ID, Rank: m.epoch.Rank, Index: index}
}

func (m *stateMover) movePieces(ctx context.Context, t wire.Transfer) error {
	move := m.savePiece
	if t.IsLoad {
		move = m.loadPiece
	}
	pieces, piecesCtx := errgroup.WithContext(ctx)
	for index := m.owned.From; index < m.owned.To && m.memory.Acquire(piecesCtx, 1) == nil; index++ {
		pieces.Go(func() error {
			defer m.memory.Release(1)
			return move(piecesCtx, t, index)
		})
	}
	if err := pieces.Wait(); err != nil || !t.IsLoad {
		return cmp.Or(err, ctx.Err())
	}
	return m.betweenSteps(ctx, func() error { return m.epoch.share.model.FinishImport(t.Checkpoint.Slot, t.Checkpoint.Position) })
}

func (m *stateMover) savePiece(ctx context.Context, t wire.Transfer, index int) error {
	request := m.request(t, index)
	err := m.betweenSteps(ctx, func() (err error) {
		request.Data, err = m.epoch.share.model.ExportState(spare(&spareParts), t.Checkpoint.Slot, index)
		return err
	})
	if err != nil {
		return err
	}
	defer spareParts.Put(new([]byte(request.Data)))
	_, err = m.link.ask(ctx, request)
	return err
}

func (m *stateMover) loadPiece(ctx context.Context, t wire.Transfer, index int) error {
	whole, err := m.link.ask(ctx, m.request(t, index))
	if err != nil {
		return err
	}
	return m.betweenSteps(ctx, func() error { return m.epoch.share.model.ImportState(t.Checkpoint.Slot, index, whole) })
}
