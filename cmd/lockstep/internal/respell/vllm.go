package respell

import (
	"fmt"
	"strconv"
	"strings"
)

// The flags whose dotted keys other flags stand for.
const (
	sampling    = "override-generation-config."
	speculation = "speculative-config."
	kwargs      = "default-chat-template-kwargs."
	overrides   = "hf-overrides."
)

const (
	oneKernel = "there is one set of kernels, which gives the same bits on every device"
	textOnly  = "only text is served"
	noLoRA    = "there are no adapters; merge one into the weights"
)

func vllmRules() [][]Rule {
	return [][]Rule{
		same("--spec-method NAME", speculation+"method"),
		same("--spec-tokens --num-speculative-tokens N", speculation+"num_speculative_tokens"),
		custom("--spec-model --speculative-model MODEL", "`--"+speculation+"model`", func(t *translation, model string) error {
			return t.setText(speculation+"model", strings.Replace(model, "[ngram]", "ngram", 1))
		}),
		same("--speculative-disable-by-batch-size N", speculation+"disable_by_batch_size"),
		same("--rope-theta N", overrides+"rope_theta"),
		fixed("--return-tokens-as-token-ids", sampling+"return_tokens_as_token_ids", "true"),
		same("--shutdown-timeout N", "drain-timeout", "0"),
		fixed("--enable-log-requests", "log-level", "debug"),

		moot("--enforce-eager, -cc --compilation-config JSON, -O --optimization-level N, -O0, -O1, -O2, -O3, --cudagraph-capture-sizes N..., "+
			"--max-cudagraph-capture-size N, --max-seq-len-to-capture N, --attention-backend NAME, -ac --attention-config JSON, "+
			"--disable-custom-all-reduce, --disable-cascade-attn, --cpu-offload-gb N, --calculate-kv-scales, --enable-sleep-mode, "+
			"--enable-flashinfer-autotune, --performance-mode NAME", oneKernel),
		moot("--swap-space N, --preemption-mode NAME", "a preempted sequence is computed again, or read from a --kv-store"),
		moot("--trust-remote-code, --code-revision NAME, --model-impl NAME", "a model's own code is never run"),
		moot("--enable-chunked-prefill, --async-scheduling, --num-scheduler-steps N, --use-v2-block-manager, --max-num-partial-prefills N, "+
			"--max-long-partial-prefills N, --long-prefill-token-threshold N", "prompts are always chunked, and steps are sized by their measured cost"),
		moot("--scheduling-policy NAME", "requests always start in order of priority and then of arrival"),
		moot("--block-size N", "a page always holds 16 tokens"),
		moot("--prefix-caching-hash-algo NAME", "pages are always keyed by SHA-256"),
		moot("--ngram-prompt-lookup-min N, --ngram-prompt-lookup-max N", "suffix decoding tries matches of every length"),
		moot("--enable-auto-tool-choice", "tool calls are always read"),
		moot("--exclude-tools-when-tool-choice-none", "that is always so"),
		moot("--enable-reasoning", "reasoning is read unless --reasoning-parser is none"),
		moot("--enable-prompt-tokens-details", "usage always counts cached tokens"),
		moot("--enable-request-id-headers", "X-Request-Id is always sent"),
		moot("--enable-server-load-tracking", "/metrics and /debug/status always give the load"),
		moot("--guided-decoding-backend NAME, --structured-outputs-config JSON", "structured output has one engine"),
		moot("--stream-interval N", "every step's tokens are sent at once"),
		moot("-ep --enable-expert-parallel", "experts are always split between a group's ranks"),
		moot("--distributed-executor-backend NAME, --worker-use-ray, --max-parallel-loading-workers N", "workers are child processes, or join with `lockstep worker`"),
		moot("-asc --api-server-count N, --disable-frontend-multiprocessing", "one process serves HTTP, on every core"),
		moot("--disable-log-requests, --disable-log-stats, --disable-uvicorn-access-log, --uvicorn-log-level NAME, --max-log-len N, --use-tqdm-on-load",
			"--log-level alone shapes the log, which holds no prompt"),
		moot("--collect-detailed-traces NAME...", "traces always have every step"),
		moot("--disable-fastapi-docs", "there is no /docs"),
		moot("--limit-mm-per-prompt JSON, --mm-processor-kwargs JSON, --mm-processor-cache-gb N, --disable-mm-preprocessor-cache, "+
			"--language-model-only, --allowed-local-media-path FOLDER", textOnly),
		moot("--max-loras N, --max-lora-rank N, --max-cpu-loras N", "there are no adapters"),

		only("--dtype TYPE", "weights keep their stored precision and activations are float32, which is at least as exact",
			"auto", "half", "float16", "bfloat16", "float", "float32"),
		only("--tokenizer-mode NAME", "the tokenizer is always the one that the model's files describe", "auto", "hf", "slow"),
		only("--config-format NAME", "the model's own config is read", "auto", "hf"),
		vllmPoolingRules(),
		only("--logprobs-mode NAME", "logprobs are always those of the raw logits", "raw_logprobs"),
		only("--chat-template-content-format NAME", "a template gets content as parts exactly if it would drop a string", "auto", "string", "openai"),
		only("--response-role NAME", "replies always come from the assistant", "assistant"),
		only("--nnodes N, --node-rank N", "other hosts join with `lockstep worker`; see --local-workers", "0", "1"),
		refused("--headless, --master-addr HOST, --data-parallel-address HOST, --data-parallel-size-local N", "other hosts join with `lockstep worker`; see --local-workers"),
		refused("--kv-transfer-config JSON, --kv-offloading-size N, --kv-offloading-backend NAME", "use --kv-store and --prefill-replicas"),
		refused("--enable-lora, --lora-modules NAME...", noLoRA),
		refused("--disable-sliding-window", "a model's window always applies"),
		refused("--tokenizer-revision NAME, --hf-config-path FOLDER", "download those files, and give their folder as MODEL or --tokenizer"),
		refused("--skip-tokenizer-init", "leave it out; prompts can be token ids all the same"),
		refused("--enable-force-include-usage", "a request asks for usage with stream_options.include_usage"),
		refused("--logits-processors NAME..., --tool-parser-plugin FILE, --reasoning-parser-plugin FILE, --middleware NAME, --enable-prompt-embeds", "there are no plug-ins or embedding inputs"),
		refused("--ssl-ca-certs FILE, --ssl-cert-reqs N, --root-path PATH, --uds FILE", "put a reverse proxy in front"),
	}
}

