// Package served opens the model, the drafter and the tokenizer that a coordinator serves.
package served

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// Settings say which model to open. Errors name the flag that each comes from.
type Settings struct {
	Model        string // A hub name, a folder or a GGUF file.
	Revision     string
	Overrides    string // A JSON object of keys of config.json.
	MaxModelLen  int
	Quantization string
	KVFormat     arch.KVFormat
	DummyWeights bool
	Speculation  string // The JSON object of --speculative-config.
	Task         Task

	// The model must fit the layout of the groups that decode, and that of the prefill groups if there are any.
	Layout        layout.Layout
	PrefillLayout *layout.Layout

	// Private says that only the server's own children can join it and that it shares no store.
	// Nothing outside it then knows the weights by their content.
	Private bool

	// Hub says how models are downloaded. Its Revision and SkipWeights are set for each download.
	Hub hub.Options
}

func (s *Settings) resolve(ctx context.Context, model, revision string) (string, error) {
	options := s.Hub
	options.Revision = revision
	options.SkipWeights = s.DummyWeights
	return hub.Resolve(ctx, model, options)
}

// Model is what the coordinator knows of the model. It computes on no tensor, and does not change once it is open.
type Model struct {
	Path           string // A folder or a GGUF file.
	Config         arch.Config
	Quantization   string        // What ranks quantize the weights to as they load; empty keeps their precision.
	KVFormat       arch.KVFormat // The format of its pages. A drafter's are always float16.
	Digest, Stamp  string        // They are as in wire.Assignment.
	WholePageBytes int

	Embedder    *checkpoint.Embedder // It is nil for a model that generates.
	Speculation Speculation
	Drafter     *Drafter // It is nil without a neural drafter.

	files *checkpoint.Checkpoint // It is nil for dummy weights.
	// keyContext is the context before a config.json's linear scaling, as the first release's stored pages have it.
	keyContext int
}

// Check joins the problems that do not depend on the model.
func (s Settings) Check() error {
	_, err := parseSpeculation(s.Speculation)
	return errors.Join(err, checkQuantization(s.Quantization), s.KVFormat.Check(), s.Task.Check())
}

// Open downloads the model and its drafter if it has to, and checks them against the settings.
func Open(ctx context.Context, settings Settings) (*Model, error) {
	s := &settings
	// A mistyped flag is refused before gigabytes are downloaded for it.
	speculation, err := parseSpeculation(s.Speculation)
	if err := cmp.Or(err, checkQuantization(s.Quantization), s.KVFormat.Check(), s.Task.Check()); err != nil {
		return nil, err
	}
	path, err := s.resolve(ctx, s.Model, s.Revision)
	if err != nil {
		return nil, err
	}
	m := &Model{Path: path, KVFormat: s.KVFormat, Digest: wire.DummyDigest, Speculation: speculation}
	if m.files, m.Config, err = openCheckpoint(path, s.DummyWeights); err == nil {
		err = m.check(s)
	}
	if err == nil && m.files != nil {
		m.Digest, m.Stamp, err = identify(ctx, m.files.Files(), s.Private)
	}
	if err == nil {
		m.Drafter, err = openDrafter(ctx, m, s)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) check(s *Settings) (err error) {
	stored := m.Config.ForContext(s.MaxModelLen)
	if m.Config, err = checkpoint.Override(stored, s.Overrides); err != nil {
		return fmt.Errorf("--hf-overrides: %w", err)
	}
	m.keyContext = m.Config.Context
	if !gguf.IsFile(m.Path) && m.Config.Context == stored.Context && m.Config.RopeScaling == stored.RopeScaling {
		m.Config.Context = checkpoint.LinearContext(stored)
	}
	if err := cmp.Or(m.chooseTask(s.Task), m.dropSpeculation(s)); err != nil {
		return err
	}
	if m.Quantization, err = quantizationAtLoad(s.Quantization, m.Path, m.Config); err != nil {
		return err
	}
	if m.Config.Encoder && m.KVFormat != arch.Float16KV {
		return fmt.Errorf("%s is an encoder, which has no KV cache to quantize: leave out --kv-cache-dtype, -ctk and -ctv", m.Path)
	}
	if err := s.Layout.Check(m.Config.Shape()); err != nil {
		return err
	}
	if s.PrefillLayout != nil {
		if err := s.PrefillLayout.Check(m.Config.Shape()); err != nil {
			return fmt.Errorf("--prefill-layout: %w", err)
		}
	}
	spec := m.Spec(s.Layout, 0)
	m.WholePageBytes = spec.WholePageBytes()
	return spec.Check()
}

func openCheckpoint(path string, dummy bool) (files *checkpoint.Checkpoint, config arch.Config, err error) {
	if dummy {
		config, err = checkpoint.ReadConfig(path)
	} else if files, err = checkpoint.Open(path); err == nil {
		config = files.Config()
	}
	return files, config, err
}

// Close closes the files of the weights.
func (m *Model) Close() {
	if m.files != nil {
		_ = m.files.Close()
	}
	m.Drafter.close()
}

// HasDraftModel reports whether the drafter is a model with pages of its own.
func (m *Model) HasDraftModel() bool { return m.Drafter != nil && m.Drafter.Model != nil }

// HasMTP reports whether the drafter is an MTP head, which follows every token that the model computes.
func (m *Model) HasMTP() bool { return m.HasDraftModel() && m.Drafter.Model.MTP }

// DrafterFor is what a rank is told of the drafter.
func (m *Model) DrafterFor(l layout.Layout, rank int, local bool) *wire.Drafter {
	if m.Drafter == nil || rank != l.Sampler() {
		return nil
	}
	d := m.Drafter.Drafter
	d.SharesVocabulary = m.HasMTP() && l.Ranks() == 1
	if !local {
		d.Dir = ""
	}
	return &d
}

// IsOutsideVocabulary reports an id outside the vocabulary.
func (m *Model) IsOutsideVocabulary(id int32) bool { return id < 0 || int(id) >= m.Config.Vocab }

// MissingTypes is what a worker must compute with, and does not.
func (m *Model) MissingTypes(known []string) []string {
	return slices.DeleteFunc(m.Spec(layout.Single(), 0).TensorTypes(), func(name string) bool { return slices.Contains(known, name) })
}

// MissingCapabilities is what a worker must be able to do, and is not.
func (m *Model) MissingCapabilities(known []string) (missing []string) {
	c := m.Config
	if c.IsRecurrent() || c.GatedAttention || c.RotaryDim != 0 || c.SharedMLP != 0 {
		missing = append(missing, wire.RecurrentState)
	}
	if c.HasVariants() {
		missing = append(missing, wire.LayerVariants)
	}
	if c.Pools() {
		missing = append(missing, wire.Pooling)
	}
	if m.KVFormat != arch.Float16KV {
		missing = append(missing, wire.QuantizedKV)
	}
	return slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(known, name) })
}

// RootKey starts every page key. It covers all that decides a page's contents, and never the layout.
func (m *Model) RootKey() pages.Key {
	config := m.Config
	config.Context = cmp.Or(m.keyContext, config.Context)
	return m.KVFormat.IdentityV1(arch.IdentityV1(m.Digest, config, m.Quantization))
}

// DraftKey is that of the draft model's page for the same tokens as a page of the model.
func (m *Model) DraftKey(page pages.Key) pages.Key {
	return pages.Salted(page, arch.DraftIdentityV1(m.Drafter.Digest, *m.Drafter.Model, m.Drafter.Quantization))
}
