package coordinator

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// fitPooling refuses what a model that pools cannot use, and turns off the defaults that it has no use for.
func (c *Config) fitPooling(m *served.Model) error {
	if m.Embedder == nil {
		return nil
	}
	isWhole := m.Config.NeedsWholeInputs()
	switch {
	case c.PrefillReplicas > 0:
		return errors.New("--prefill-replicas: this model gives vectors or scores, so nothing follows a prompt: use --data-parallel-size")
	case isWhole && c.hasStore():
		return errors.New("--kv-store: this model computes each input whole, so it has no pages to store: leave it out")
	case isWhole && c.MaxModelLen > c.MaxStepTokens && c.MaxModelLen <= m.Config.Context:
		return fmt.Errorf("this model computes each input in one step, so --max-model-len %d needs --max-num-batched-tokens %[1]d or more", c.MaxModelLen)
	}
	c.logPooling(m)
	if !isWhole {
		return nil
	}
	c.DisablePrefixCache = true
	if c.KVTokens == 0 && c.KVBytes == 0 {
		// Only the inputs of the steps in flight hold pages, and each may leave most of its last one empty.
		pages := (c.layout().Stages + 1) * (arch.PagesFor(c.MaxStepTokens) + c.MaxSequences)
		c.KVBytes = int64(pages) * m.Spec(layout.Single(), 0).PageBytes()
	}
	return nil
}

func (c *Config) logPooling(m *served.Model) {
	e, length := m.Embedder, cmp.Or(c.MaxModelLen, c.modelContext(m))
	if m.Config.Labels > 0 {
		c.Log.Info("serving a reranker", "sigmoid", e.Sigmoid, "max_model_len", length)
		return
	}
	c.Log.Info("serving an embedding model", "pooling", m.Config.Pooling, "normalize", e.Normalize,
		"dimensions", cmp.Or(e.Dimensions, m.Config.Hidden), "max_model_len", length)
	if e.Pooling == "" {
		c.Log.Warn("the model's files name no pooling, so it is a guess: if it was trained with another, set pooling_type in --pooler-config")
	}
}

// modelContext is the longest sequence by default, and the limit of --max-model-len if that is given.
func (c *Config) modelContext(m *served.Model) int {
	context := m.Config.Context
	if m.Embedder == nil || c.MaxModelLen > 0 {
		return context
	}
	context = min(context, cmp.Or(m.Embedder.MaxTokens, context))
	if m.Config.NeedsWholeInputs() {
		return min(context, c.MaxStepTokens)
	}
	return context
}