// sharedRules are for flags that both programs have, and that need more than serve's own.
func sharedRules() [][]Rule {
	return [][]Rule{
		custom("--seed N", "as in vLLM, requests without a seed get theirs from it in order of arrival; "+
			"beside any flag that only llama-server has, it is the seed of each such request, and -1 is none", seed),
		custom("--api-key KEY...", "several keys are separated by spaces; beside any flag that only llama-server has, also by commas", apiKeys),
		custom("--rope-scaling KIND", "vLLM's JSON, or llama-server's none, linear or yarn: `--"+overrides+"rope_scaling`", ropeScaling),
		moot("--allowed-methods JSON, --allowed-headers JSON, --allow-credentials, --cors-methods LIST, --cors-headers LIST, --cors-credentials",
			"--allowed-origins alone says which pages may call, and no cookie is read"),
	}
}

func seed(t *translation, value string) error {
	if _, err := strconv.ParseInt(value, 10, 64); err != nil {
		return fmt.Errorf("is %.40q: use a whole number", value)
	}
	if !t.isLlama() {
		return t.set("seed", value)
	}
	if value != "-1" {
		t.note("is read as llama-server reads it: every request without a seed gets this one")
	}
	return t.set(sampling+"seed", value)
}

func apiKeys(t *translation, _ string) error {
	for _, word := range t.current.values {
		keys := []string{word}
		if t.isLlama() {
			keys = strings.Split(word, ",")
		}
		for _, key := range keys {
			_ = t.set("api-key", key) // only an object can refuse a value
		}
	}
	return nil
}

func ropeScaling(t *translation, value string) error {
	switch value {
	case "none":
		return t.setText(overrides+"rope_scaling.rope_type", "default")
	case "linear", "yarn":
		return t.setText(overrides+"rope_scaling.rope_type", value)
	}
	if _, isObject := decode(value).(map[string]any); !isObject {
		return fmt.Errorf("is %.60q: use none, linear, yarn or a JSON object", value)
	}
	return t.set("hf-overrides", `{"rope_scaling":`+value+`}`)
}
