package served

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/spec"
)

// Method is what --speculative-config asks for.
type Method string

// The methods. Speculator is an LSTM or MLP that reads the model's hidden state, and MTP is the model's own head for that.
const (
	NoSpeculation  Method = "none"
	SuffixDecoding Method = "suffix"
	DraftModel     Method = "draft_model"
	Speculator     Method = "arctic"
	MTP            Method = "mtp"
	fromModel      Method = "" // DraftModel, Speculator or MTP, as the model's files say
)

var methods = map[string]Method{
	"none": NoSpeculation, "suffix": SuffixDecoding, "ngram": SuffixDecoding, "draft_model": DraftModel, "arctic": Speculator, "mlp_speculator": Speculator,
	"mtp": MTP, "qwen3_next_mtp": MTP, "qwen3_5_mtp": MTP,
}

const (
	maxDraft              = 256
	defaultSuffixTokens   = 48
	maxDefaultCorpusBytes = 128 << 20
	defaultNeuralTokens   = 5
)

// Speculation holds the upper bounds within which a Policy chooses.
type Speculation struct {
	Method                        Method
	Model, Revision, Quantization string

	// The longest drafts. Zero means that there is no such drafter.
	SuffixTokens, NeuralTokens int
	// NeuralTokensGiven is set if NeuralTokens is the user's own, which a speculator must be able to meet.
	NeuralTokensGiven bool
	NeuralContext     int
	NeuralDigest      string // of its weights
	MaxStreams        int    // with more, nothing is drafted
	IgnoresCost       bool
	Suffix            spec.Config

	Ignored []string // keys that have nothing to act on here
	// UnusableMTP says why the model's MTP head is not among the default drafters, if it has one that is not.
	UnusableMTP error
	// isDefault is set if the user has named neither a method nor a model.
	isDefault bool
}

// keys reads a JSON object key by key, and keeps the first error.
type keys struct {
	unread map[string]json.RawMessage
	known  []string
	err    error
}

// read fills value from whichever of its spellings is there.
func (k *keys) read(value any, want string, valid func() bool, spellings ...string) (given bool) {
	k.known = append(k.known, spellings...)
	for _, name := range spellings {
		raw, found := k.unread[name]
		if delete(k.unread, name); !found || string(raw) == "null" {
			continue
		}
		if given {
			k.err = cmp.Or(k.err, fmt.Errorf("%s are one setting: give only one", strings.Join(spellings, " and ")))
		} else if json.Unmarshal(raw, value) != nil || valid != nil && !valid() {
			k.err = cmp.Or(k.err, fmt.Errorf("%s is %.40s: use %s", name, raw, want))
		}
		given = true
	}
	return given
}

func number[N int | int64 | float64](k *keys, value *N, least, most N, spellings ...string) (given bool) {
	want := fmt.Sprintf("a number from %v to %v", least, most)
	return k.read(value, want, func() bool { return *value >= least && *value <= most }, spellings...)
}

// parseSpeculation reads --speculative-config, with vLLM's and Arctic's keys. Without one, suffix decoding is on.
func parseSpeculation(text string) (Speculation, error) {
	c, err := readSpeculation(cmp.Or(text, "{}"))
	if err != nil {
		return c, fmt.Errorf("--speculative-config: %w", err)
	}
	return c, nil
}

