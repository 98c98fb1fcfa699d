package coordinator

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/drafting"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/kernel"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/pages"
	"github.com/lockstep/lockstep/internal/wire"
)

// servedModel is what the coordinator knows of the model. It computes on no tensor.
type servedModel struct {
	path           string // a folder, or a GGUF file
	config         checkpoint.Config
	quantization   string
	files          *checkpoint.Checkpoint // nil for dummy weights
	digest, stamp  string
	wholePageBytes int

	speculation drafting.Config
	drafter     *servedDrafter // nil without a neural one
}

func openModel(ctx context.Context, cfg *Config) (*servedModel, error) {
	// A mistyped flag is refused before gigabytes are downloaded for it.
	speculation, err := drafting.Parse(cfg.Speculation)
	if err := cmp.Or(err, checkQuantization(cfg.Quantization)); err != nil {
		return nil, err
	}
	path, err := hub.Resolve(ctx, cfg.Model, hub.Options{
		Revision: cfg.Revision, Token: cfg.HubToken, SkipWeights: cfg.DummyWeights, Progress: os.Stderr,
	})
	if err != nil {
		return nil, err
	}
	m := &servedModel{path: path, digest: wire.DummyDigest, speculation: speculation}
	if m.files, m.config, err = openCheckpoint(path, cfg.DummyWeights); err == nil {
		err = m.check(cfg)
	}
	if err == nil && m.files != nil {
		err = m.identify(cfg)
	}
	if err == nil && speculation.NeuralTokens > 0 {
		if err = m.openDrafter(ctx, cfg); err != nil {
			err = fmt.Errorf("--speculative-config: %w", err)
		}
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

// identify hashes the weights only if something outside this server will tell them by their content.
func (m *servedModel) identify(cfg *Config) (err error) {
	if m.stamp, err = m.files.Stamp(); err != nil || cfg.isClosed() {
		m.digest = m.stamp
		return err
	}
	m.digest, err = m.files.Digest()
	return err
}

// isClosed reports that no worker but the server's own children can join, and that it shares no store.
func (c *Config) isClosed() bool {
	return c.NATS.URL+c.NATS.Token+c.NATSListen == "" && c.LocalWorkers >= c.workers() && len(c.StoreURLs)+len(c.Stores) == 0
}

func (m *servedModel) check(cfg *Config) (err error) {
	if m.config, err = m.config.Override(cfg.ModelOverrides); err != nil {
		return fmt.Errorf("--hf-overrides: %w", err)
	}
	if m.quantization, err = quantizationAtLoad(cfg.Quantization, m.path, m.config); err != nil {
		return err
	}
	for group, l := range cfg.layouts() {
		if err := l.Check(m.config.Shape()); err != nil && group >= cfg.DataParallel {
			return fmt.Errorf("--prefill-layout: %w", err)
		} else if err != nil {
			return err
		}
	}
	spec := m.spec(cfg.layout(), 0)
	m.wholePageBytes = spec.WholePageBytes()
	return spec.Check()
}

func openCheckpoint(path string, dummy bool) (files *checkpoint.Checkpoint, config checkpoint.Config, err error) {
	if dummy {
		config, err = checkpoint.ReadConfig(path)
	} else if files, err = checkpoint.Open(path); err == nil {
		config = files.Config()
	}
	return files, config, err
}

func (m *servedModel) close() {
	if m.files != nil {
		_ = m.files.Close()
	}
	if m.drafter != nil && m.drafter.files != nil {
		_ = m.drafter.files.Close()
	}
}

// source is the weights with a digest, or nil.
func (m *servedModel) source(digest string) checkpoint.Source {
	switch {
	case digest == wire.DummyDigest:
	case digest == m.digest:
		return m.files
	case m.drafter != nil && digest == m.drafter.Digest:
		return m.drafter.files
	}
	return nil
}

func (m *servedModel) hasDraftModel() bool { return m.drafter != nil && m.drafter.Model != nil }

// drafterFor is what a rank is told of the drafter.
func (m *servedModel) drafterFor(l layout.Layout, rank int, local bool) *wire.Drafter {
	if m.drafter == nil || rank != l.Sampler() {
		return nil
	}
	d := m.drafter.Drafter
	if !local {
		d.Dir = ""
	}
	return &d
}

// bytes is the memory of a rank's weights and of its part of one page, the drafter's included.
func (m *servedModel) bytes(l layout.Layout, rank int) (weights, page int64) {
	if d := m.drafterFor(l, rank, false); d != nil {
		weights, page = d.Bytes()
	}
	spec := m.spec(l, rank)
	return weights + spec.WeightBytes(), page + spec.PageBytes()
}

// isForeign reports an id outside the vocabulary.
func (m *servedModel) isForeign(id int32) bool { return id < 0 || int(id) >= m.config.Vocab }

func (m *servedModel) spec(l layout.Layout, rank int) model.Spec {
	return model.Spec{Config: m.config, Quantization: m.quantization, Layout: l, Rank: rank, Pages: 1}
}

// missingTypes is what a worker must compute with, and does not.
func (m *servedModel) missingTypes(known []string) []string {
	return slices.DeleteFunc(m.spec(layout.Single(), 0).TensorTypes(), func(name string) bool { return slices.Contains(known, name) })
}

// rootKey starts every page key. It covers all that decides a page's contents, and never the layout.
func (m *servedModel) rootKey() pages.Key {
	identity, _ := json.Marshal([]any{m.digest, m.config, m.quantization, kernel.ArithmeticVersion}) // plain data
	return sha256.Sum256(identity)
}

func (m *servedModel) attentionCost() float64 { return m.spec(layout.Single(), 0).AttentionCost() }
