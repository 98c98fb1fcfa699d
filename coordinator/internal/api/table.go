package api

import (
	"net/http"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/anthropic"
	"github.com/lockstep/lockstep/coordinator/internal/api/llama"
	"github.com/lockstep/lockstep/coordinator/internal/api/openai"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses"
)

var (
	get  = []string{http.MethodGet, http.MethodHead}
	post = []string{http.MethodPost}
)

// addOpenAIRoutes has several of them without /v1 too, as llama-server does.
func addOpenAIRoutes(r *router, p *openai.Protocol, stateful *responses.Protocol) {
	r.add(p, []route{
		{"/v1/completions", post, withKey, p.Completions},
		{"/v1/chat/completions", post, withKey, p.Chat},
		{"/chat/completions", post, withKey, p.Chat},
		{"/v1/chat/completions/input_tokens", post, withKey, p.CountChat},
		{"/chat/completions/input_tokens", post, withKey, p.CountChat},
		{"/v1/responses", post, withKey, stateful.Create},
		{"/responses", post, withKey, stateful.Create},
		{"/v1/responses/input_tokens", post, withKey, stateful.CountTokens},
		{"/responses/input_tokens", post, withKey, stateful.CountTokens},
		{"/v1/responses/{id}", slices.Concat(get, []string{http.MethodDelete}), withKey, stateful.Stored},
		{"/v1/responses/{id}/input_items", get, withKey, stateful.InputItems},
		{"/models", get, withKey, p.Models},
		{"/tokenize", post, withKey, p.Tokenize},
		{"/detokenize", post, withKey, p.Detokenize},
	})
}

// addAnthropicRoutes also adds the routes that both protocols have.
func addAnthropicRoutes(r *router, p *anthropic.Protocol, openAI *openai.Protocol) {
	r.add(p, []route{
		{"/v1/messages", post, withKey, p.Messages},
		{"/v1/messages/count_tokens", post, withKey, p.CountTokens},
		{"/v1/messages/", nil, open, unknownRoute},
	})
	for _, shared := range [][2]route{
		{{"/v1/models", get, withKey, p.Models}, {"/v1/models", get, withKey, openAI.Models}},
		{{"/v1/models/{name...}", get, withKey, p.Model}, {"/v1/models/{name...}", get, withKey, openAI.Model}},
	} {
		r.mux.HandleFunc(shared[0].pattern, func(w http.ResponseWriter, req *http.Request) {
			if anthropic.IsSpokenIn(req.Header) {
				r.serve(p, shared[0], w, req)
			} else {
				r.serve(openAI, shared[1], w, req)
			}
		})
	}
}

func addLlamaRoutes(r *router, openAI *openai.Protocol, p *llama.Protocol) {
	r.add(openAI, []route{
		{"/completion", post, withKey, p.Completion},
		{"/completions", post, withKey, p.Completion},
		{"/infill", post, withKey, p.Infill},
		{"/apply-template", post, withKey, p.ApplyTemplate},
		{"/props", get, withKey, p.Props},
		{"/slots", get, withKey, p.Slots},
		{"/slots/{id}", post, withKey, p.SlotAction},
		{"/lora-adapters", get, withKey, p.Adapters},
	})
}
