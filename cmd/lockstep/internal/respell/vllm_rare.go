package respell

import (
	"errors"
	"slices"
)

// These are the rest of the flags of vLLM 0.36, which few command lines have.

const joinWorkers = "other hosts join with `lockstep worker`; see --local-workers"

func vllmRareMoot() [][]Rule {
	return [][]Rule{
		same("--device-memory-utilization N", "gpu-memory-utilization"),
		same("--max-num-queued-reqs N", "max-queue"),
		same("--max-num-active-seqs N", "max-num-seqs"),
		same("--max-num-scheduled-tokens N", "max-num-batched-tokens"),

		moot("--kernel-config JSON, --ir-op-priority JSON, --monokernel, --moe-backend NAME, --linear-backend NAME, "+
			"--sparse-indexer-topk-backend NAME, --gdn-prefill-backend NAME, --kda-prefill-backend NAME, --kda-decode-backend NAME, "+
			"--mamba-backend NAME, --mamba-prefill-backend NAME, --mamba-ssu-algorithm NAME, --use-replayssm, --replayssm-buffer-len N, "+
			"--use-fp64-gumbel, --enable-flash-late-interaction, --kv-sharing-fast-prefill, --jit-monitor-mode NAME, --jit-monitor-verbose", oneKernel),
		moot("--mamba-cache-dtype TYPE, --mamba-ssm-cache-dtype TYPE, --enable-mamba-cache-stochastic-rounding, --mamba-cache-philox-rounds N",
			"recurrent state is always float32, which is at least as exact"),
		moot("--mamba-cache-mode NAME, --mamba-block-size N, --enable-mamba-shared-prefix-checkpoint, --prefix-match-unit N, "+
			"--prefix-cache-retention-interval N, --swa-bounded-replay, --disable-hybrid-kv-cache-manager, --enable-extensible-kv-cache, "+
			"--max-num-inflight-kv-loads N, --max-async-kv-loads-per-step N",
			"the cache has one design, which cannot change an answer"),
		each("--kv-cache-dtype-skip-layers NAME...", NoEffect, "every layer has the same format; with a quantized KV cache it is refused", skipLayers),
		moot("--long-prefill-token-threshold-adaptive, --pp-microbatch-min-tokens N, --scheduler-reserve-full-isl, --watermark N, "+
			"--prefill-schedule-interval N, --enable-prefill-hold, --prefill-hold-ttft-weight N, --prefill-hold-max-wait N, "+
			"--cache-aware-admission-window N, --cache-aware-admission-threshold N, --async-scheduling-depth N, --max-num-queued-tokens N",
			"steps are sized by their measured cost; --max-num-seqs, --max-queue and --request-memory-bytes bound the load"),
		moot("--safetensors-load-strategy NAME, --safetensors-prefetch-num-threads N, --safetensors-prefetch-block-size N, "+
			"--model-loader-extra-config JSON, --ignore-patterns PATTERN..., --release-weight-page-cache, --pt-load-map-location NAME, "+
			"--shuffle-safetensors-files, --allow-deprecated-quantization, --model-share-config JSON", "there is one loader, which fetches only the files that it reads"),
		moot("--offload-backend NAME, --cpu-offload-params NAME..., --offload-group-size N, --offload-num-in-group N, --offload-prefetch-step N, "+
			"--offload-params NAME..., --device-ids LIST", "a rank keeps all of its layers and their KV on its one device; see --device and -ngl"),
		moot("--sleep-mode-backend NAME, --sleep-mode-offload-cudagraph, --sleep-preserve-parameter-names NAME..., --enable-cumem-allocator, "+
			"--enable-nccl-comm-suspend, --checkpoint-prepare-on-startup", "the model stays loaded until the server ends"),
		moot("--numa-bind, --numa-bind-nodes N..., --numa-bind-cpus LIST...", noPinning),
		moot("-dcp --decode-context-parallel-size N, --dcp-comm-backend NAME, --dcp-q-replicate, --dcp-kv-cache-interleave-size N, "+
			"--cp-kv-cache-interleave-size N, -pcp --prefill-context-parallel-size N, --enable-hc-sp, --enable-batch-sharded-sampling, "+
			"--enable-ep-weight-filter, --all2all-backend NAME, --enable-dbo, --dbo-decode-token-threshold N, --dbo-prefill-token-threshold N, "+
			"--dbo-schedule NAME, --enable-eplb, --eplb-config JSON, --expert-placement-strategy NAME, --enable-elastic-ep, "+
			"--elastic-ep-max-dp-size N, --dp-sync-interval N, --disable-nccl-for-dp-synchronization, --enable-shm-tensor-arena, "+
			"-dpb --data-parallel-backend NAME, -dpp --data-parallel-rpc-port N, --master-port N",
			"-tp, -pp, -dp and --ulysses-sequence-parallel-size say how a model is split, and no split changes an answer"),
		moot("--distributed-timeout-seconds N, --cpu-distributed-timeout-seconds N, --all2all-timeout-seconds N, --enable-fault-tolerance, "+
			"--fault-tolerance-config JSON, --watchdog-config JSON, --data-parallel-coordinator-startup-timeout-seconds N, "+
			"--data-parallel-supervisor-port N, --dp-supervisor-probe-interval-s N, --dp-supervisor-probe-timeout-s N, "+
			"--dp-supervisor-probe-failure-threshold N, --endpoint-plugin-stop-timeout N", "a stalled rank is always replaced; see --stall-timeout"),
		moot("--logging-config JSON, --log-config-file FILE, --enable-log-outputs, --enable-log-deltas, --log-error-stack, --aggregate-engine-logging, "+
			"--enable-logging-iteration-details, --disable-access-log-for-endpoints LIST, --fail-on-environ-validation",
			"the log goes to standard error, shaped by --log-level and --log-format"),
		moot("--show-hidden-metrics-for-version NAME, --per-request-spec-decode-metrics NAME, --enable-per-request-metrics, --kv-cache-metrics, "+
			"--kv-cache-metrics-sample N, --custom-histogram-buckets JSON, --cudagraph-metrics, --enable-mfu-metrics, --kv-events-config JSON, "+
			"--enable-layerwise-nvtx-tracing, --ray-workers-use-nsight, --profiler-config JSON", "/metrics and /debug always give all that is measured"),
		moot("--enable-offline-docs, --enable-tokenizer-info-endpoint, --enable-scale-out, --cohere-is-reasoning-model, --cohere-format NAME",
			"there are no such routes"),
		moot("--fingerprint-mode NAME, --fingerprint-value TEXT", "/version says which build answers"),
		moot("--h11-max-incomplete-event-size N, --h11-max-header-count N, --max-tokenize-tokens N, --renderer-num-workers N",
			"--request-memory-bytes bounds what requests may take"),
		moot("--trust-request-chat-template, --enable-prompt-token-ids, --enable-trace-replay", "a request that needs it is refused"),
		moot("--allowed-media-domains NAME..., --media-io-kwargs JSON, --enable-mm-embeds, --mm-processor-cache-type NAME, --mm-hasher-algorithm NAME, "+
			"--mm-shm-cache-max-object-size-mb N, --mm-shm-cache-buffer-name NAME, --mm-encoder-tp-mode NAME, --mm-encoder-attn-backend NAME, "+
			"--mm-encoder-attn-dtype TYPE, --mm-encoder-fp8-scale-path FILE, --mm-encoder-fp8-scale-save-path FILE, "+
			"--mm-encoder-fp8-scale-save-margin N, --mm-encoder-fp8-scale-save-every-wrap, --interleave-mm-strings, --skip-mm-profiling, "+
			"--video-pruning-rate N, --video-pruning-method NAME, --mm-tensor-ipc NAME, --mm-processor-device NAME, --mm-ipc-gpu-memory-gb N, "+
			"--mm-device-do-normalize, --disable-chunked-mm-input, --encoder-cache-size N, --trust-request-mm-kwargs, --mm-tensor-refs-config JSON, "+
			"--ec-events-config JSON, --ec-transfer-config JSON, --ec-manager-config JSON", textOnly),
		moot("--max-expert-lora-rank N, --lora-split-k-reduction NAME, --lora-dtype TYPE, --enable-tower-connector-lora, --fully-sharded-loras, "+
			"--lora-target-modules NAME..., --enable-lora-embedding-modules, --specialize-active-lora, --enable-mixed-moe-lora-format, "+
			"--enable-moe-shared-loras, --max-lora-cls-labels N", "there are no adapters"),
	}
}

