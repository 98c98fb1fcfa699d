package relay

import (
	"errors"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// submission is a request.Request. What its sequences share is sent once, and they refer to it by its index.
type submission struct {
	ID        string `json:"id"`
	Priority  int    `json:"priority,omitempty"`
	CacheSalt string `json:"cache_salt,omitempty"`
	IsResumed bool   `json:"resumed,omitempty"`
	// Trace has the headers of the client's trace.
	Trace map[string]string `json:"trace,omitempty"`

	Prompts   []prompt   `json:"prompts"`
	Rules     []rules    `json:"rules"`
	Sequences []sequence `json:"sequences"`
}

type prompt struct {
	Tokens wire.Int32s `json:"tokens"`
	Forks  wire.Int32s `json:"forks,omitempty"`
}

// rules has the parts of a sequence that can be large.
type rules struct {
	Bias       []wire.Bias `json:"bias,omitempty"`
	StopTokens wire.Int32s `json:"stop_tokens,omitempty"`
	Grammar    []byte      `json:"grammar,omitempty"`
}

type sequence struct {
	Prompt int `json:"prompt"`
	Rules  int `json:"rules"`
	// Params lacks its Bias.
	Params         wire.Params `json:"params"`
	Generated      wire.Int32s `json:"generated,omitempty"`
	MaxTokens      int         `json:"max_tokens"`
	MinTokens      int         `json:"min_tokens,omitempty"`
	Logprobs       int         `json:"logprobs"`
	PromptLogprobs int         `json:"prompt_logprobs"`

	Pool      *wire.Pool `json:"pool,omitempty"`
	PairStart int        `json:"pair_start,omitempty"`
	IsWhole   bool       `json:"whole,omitempty"`
}

func isSame[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

func convert[To, From int | int32](list []From) (converted []To) {
	for _, n := range list {
		converted = append(converted, To(n))
	}
	return converted
}

func pack(r *request.Request) *submission {
	s := &submission{ID: r.ID, Priority: r.Priority, CacheSalt: r.CacheSalt, IsResumed: r.IsResumed}
	for i, q := range r.Sequences {
		last := &r.Sequences[max(0, i-1)]
		if i == 0 || !isSame(q.Prompt, last.Prompt) {
			s.Prompts = append(s.Prompts, prompt{q.Prompt, convert[int32](q.Forks)})
		}
		if i == 0 || !isSame(q.Params.Bias, last.Params.Bias) || !isSame(q.StopTokens, last.StopTokens) || q.Grammar != last.Grammar {
			s.Rules = append(s.Rules, packRules(&q))
		}
		own := sequence{
			Prompt: len(s.Prompts) - 1, Rules: len(s.Rules) - 1, Params: q.Params, Generated: q.Generated,
			MaxTokens: q.MaxTokens, MinTokens: q.MinTokens, Logprobs: q.Logprobs, PromptLogprobs: q.PromptLogprobs,
		}
		own.Params.Bias = nil
		if q.Pooled != nil {
			own.Pool, own.PairStart, own.IsWhole = &q.Pooled.Pool, q.Pooled.PairStart, q.Pooled.IsWhole
		}
		s.Sequences = append(s.Sequences, own)
	}
	return s
}

func packRules(q *request.Sequence) rules {
	packed := rules{Bias: q.Params.Bias, StopTokens: q.StopTokens}
	if q.Grammar != nil {
		packed.Grammar = q.Grammar.Recipe()
	}
	return packed
}

var errDamaged = errors.New("a standby has sent a damaged request")

// unpack takes the state of the grammar of each of the Rules, or nil.
func (s *submission) unpack(grammars []*grammar.State) (*request.Request, error) {
	r := &request.Request{ID: s.ID, Priority: s.Priority, CacheSalt: s.CacheSalt, IsResumed: s.IsResumed}
	isEmpty := func(p prompt) bool { return len(p.Tokens) == 0 }
	if len(s.Sequences) == 0 || slices.ContainsFunc(s.Prompts, isEmpty) {
		return nil, errDamaged
	}
	for _, q := range s.Sequences {
		if q.Prompt < 0 || q.Prompt >= len(s.Prompts) || q.Rules < 0 || q.Rules >= len(s.Rules) || len(q.Generated) >= max(1, q.MaxTokens) {
			return nil, errDamaged
		}
		own := request.Sequence{
			Prompt: s.Prompts[q.Prompt].Tokens, Forks: convert[int](s.Prompts[q.Prompt].Forks), Params: q.Params, Generated: q.Generated,
			MaxTokens: q.MaxTokens, MinTokens: q.MinTokens, StopTokens: s.Rules[q.Rules].StopTokens, Grammar: grammars[q.Rules],
			Logprobs: q.Logprobs, PromptLogprobs: q.PromptLogprobs,
		}
		own.Params.Bias = s.Rules[q.Rules].Bias
		if q.Pool != nil {
			own.Pooled = &request.Pooled{Pool: *q.Pool, PairStart: q.PairStart, IsWhole: q.IsWhole}
		}
		r.Sequences = append(r.Sequences, own)
	}
	return r, nil
}

// bytes is about the memory that the leader needs for the request, apart from its grammars.
func (s *submission) bytes() (total int64) {
	// A token is kept, and has its share of a page's key and of the drafter's index.
	const tokenBytes, sequenceBytes = 16, 2 << 10
	for _, p := range s.Prompts {
		total += tokenBytes * int64(len(p.Tokens))
	}
	for _, r := range s.Rules {
		total += tokenBytes * int64(len(r.Bias)+len(r.StopTokens))
	}
	for _, q := range s.Sequences {
		total += sequenceBytes + tokenBytes*int64(len(q.Generated))
	}
	return total
}
