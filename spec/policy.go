package spec

import (
	"cmp"
	"crypto/sha256"
	"math"
	"slices"
)

// PolicyConfig holds the upper bounds within which a Policy chooses. Fields may be added; zero always means the default.
type PolicyConfig struct {
	// SuffixTokens is the longest draft of suffix decoding. Default: there is no suffix decoding.
	SuffixTokens int
	// Suffix limits the suffix speculator.
	Suffix Config

	// NeuralTokens is the longest draft of a drafter that runs beside the model. Default: there is none.
	NeuralTokens int
	// NeuralContext is the longest sequence that this drafter can take. Default: any.
	NeuralContext int
	// NeuralName names it in Totals.
	NeuralName string
	// NeuralDigest identifies its weights, so that stored acceptance is used only for the same drafter.
	NeuralDigest string

	// MaxStreams is the most streams in a step for which anything is drafted. Default: any number. Negative: none.
	MaxStreams int
	// IgnoresCost has Choose take every step to last equally long, whatever was measured, so that its choices can be repeated.
	IgnoresCost bool
	// PerPosition is what attending to one earlier position adds to the cost of a token, which is otherwise 1.
	PerPosition float64
	// Vocabulary is the number of the model's tokens. Learn skips a record with any other. Default: no check.
	Vocabulary int
}

type drafter int

const (
	suffixDrafter drafter = iota
	grammarDrafter
	neuralDrafter
	drafters
)

// Policy decides which guesses a step checks. It has no clock, does no I/O, and is for one goroutine at a time.
//
// A draft cannot change an answer, so the only question is whether it pays. For each stream of a step, the policy picks
// the drafter and the length that give the most tokens a second, by measured acceptance and measured cost.
type Policy struct {
	cfg PolicyConfig
	// assumed takes the place of the measured costs, unless it is nil.
	assumed *Costs
	// lookups is nil without suffix decoding.
	lookups *lookups
	// Greedy and sampled requests are accepted at very different rates.
	greedy, sampled rates
	totals          [drafters]Total

	// These are reused by each Choose.
	offers  []offer
	streams []*Stream
}

// Total counts one drafter's tokens.
type Total struct {
	Name              string
	Drafted, Accepted int64
	// Off says why the drafter was switched off. It is empty while the drafter is in use.
	Off string
}

// NewPolicy returns a policy that has learned nothing yet.
func NewPolicy(cfg PolicyConfig) (*Policy, error) {
	cfg.NeuralContext = cmp.Or(cfg.NeuralContext, math.MaxInt)
	cfg.MaxStreams = cmp.Or(cfg.MaxStreams, math.MaxInt)
	cfg.Vocabulary = cmp.Or(cfg.Vocabulary, math.MaxInt)
	p := &Policy{cfg: cfg}
	if cfg.IgnoresCost {
		p.assumed = flatCosts()
	}
	p.totals[grammarDrafter].Name = "grammar"
	if cfg.NeuralTokens > 0 {
		p.totals[neuralDrafter].Name = cmp.Or(cfg.NeuralName, "neural")
	}
	if cfg.SuffixTokens > 0 {
		suffix, err := NewSuffix(cfg.Suffix)
		if err != nil {
			return nil, err
		}
		p.totals[suffixDrafter].Name = "suffix"
		p.lookups = &lookups{suffix: suffix}
	}
	return p, nil
}

// Totals lists the drafters.
func (p *Policy) Totals() (totals []Total) {
	for _, total := range p.totals {
		if total.Name != "" {
			totals = append(totals, total)
		}
	}
	return totals
}

// UsesNeural reports whether there is a neural drafter that has not been switched off.
func (p *Policy) UsesNeural() bool { return p.cfg.NeuralTokens > 0 }

// SwitchOffNeural stops using the neural drafter for good, and reports whether it was on.
func (p *Policy) SwitchOffNeural(reason string) (wasOn bool) {
	if p.cfg.NeuralTokens == 0 {
		return false
	}
	p.cfg.NeuralTokens = 0
	p.totals[neuralDrafter].Off = reason
	return true
}

// Tenant stands for a cache salt, which is a secret and so is never stored. Only streams of one tenant learn from
// each other's text.
type Tenant [sha256.Size]byte

// TenantOf returns the tenant of a salt.
func TenantOf(salt string) Tenant { return sha256.Sum256([]byte(salt)) }

// Stream is the drafting state of one response.
type Stream struct {
	tenant           Tenant
	prompt, response []int32
	length           int

	// These are the Turn of the current Choose.
	room, unseen, ahead int
	allow               func(guess []int32) int
	draft               []int32
	leastProb           float32

	acceptance *rates
	// suffix is nil until the first lookup.
	suffix   *Sequence
	lookedUp bool
	guesses  [drafters]guess
	chosen   drafter
	// expected is how many tokens of the chosen guess are likely to be accepted.
	expected float64
}

// Start opens a stream, which must be finished. It keeps the prompt without a copy, so the prompt must not change.
func (p *Policy) Start(tenant Tenant, prompt []int32, greedy bool) *Stream {
	q := &Stream{tenant: tenant, prompt: prompt, length: len(prompt), acceptance: &p.sampled}
	if greedy {
		q.acceptance = &p.greedy
	}
	return q
}

// Advance takes the tokens that a step gave a stream, for which the step checked so many guesses and accepted some.
// It returns the name of their drafter.
func (p *Policy) Advance(q *Stream, tokens []int32, drafted, accepted int) (drafterName string) {
	for d := range drafters {
		q.acceptance.learn(d, q.guesses[d], tokens)
	}
	q.guesses = [drafters]guess{}
	q.lookedUp = false
	q.length += len(tokens)
	if p.lookups != nil {
		p.lookups.extend(q, tokens)
	}
	total := &p.totals[q.chosen]
	total.Drafted += int64(drafted)
	total.Accepted += int64(accepted)
	return total.Name
}

// Guessed takes the neural drafter's guess of what follows the last Advance. If the drafter states probabilities, probs[i]
// is that of tokens[:i+1]. Otherwise probs is empty.
func (q *Stream) Guessed(tokens []int32, probs []float32) {
	isImpossible := func(prob float32) bool { return !(prob >= 0 && prob <= 1) }
	if len(probs) != len(tokens) || slices.ContainsFunc(probs, isImpossible) {
		probs = nil
	}
	q.guesses[neuralDrafter] = guess{tokens, probs}
}

// Forced takes the tokens of the text that a grammar demands after the last Advance.
func (q *Stream) Forced(tokens []int32) { q.guesses[grammarDrafter].tokens = tokens }

// Finish ends a stream, and adds its response to the corpus.
func (p *Policy) Finish(q *Stream) {
	if p.lookups != nil {
		p.lookups.finish(q)
	}
}