func vllmRareRefused() [][]Rule {
	return [][]Rule{
		refused("--quantization-config JSON", "use --quantization, or weights that are already quantized"),
		refused("--masked-token-ids N...", "send logit_bias with each request"),
		refused("--watermark-config JSON", "answers are not watermarked"),
		refused("--reasoning-config JSON, --reasoning-effort-map JSON, --anthropic-disabled-thinking-effort NAME",
			"the chat template and --reasoning-parser say how a model thinks; --default-chat-template-kwargs sets the template's variables"),
		refused("--tool-strict-level NAME", "a request says with strict and tool_choice how its calls are constrained"),
		refused("--tool-server LIST", "the client runs the tools"),
		refused("--enable-return-routed-experts, --return-sampling-mask, --aux-output-config JSON", "a reply holds tokens and logprobs only"),
		refused("--model-class-overrides JSON, --io-processor-plugin NAME, --worker-cls NAME, --worker-extension-cls NAME, --scheduler-cls NAME, "+
			"--additional-config JSON", "there are no plug-ins"),
		refused("-dc --diffusion-config JSON, --engram-config JSON, --mm-encoder-only", "there are no such models"),
		refused("--default-mm-loras JSON", noLoRA),
		refused("--weight-transfer-config JSON", "weights do not change while the server runs"),
		refused("--tokens-only", "leave it out; prompts can be token ids all the same"),
		refused("--grpc, --grpc-port N", "only HTTP is served"),
		refused("--enable-ssl-refresh, --ssl-ciphers LIST", "put a reverse proxy in front"),
		refused("-dpn --data-parallel-rank N, -dpr --data-parallel-start-rank N, -dpl N, -dpa HOST, -dph --data-parallel-hybrid-lb, "+
			"-dpe --data-parallel-external-lb, -dpm --data-parallel-multi-port-external-lb, --headless-client-handshake-address URL", joinWorkers),
	}
}

// skipLayers takes a list of layers to leave unquantized, as long as all of them are.
func skipLayers(t *translation, _ string) error {
	for _, name := range []string{"kv-cache-dtype", "cache-type-k", "cache-type-v"} {
		if !slices.Contains([]string{"", "auto", "float16", "bfloat16", "f16", "bf16"}, t.given(name)) {
			return errors.New("is not supported: a quantized KV cache has the same format in every layer; leave out one of the two")
		}
	}
	t.note("has no effect: no layer's KV is quantized")
	return nil
}
