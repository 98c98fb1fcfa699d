package served

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// Task is what the operator says a model is for. Where a field is empty or auto, the model's files decide.
type Task struct {
	Runner       string // generate or pooling
	Convert      string // none, embed or classify
	PoolerConfig string // A JSON object with vLLM's keys.
}

// poolerConfig is --pooler-config. A field that is nil or zero was not given.
type poolerConfig struct {
	pooling               arch.Pooling
	normalize, activation *bool
	dimensions            int
}

// Check needs no model, so a mistyped flag is refused before anything is downloaded.
func (t Task) Check() error {
	_, err := t.parse()
	return err
}

func (t Task) parse() (p poolerConfig, err error) {
	switch {
	case !slices.Contains([]string{"", "auto", "generate", "pooling"}, t.Runner):
		return p, fmt.Errorf("--runner %.40q: use auto, generate or pooling", t.Runner)
	case !slices.Contains([]string{"", "auto", "none", "embed", "classify"}, t.Convert):
		return p, fmt.Errorf("--convert %.40q: use auto, none, embed or classify", t.Convert)
	case t.Runner == "generate" && (t.Convert == "embed" || t.Convert == "classify" || t.PoolerConfig != ""):
		return p, errors.New("--runner generate pools nothing: leave it out, or leave out --convert and --pooler-config")
	}
	if p, err = parsePoolerConfig(cmp.Or(t.PoolerConfig, "{}")); err != nil {
		return p, fmt.Errorf("--pooler-config: %w", err)
	}
	return p, nil
}

func parsePoolerConfig(text string) (p poolerConfig, _ error) {
	var k keys
	if err := json.Unmarshal([]byte(text), &k.unread); err != nil || k.unread == nil {
		return p, errors.New(`write it as a JSON object, such as '{"pooling_type":"MEAN"}'`)
	}
	k.read(&p.pooling, "CLS, MEAN or LAST", func() bool {
		p.pooling = arch.Pooling(strings.ToLower(string(p.pooling)))
		return p.pooling == arch.PoolFirst || p.pooling == arch.PoolMean || p.pooling == arch.PoolLast
	}, "pooling_type", "seq_pooling_type")
	k.read(&p.normalize, "true or false", nil, "normalize")
	k.read(&p.activation, "true or false", nil, "use_activation", "activation", "softmax")
	number(&k, &p.dimensions, 1, 1<<18, "dimensions")
	if len(k.unread) > 0 {
		return p, fmt.Errorf("unknown key %q; the keys are %s", slices.Min(slices.Collect(maps.Keys(k.unread))), strings.Join(k.known, ", "))
	}
	return p, k.err
}

// chooseTask decides whether the model generates or pools, and how. It completes the Config and sets the Embedder.
func (m *Model) chooseTask(t Task) error {
	given, err := t.parse()
	if err != nil {
		return err
	}
	c := &m.Config
	if t.Runner == "generate" {
		if c.Pools() {
			return fmt.Errorf("--runner generate: this %s has no head that generates: leave the flag out, to serve its vectors or scores", c.Architecture)
		}
		return nil
	}
	e, err := checkpoint.ReadEmbedder(m.Path)
	if err != nil {
		return err
	}
	isConverted := t.Convert == "embed" || t.Runner == "pooling" && t.Convert != "none"
	if t.Convert == "embed" {
		c.Labels = 0
	}
	switch generates := !c.Pools() && e.Pooling == "" && !isConverted; {
	case t.Convert == "classify" && c.Labels == 0:
		return errors.New("the model has no classifier to rerank with: use one that was saved for sequence classification, " +
			"or leave out --convert classify and --rerank, to rank by the cosine of an embedding model's vectors")
	case generates && (t.Runner == "pooling" || t.PoolerConfig != ""):
		return errors.New("the model generates text: add --convert embed to pool its states instead, or leave out --runner and --pooler-config")
	case generates:
		return nil
	case c.Labels > 1:
		return fmt.Errorf("the model classifies into %d labels, and only a reranker's one score can be served: use a cross-encoder", c.Labels)
	case c.Labels == 1:
		e.Pooling = c.Pooling
	}
	e.Pooling = cmp.Or(given.pooling, e.Pooling)
	c.Pooling = cmp.Or(e.Pooling, c.Pooling, arch.PoolLast)
	m.Embedder = &e
	return given.apply(m.Embedder, c)
}

func (p poolerConfig) apply(e *checkpoint.Embedder, c *arch.Config) error {
	if c.Labels > 0 {
		e.Sigmoid = *cmp.Or(p.activation, &e.Sigmoid)
		if p.dimensions != 0 || p.normalize != nil && *p.normalize {
			return errors.New("--pooler-config: a reranker gives one score, which has no dimensions and is not normalized: leave those out")
		}
		return nil
	}
	// vLLM calls normalizing an embedding model's activation.
	e.Normalize = *cmp.Or(p.normalize, p.activation, &e.Normalize)
	e.Dimensions = cmp.Or(p.dimensions, e.Dimensions)
	switch {
	case e.Dimensions > c.Hidden:
		return fmt.Errorf("the model's vectors have %d dimensions, so %d cannot be kept: lower dimensions in --pooler-config", c.Hidden, e.Dimensions)
	case c.Pooling == arch.PoolFirst && !c.Encoder:
		return errors.New("a decoder's first token sees no other, so every input would have the same vector: " +
			"set pooling_type in --pooler-config to LAST or MEAN")
	}
	return nil
}

// dropSpeculation turns off what a model that pools has no use for, and refuses it if the operator asked for it.
func (m *Model) dropSpeculation(s *Settings) error {
	if m.Embedder == nil {
		return nil
	}
	if s.Speculation != "" && m.Speculation.Method != NoSpeculation {
		return errors.New("--speculative-config: this model gives vectors or scores, so there are no tokens to guess: leave it out")
	}
	m.Speculation = Speculation{Method: NoSpeculation}
	return nil
}
