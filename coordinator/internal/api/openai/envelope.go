package openai

import (
	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

const endOfEvents httpx.Verbatim = "[DONE]"

// reporting is what a request to one of the two completion routes wants to be told.
type reporting struct {
	usageAtEnd, usageInChunks bool
	tokenIDs, timings         bool
	scorer
}

// envelope writes what the answers and chunks of the two completion routes have in common.
type envelope struct {
	reporting
	id, chunkType, model string
	identity             httpx.Identity
}

// newEnvelope is called once the request's logprobs have been read.
func newEnvelope(d *decode.Decoder, idPrefix, chunkType string) envelope {
	output, options := &d.Request.Output, d.Body.Get("stream_options").Object()
	return envelope{
		reporting: reporting{
			usageAtEnd: options.Get("include_usage").Bool(false), usageInChunks: options.Get("continuous_usage_stats").Bool(false),
			tokenIDs: output.HasTokenIDs, timings: d.Body.Get("timings_per_token").Bool(false),
			scorer: scorer{
				bytesOf: d.Model.Generator.Bytes, tokensAsIDs: d.TokensAsIDs, logprobs: output.Logprobs, promptLogprobs: output.PromptLogprobs,
			},
		},
		id: idPrefix + d.Exchange.ID(), chunkType: chunkType, model: d.Model.Names[0], identity: d.Exchange.Identity(),
	}
}

func (e *envelope) wrap(objectType string, choices httpx.List) httpx.Object {
	return httpx.NewObject().With("id", e.id).With("object", objectType).With("created", e.identity.Created).With("model", e.model).With("choices", choices)
}

// chunk wraps what is new of one choice.
func (e *envelope) chunk(c *generate.Choice, body httpx.Object) httpx.Object {
	chunk := e.wrap(e.chunkType, httpx.List{Len: 1, Item: func(int) any { return body }})
	if e.usageInChunks {
		chunk = chunk.With("usage", usageOf(c.Usage()))
	}
	return e.withTimings(chunk, c)
}

func (e *envelope) withTimings(answer httpx.Object, c *generate.Choice) httpx.Object {
	if e.timings {
		return answer.With("timings", respond.Timings(c))
	}
	return answer
}

// wrapWhole renders each choice only when its turn to be written has come.
func (e *envelope) wrapWhole(objectType string, choices []generate.Choice, render func(*generate.Choice) httpx.Object) httpx.Object {
	list := httpx.List{Len: len(choices), Item: func(i int) any { return render(&choices[i]) }}
	return e.withTimings(e.wrap(objectType, list).With("usage", usageOf(generate.TotalUsage(choices))), &choices[0])
}

func (e *envelope) SendEnd(x *httpx.Exchange, choices []generate.Choice) {
	if e.usageAtEnd {
		x.Event("", e.wrap(e.chunkType, httpx.List{}).With("usage", usageOf(generate.TotalUsage(choices))))
	}
	x.Event("", endOfEvents)
}

func (e *envelope) SendFailure(x *httpx.Exchange, cause *httpx.Error) {
	x.Event("", ErrorBody(cause))
	x.Event("", endOfEvents)
}

// withOutcome adds the members with which the choices of both routes end.
func (e *envelope) withOutcome(body httpx.Object, c *generate.Choice) httpx.Object {
	var finish any
	switch {
	case c.Finish == request.Stopped && c.Calls() > 0:
		finish = "tool_calls"
	case c.Finish != "":
		finish = string(c.Finish)
	}
	body = body.With("finish_reason", finish).With("stop_reason", c.StopReason)
	if e.tokenIDs {
		return body.With("token_ids", httpx.List{Len: len(c.Tokens), Item: func(i int) any { return c.Tokens[i].ID }})
	}
	return body
}

// withPrompt adds what vLLM tells of the prompt: within each choice of a completion, and once for a chat.
func (e *envelope) withPrompt(body httpx.Object, p *generate.Prompt) httpx.Object {
	if e.tokenIDs {
		body = body.With("prompt_token_ids", listOfIDs(p.Tokens))
	}
	if e.promptLogprobs != wire.NoLogprobs {
		body = body.With("prompt_logprobs", e.promptScores(p))
	}
	return body
}

func listOfIDs(ids []int32) httpx.List {
	return httpx.List{Len: len(ids), Item: func(i int) any { return ids[i] }}
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Prompt           struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	Completion struct {
		Reasoning int `json:"reasoning_tokens"`
		Accepted  int `json:"accepted_prediction_tokens"`
		Rejected  int `json:"rejected_prediction_tokens"`
	} `json:"completion_tokens_details"`
}

func usageOf(counts generate.Usage) *usage {
	u := &usage{PromptTokens: counts.Prompt, CompletionTokens: counts.Generated, TotalTokens: counts.Prompt + counts.Generated}
	u.Prompt.Cached = counts.Cached
	u.Completion.Reasoning = counts.Reasoned
	u.Completion.Accepted = counts.AcceptedDrafts
	u.Completion.Rejected = counts.RejectedDrafts
	return u
}
