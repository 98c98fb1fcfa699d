package wire

// Params are a sequence's sampling fields, already validated and with defaults filled in.
type Params struct {
	Temperature float32 `json:"temperature,omitempty"` // zero is greedy
	TopK        int     `json:"top_k,omitempty"`       // zero is off
	TopP        float32 `json:"top_p,omitempty"`       // zero and one are off
	MinP        float32 `json:"min_p,omitempty"`
	Seed        uint64  `json:"seed,omitempty"`
	Choice      int     `json:"choice,omitempty"`

	RepetitionPenalty float32 `json:"repetition_penalty,omitempty"` // zero and one are off
	FrequencyPenalty  float32 `json:"frequency_penalty,omitempty"`
	PresencePenalty   float32 `json:"presence_penalty,omitempty"`
	Bias              []Bias  `json:"bias,omitempty"`
}

// NeedsHistory reports whether a draw depends on the sequence's earlier tokens.
func (p *Params) NeedsHistory() bool {
	return p.RepetitionPenalty != 0 && p.RepetitionPenalty != 1 || p.FrequencyPenalty != 0 || p.PresencePenalty != 0
}

// Bias is added to one token's logit.
type Bias struct {
	Token int32   `json:"token"`
	Value float32 `json:"value"`
}

// NoLogprobs asks for a token without any logprobs.
const NoLogprobs = -1

// Token is a token that was drawn or scored.
// Logprobs are the log-softmax of the raw logits, before penalties, masks and temperature.
type Token struct {
	ID      int32       `json:"id"`
	Logprob float32     `json:"logprob,omitempty"`
	Rank    int32       `json:"rank,omitempty"` // 1 for the likeliest; given tokens only
	Top     []Candidate `json:"top,omitempty"`  // likeliest first, ties to the lower id
}

// Candidate is one of the likeliest tokens at a position.
type Candidate struct {
	ID      int32   `json:"id"`
	Logprob float32 `json:"logprob"`
}