func readSpeculation(text string) (Speculation, error) {
	c := Speculation{MaxStreams: math.MaxInt, NeuralContext: math.MaxInt}
	var k keys
	if err := json.Unmarshal([]byte(text), &k.unread); err != nil || k.unread == nil {
		return c, errors.New(`write it as a JSON object, such as '{"method":"suffix"}'`)
	}
	var method string
	var withSuffix bool
	var tokens int
	hardLimit := math.MaxInt
	k.read(&method, "one of "+strings.Join(slices.Sorted(maps.Keys(methods)), ", "), func() bool { return methods[method] != "" }, "method")
	k.read(&c.Model, "a hub name or a folder", nil, "model")
	neuralKeys := slices.Contains([]bool{
		k.read(&c.Revision, "a string", nil, "revision"),
		k.read(&c.Quantization, "a string", nil, "quantization"),
		number(&k, &c.NeuralContext, 1, 1<<30, "max_model_len"),
	}, true)
	tokensGiven := number(&k, &tokens, 1, maxDraft, "num_speculative_tokens")
	suffixSaid := k.read(&withSuffix, "true or false", nil, "enable_suffix_decoding")
	number(&k, &c.MaxStreams, 1, 1<<30, "disable_by_batch_size")
	number(&k, &hardLimit, 1, 1<<30, "hard_disable_by_batch_size")
	k.read(&c.IgnoresCost, "true or false", nil, "ignore_cost")
	suffixKeys := c.readSuffix(&k)
	for _, name := range []string{"draft_tensor_parallel_size", "enforce_eager", "prompt_lookup_min", "prompt_lookup_max"} {
		if k.read(new(any), "", nil, name) {
			c.Ignored = append(c.Ignored, name)
		}
	}
	if len(k.unread) > 0 {
		return c, fmt.Errorf("unknown key %q; the keys are %s", slices.Min(slices.Collect(maps.Keys(k.unread))), strings.Join(k.known, ", "))
	}
	c.isDefault = method == "" && c.Model == ""
	if c.Method = methods[method]; method == "" && (c.Model == "" || c.Model == "ngram") {
		c.Method, c.Model = SuffixDecoding, ""
	}
	c.MaxStreams = min(c.MaxStreams, hardLimit-1)
	withSuffix = withSuffix || c.Method == MTP && !suffixSaid
	neural := c.Method != NoSpeculation && c.Method != SuffixDecoding
	switch {
	case k.err != nil:
		return c, k.err
	case neural && c.Model == "" && c.Method != MTP:
		return c, fmt.Errorf(`the method %s needs a "model": a hub name or a folder`, method)
	case c.Model == "" && c.Revision != "" && c.Method == MTP:
		return c, errors.New(`"revision" needs a "model": leave it out to use the head in the served model's files`)
	case !neural && (c.Model != "" || neuralKeys):
		return c, fmt.Errorf("the method %s has no model: leave out model, revision, quantization and max_model_len", c.Method)
	case c.Method == NoSpeculation && (withSuffix || suffixKeys || tokensGiven || c.IgnoresCost):
		return c, errors.New("the method none drafts nothing: leave out the other keys")
	case c.Method == SuffixDecoding && suffixSaid && !withSuffix:
		return c, errors.New(`"enable_suffix_decoding":false leaves no drafter: use {"method":"none"}`)
	case neural && suffixKeys && !withSuffix:
		return c, errors.New(`the suffix keys need "enable_suffix_decoding":true`)
	case neural:
		c.NeuralTokens, c.NeuralTokensGiven, tokens = cmp.Or(tokens, defaultNeuralTokens), tokensGiven, 0
	}
	if c.Method == SuffixDecoding || withSuffix {
		c.SuffixTokens = cmp.Or(c.SuffixTokens, tokens, defaultSuffixTokens)
	}
	return c, nil
}

// readSuffix translates the suffix keys, whose zeros mean themselves, to spec's, whose zeros mean the default.
func (c *Speculation) readSuffix(k *keys) (given bool) {
	s := &c.Suffix
	requestsGiven := number(k, &s.MaxCachedRequests, -1, 1<<30, "suffix_decoding_max_cached_requests", "suffix_cache_max_requests")
	if requestsGiven && s.MaxCachedRequests <= 0 {
		s.MaxCachedRequests = -1 - s.MaxCachedRequests
	}
	probabilityGiven := number(k, &s.MinTokenProb, 0, 1, "suffix_decoding_min_token_prob", "suffix_min_token_prob")
	if probabilityGiven && s.MinTokenProb == 0 {
		s.MinTokenProb = -1
	}
	return slices.Contains([]bool{
		requestsGiven, probabilityGiven,
		number(k, &s.MaxDepth, 2, 4096, "suffix_decoding_max_tree_depth", "suffix_cache_max_depth"),
		number(k, &s.MaxSpecFactor, 0.001, 4096, "suffix_decoding_max_spec_factor", "suffix_max_spec_factor"),
		number(k, &s.MaxSpecOffset, -4096, 4096, "suffix_max_spec_offset"),
		number(k, &s.MaxBytes, 1<<20, 1<<40, "suffix_cache_max_bytes"),
		number(k, &c.SuffixTokens, 1, maxDraft, "suffix_speculative_tokens"),
	}, true)
}

// NewPolicy returns the drafting policy for the model, or nil if speculation is off. By default its corpus may take
// an eighth as much of the process's memory as requests may, which with the collector's slack is a sixteenth in live bytes.
func (m *Model) NewPolicy(requestBytes int64) (*spec.Policy, error) {
	s := m.Speculation
	s.Suffix.MaxBytes = cmp.Or(s.Suffix.MaxBytes, min(requestBytes/16, maxDefaultCorpusBytes))
	if s.Method == NoSpeculation {
		return nil, nil
	}
	policy, err := spec.NewPolicy(spec.PolicyConfig{
		SuffixTokens: s.SuffixTokens, Suffix: s.Suffix,
		NeuralTokens: s.NeuralTokens, NeuralContext: s.NeuralContext, NeuralName: string(s.Method), NeuralDigest: s.NeuralDigest,
		// A limit of zero streams means none here, and the default there.
		MaxStreams: cmp.Or(s.MaxStreams, -1), PerPosition: m.AttentionCost(), Vocabulary: m.Config.Vocab,
		IgnoresCost: s.IgnoresCost,
	})
	if err != nil {
		return nil, fmt.Errorf("--speculative-config: %w", err)
	}
	return policy, nil
}
