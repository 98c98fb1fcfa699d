package rank

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/worker/internal/drafter"
)

// share is a rank's loaded part of a model. It is kept for as long as assignments ask for the same one.
// All of it is in the worker's own memory, so nothing that happens to the files later can change an answer.
type share struct {
	sources sources

	spec   arch.Spec
	digest string
	// model is nil while nothing is loaded.
	model   *model.Model
	sampler *sample.Sampler
	// holdings describes the model's pages.
	holdings session.Holdings

	// drafter is nil if described is, or if it did not load. That is no reason not to serve.
	drafter        *drafter.Drafter
	described      *wire.Drafter
	drafterFailure string
}

func (s *share) loadModel(ctx context.Context, spec arch.Spec, a *wire.Assignment) error {
	if s.model != nil && s.digest == a.Digest && reflect.DeepEqual(s.spec, spec) {
		return nil
	}
	s.unload()
	if need, free := spec.WeightBytes(), s.sources.freeBytes(); need > free {
		return fmt.Errorf("its share of the weights needs %s of memory and %s is free: use --quantization, more ranks or a smaller model",
			host.Size(need), host.Size(free))
	}
	host.ReleaseProgram()
	started := time.Now()
	err := s.sources.readModel(ctx, spec, a, func(source checkpoint.Source) (err error) {
		s.unload()
		s.model, err = model.Load(ctx, spec, source, s.sources.device(), s.sources.Pool)
		return err
	})
	if err != nil {
		s.unload()
		return err
	}
	s.spec = spec
	s.digest = a.Digest
	s.sampler = sample.New(spec.Config, spec.Layout, spec.Rank, s.sources.Pool)
	// The read buffers are garbage now.
	debug.FreeOSMemory()
	s.sources.Log.Info("loaded", "rank", spec.Rank, "layout", spec.Layout.String(), "weights", host.Size(spec.WeightBytes()),
		"took", time.Since(started).Round(time.Millisecond))
	return nil
}

// loadDrafter comes after loadModel. With nil, it only frees the last drafter.
func (s *share) loadDrafter(ctx context.Context, d *wire.Drafter) {
	if s.drafterFailure == "" && reflect.DeepEqual(s.described, d) {
		return
	}
	s.unloadDrafter()
	if d == nil {
		return
	}
	err := s.sources.readDrafter(ctx, d, func(source checkpoint.Source) (err error) {
		s.unloadDrafter()
		s.drafter, err = drafter.Load(ctx, d, s.model, s.spec.Pages, source, s.sources.device(), s.sources.Pool)
		return err
	})
	if err != nil {
		s.unloadDrafter()
		s.drafterFailure = "it did not load: " + err.Error()
	}
	s.described = d
}

// holder returns the model that has this rank's part of a page, or nil if the rank has no part in it.
func (s *share) holder(page wire.Page) *model.Model {
	switch {
	case !page.Draft:
		return s.model
	case s.drafter != nil:
		return s.drafter.Model()
	}
	return nil
}

func (s *share) unloadDrafter() {
	if s.drafter != nil {
		s.drafter.Close()
	}
	s.drafter = nil
	s.described = nil
	s.drafterFailure = ""
}

func (s *share) unload() {
	s.unloadDrafter()
	if s.model != nil {
		s.model.Close()
	}
	*s = share{sources: s.sources}
}
