package decode

import (
	"cmp"
	"math"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/internal/wire"
)

// unsupported lists fields of OpenAI, vLLM and llama-server that would change the result, and what to use instead.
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
	{name: "dynatemp_range"},
	{name: "ec_transfer_params"},
	{name: "extra_params", instead: "its members as fields of the request"},
	{name: "function_call", instead: "tool_choice"},
	{name: "functions", instead: "tools"},
	{name: "grammar", instead: "json_schema or structured_outputs"},
	{name: "guided_grammar", instead: "structured_outputs"},
	{name: "guided_whitespace_pattern"},
	{name: "image_data"},
	{name: "kv_transfer_params"},
	{name: "length_penalty", neutral: 1},
	{name: "logits_processors"},
	{name: "logprob_token_ids", instead: "logprobs"},
	{name: "lora"},
	{name: "min_keep", neutral: 1},
	{name: "mirostat"},
	{name: "mm_processor_kwargs"},
	{name: "moderation"},
	{name: "preserved_tokens", instead: "skip_special_tokens"},
	{name: "prompt_embeds"},
	{name: "reasoning_budget_end_tag"},
	{name: "reasoning_budget_end_tags"},
	{name: "reasoning_budget_message"},
	{name: "reasoning_budget_start_tag"},
	{name: "repetition_detection"},
	{name: "return_prompt_text", instead: "/apply-template"},
	{name: "structural_tag", instead: "structured_outputs"},
	{name: "tfs_z", neutral: 1},
	{name: "typical_p", neutral: 1},
	{name: "use_beam_search"},
	{name: "vllm_xargs"},
	{name: "watermarking"},
	{name: "web_search_options"},
	{name: "xtc_probability"},
}

func refuseUnsupported(body field.Object, choices int) {
	const without = "a request without it"
	for _, u := range unsupported {
		if v := body.Get(u.name); !v.IsEmpty() && !v.Equals(u.neutral) {
			v.Refuse("is not supported; use %s", cmp.Or(u.instead, without))
		}
	}
	// A negative value turns these samplers off.
	for _, name := range []string{"adaptive_target", "top_n_sigma"} {
		if v := body.Get(name); v.Float(0, -math.MaxFloat64, math.MaxFloat64) > 0 {
			v.Refuse("is not supported; use %s", without)
		}
	}
	hasProbs := !body.Get("n_probs").IsEmpty() || !body.Get("logprobs").IsEmpty()
	if v := body.Get("post_sampling_probs"); v.Bool(false) && hasProbs {
		v.Refuse("is not supported, since probabilities are always those before sampling; use %s", without)
	}
	if bestOf := body.Get("best_of"); bestOf.Present() && !bestOf.Equals(float64(choices)) {
		bestOf.Refuse("is not supported unless it equals n")
	}
	for _, modality := range body.Get("modalities").List(MaxContentParts) {
		modality.OneOf("text")
	}
}

// RefuseHere refuses fields that only other routes honour.
func RefuseHere(body field.Object, why string, names ...string) {
	for _, name := range names {
		if v := body.Get(name); !v.IsEmpty() {
			v.Refuse("is not supported on this route; %s", why)
		}
	}
}

// RefuseTokenReports is for a route whose answer has room for one choice, and for no scores or token ids.
func RefuseTokenReports(d *Decoder) {
	const useChat = "use /v1/chat/completions"
	RefuseHere(d.Body, useChat, "logprobs", "top_logprobs", "n_probs", "return_token_ids", "echo")
	if d.Request.Output.PromptLogprobs != wire.NoLogprobs {
		d.Body.Get("prompt_logprobs").Refuse("is not supported on this route; %s", useChat)
	}
	if d.Request.Choices > 1 {
		RefuseHere(d.Body, useChat, "n_cmpl", "n")
	}
}
