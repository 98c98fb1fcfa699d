package worker

import (
	"context"
	"io"
	"reflect"
	"slices"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/worker/internal/drafter"
	"github.com/lockstep/lockstep/worker/internal/weights"
)

// loadedDrafter is a share's neural drafter. One that did not load is no reason not to serve.
type loadedDrafter struct {
	described *wire.Drafter
	drafter   *drafter.Drafter
	failure   string
}

func (d *loadedDrafter) unload() {
	if d.drafter != nil {
		d.drafter.Close()
	}
	*d = loadedDrafter{}
}

func (e *epoch) loadDrafter(ctx context.Context) {
	d := &e.loaded.drafts
	if d.failure == "" && reflect.DeepEqual(d.described, e.Drafter) {
		return
	}
	if d.unload(); e.Drafter == nil {
		return
	}
	source, err := e.drafterSource()
	if err == nil {
		if files, opened := source.(io.Closer); opened {
			defer files.Close()
		}
		d.drafter, err = drafter.Load(ctx, e.Drafter, e.Pages, source, e.pool)
	}
	if d.described = e.Drafter; err != nil {
		d.failure = "it did not load: " + err.Error()
	}
}

func (e *epoch) drafterSource() (checkpoint.Source, error) {
	switch d := e.Drafter; {
	case d.Digest == wire.DummyDigest && d.Model != nil:
		return checkpoint.Dummy(*d.Model), nil
	case d.Digest == wire.DummyDigest:
		return checkpoint.DummySpeculator(), nil
	case d.Dir == "":
		quantizedBytes, _ := d.Bytes()
		return weights.NewRemote(e.data, d.Digest, e.cfg.CacheDir, 2*quantizedBytes, e.log), nil
	case d.Model != nil:
		return checkpoint.Open(d.Dir)
	default:
		return checkpoint.OpenSpeculator(d.Dir)
	}
}

// guess runs the drafter, if the step asks for that.
func (x *executor) guess() (*wire.Guesses, error) {
	if !slices.ContainsFunc(x.step.Chunks, func(c wire.Chunk) bool { return c.Ahead > 0 }) {
		return nil, nil
	}
	if err := x.Enter(fault.NoLayer, fault.Draft); err != nil {
		return nil, err
	}
	if d := x.loaded.drafts; d.drafter == nil {
		return &wire.Guesses{Failure: d.failure}, nil
	}
	return x.loaded.drafts.drafter.Guess(x.ctx, x.loaded.model, x.step.Chunks, x.tokens), x.ctx.Err()
}
