package paging

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/kvcache"
)

// A transfer is given up once no rank has asked for anything for this long.
const idleTransferWait = 15 * time.Second

// Checkpoints finds one model's checkpoints, and serves the ranks that move them. It never holds a whole one.
type Checkpoints struct {
	Cache *kvcache.Cache
	Model *served.Model
	// Ended is called once for each transfer, on a goroutine of its own.
	Ended func(dispatch.Transferred)

	mu   sync.Mutex
	open map[transferName]*transfer
}

type transferName struct{ epoch, id uint64 }

func (c *Checkpoints) describe(key pages.Key) kvcache.Checkpoint {
	return kvcache.Checkpoint{Key: key, Pieces: c.Model.Config.StatePieces(), PieceBytes: c.Model.Config.StatePieceBytes()}
}

// Search finds how far the stored pages go, and then the deepest checkpoint within them.
func (c *Checkpoints) Search(ctx context.Context, e dispatch.Search) dispatch.Searched {
	ctx, cancel := context.WithTimeout(ctx, e.Patience)
	defer cancel()
	found := dispatch.Searched{Search: e, Reach: e.Search.Present + c.Cache.Reach(ctx, e.Search.Absent(), c.Model.WholePageBytes)}
	var depths []int
	var candidates []kvcache.Checkpoint
	for depth, key := range e.Search.Candidates(found.Reach) {
		depths = append(depths, depth)
		candidates = append(candidates, c.describe(key))
	}
	if i := c.Cache.FindCheckpoint(ctx, candidates); i >= 0 {
		found.Depth = depths[i]
	}
	return found
}

// Touch tells the stores that checkpoints were used.
func (c *Checkpoints) Touch(keys []pages.Key) {
	for _, key := range keys {
		c.Cache.TouchCheckpoint(c.describe(key))
	}
}

// Expect must be called before a step that starts transfers is sent. They end with ctx at the latest.
func (c *Checkpoints) Expect(ctx context.Context, step dispatch.SendStep) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[transferName]*transfer{}
	}
	for _, planned := range step.Transfers {
		name := transferName{step.Frame.Epoch, planned.ID}
		t := &transfer{cache: c.Cache, model: c.Model, layout: step.Layout, checkpoint: c.describe(planned.Key)}
		if !planned.IsLoad {
			t.writer = c.Cache.WriteCheckpoint(t.checkpoint)
		}
		t.life, t.end = context.WithCancelCause(ctx)
		t.idle = time.AfterFunc(idleTransferWait, func() { t.end(fmt.Errorf("no piece has moved for %v", idleTransferWait)) })
		deadline := time.AfterFunc(planned.Patience, func() { t.end(fmt.Errorf("it took over %v", planned.Patience)) })
		context.AfterFunc(t.life, func() {
			t.idle.Stop()
			deadline.Stop()
			c.close(name, t)
		})
		c.open[name] = t
	}
}

func (c *Checkpoints) close(name transferName, t *transfer) {
	c.mu.Lock()
	delete(c.open, name)
	c.mu.Unlock()
	outcome := dispatch.Transferred{Epoch: name.epoch, ID: name.id, IsLoad: t.writer == nil}
	if err := context.Cause(t.life); !errors.Is(err, errComplete) {
		outcome.Err = err
	}
	c.Ended(outcome)
}

// Answer takes a rank's request, and may wait for a store. Any failure ends the transfer for all ranks.
func (c *Checkpoints) Answer(r *wire.PieceRequest) *wire.Piece {
	c.mu.Lock()
	t := c.open[transferName{r.Epoch, r.Transfer}]
	c.mu.Unlock()
	if t == nil {
		return &wire.Piece{Err: "the transfer is over"}
	}
	t.idle.Reset(idleTransferWait)
	data, err := t.answer(r)
	if err != nil {
		t.end(err)
		return &wire.Piece{Err: err.Error()}
	}
	return &wire.Piece{Data: data}
}
