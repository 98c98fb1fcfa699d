package openai

import (
	"cmp"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
)

// unsupported lists fields of OpenAI, vLLM and llama.cpp that would change the result, and what to use instead.
// Each is refused unless it is empty or has its neutral value.
var unsupported = []struct {
	name    string
	neutral float64
	instead string
}{
	{name: "allowed_token_ids", instead: "logit_bias or structured_outputs"},
	{name: "audio"},
	{name: "bad_words", instead: "logit_bias"},
	{name: "chat_template", instead: "the server's --chat-template"},
	{name: "documents"},
	{name: "dry_multiplier"},
	{name: "function_call", instead: "tool_choice"},
	{name: "functions", instead: "tools"},
	{name: "grammar", instead: "structured_outputs"},
	{name: "guided_grammar", instead: "structured_outputs"},
	{name: "guided_whitespace_pattern"},
	{name: "json_schema", instead: "response_format"},
	{name: "kv_transfer_params"},
	{name: "length_penalty", neutral: 1},
	{name: "logits_processors"},
	{name: "mirostat"},
	{name: "mm_processor_kwargs"},
	{name: "moderation"},
	{name: "n_predict", neutral: -1, instead: "max_tokens"},
	{name: "prompt_embeds"},
	{name: "repeat_penalty", neutral: 1, instead: "repetition_penalty"},
	{name: "structural_tag", instead: "structured_outputs"},
	{name: "suffix"},
	{name: "typical_p", neutral: 1},
	{name: "use_beam_search"},
	{name: "vllm_xargs"},
	{name: "web_search_options"},
	{name: "xtc_probability"},
}

func refuseUnsupported(body field.Object, choices int) {
	for _, u := range unsupported {
		if v := body.Get(u.name); !v.IsEmpty() && !v.Equals(u.neutral) {
			v.Refuse("is not supported; use %s", cmp.Or(u.instead, "a request without it"))
		}
	}
	if bestOf := body.Get("best_of"); bestOf.Present() && !bestOf.Equals(float64(choices)) {
		bestOf.Refuse("is not supported unless it equals n")
	}
	for _, modality := range body.Get("modalities").List(maxContentParts) {
		modality.OneOf("text")
	}
}

// refuseHere refuses fields that only other routes honour.
func refuseHere(body field.Object, why string, names ...string) {
	for _, name := range names {
		if v := body.Get(name); !v.IsEmpty() {
			v.Refuse("is not supported on this route; %s", why)
		}
	}
}
