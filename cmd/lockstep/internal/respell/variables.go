package respell

import (
	"errors"
	"os"
	"slices"
	"strings"
)

const llamaPrefix = "LLAMA_ARG_"

// llamaVariables lists llama-server's variables, without their prefix. Each stands for the flag of the like name, or for the
// one after an equals sign.
const llamaVariables = `MODEL HF_REPO HF_FILE MODEL_URL DOCKER_REPO SHARD ALIAS OFFLINE HOST PORT API_PREFIX CORS_ORIGINS
SSL_KEY_FILE SSL_CERT_FILE CTX_SIZE KV_UNIFIED_PER_SLOT N_PREDICT CONTEXT_SHIFT CACHE_TYPE_K CACHE_TYPE_V
TEMPERATURE TOP_K TOP_P MIN_P REPEAT_PENALTY PRESENCE_PENALTY FREQUENCY_PENALTY
ROPE_SCALING_TYPE=rope-scaling ROPE_SCALE ROPE_FREQ_BASE ROPE_FREQ_SCALE YARN_ORIG_CTX YARN_EXT_FACTOR YARN_ATTN_FACTOR
YARN_BETA_SLOW YARN_BETA_FAST JINJA CHAT_TEMPLATE CHAT_TEMPLATE_FILE CHAT_TEMPLATE_KWARGS SKIP_CHAT_PARSING PREFILL_ASSISTANT
THINK=reasoning-format REASONING REASONING_EFFORT REASONING_PRESERVE THINK_BUDGET=reasoning-budget
THINK_BUDGET_MESSAGE=reasoning-budget-message EMBEDDINGS RERANKING POOLING SPEC_SYNTH_LEN SPEC_SYNTH_RATES`

// llamaOptionalVariables change no answer, so a value that cannot be honoured does not stop the server.
const llamaOptionalVariables = `THREADS THREADS_HTTP BATCH=batch-size UBATCH=ubatch-size N_PARALLEL=parallel CONT_BATCHING
DEVICE N_GPU_LAYERS MAIN_GPU OVERRIDE_TENSOR CPU_MOE N_CPU_MOE N_CPU_FFN MOE_CACHE_MIB MOE_CACHE_CPU_SHARE NO_HOST KV_OFFLOAD RPC
FIT FIT_TARGET FIT_CTX NUMA MMAP MLOCK DIO=direct-io LOAD_MODE LAZY_MODE REPACK FLASH_ATTN BACKEND_SAMPLING PERF
CACHE_PROMPT CACHE_RAM CACHE_REUSE CACHE_IDLE_SLOTS KV_UNIFIED DEFRAG_THOLD SWA_FULL CTX_CHECKPOINTS
CHECKPOINT_MIN_SPACING_NT=checkpoint-min-step SLOT_SAVE_PATH
SPEC_TYPE SPEC_DRAFT_MODEL MODEL_DRAFT SPEC_DRAFT_HF_REPO=spec-draft-hf SPEC_DRAFT_N_MAX DRAFT_MAX SPEC_DRAFT_N_MIN DRAFT_MIN
SPEC_DRAFT_P_MIN SPEC_DRAFT_P_SPLIT SPEC_DRAFT_N_UBATCH SPEC_DRAFT_SAMPLING SPEC_DRAFT_BACKEND_SAMPLING SPEC_DRAFT_CPU_MOE
SPEC_DRAFT_N_CPU_MOE SPEC_DRAFT_CACHE_TYPE_K=spec-draft-type-k SPEC_DRAFT_CACHE_TYPE_V=spec-draft-type-v N_GPU_LAYERS_DRAFT
MMPROJ MMPROJ_URL MMPROJ_AUTO MMPROJ_OFFLOAD IMAGE_MIN_TOKENS IMAGE_MAX_TOKENS MTMD_BATCH_MAX_TOKENS VIDEO_FPS
VIDEO_TIMESTAMP_INTERVAL VIDEO_FFMPEG_DIR MEDIA_ALLOW_PRIVATE_URLS
TIMEOUT SSE_PING_INTERVAL REUSE_PORT STATIC_PATH=path CORS_METHODS CORS_HEADERS CORS_CREDENTIALS TAGS
ENDPOINT_METRICS=metrics ENDPOINT_PROPS=props ENDPOINT_SLOTS=slots UI WEBUI UI_CONFIG UI_CONFIG_FILE UI_MCP_PROXY
UI_MCP_PROXY_ALLOW_PRIVATE_URLS TOOLS TOOLS_RUNTIME ALLOW_UNAUTHENTICATED_TOOLS MCP_SERVERS_CONFIG MCP_SERVERS_JSON AGENT
CONNECT CONNECT_CODE MODELS_DIR MODELS_PRESET MODELS_MAX MODELS_MEMORY_MARGIN MODELS_AUTOLOAD
LOG_FILE LOG_JSONL LOG_COLORS LOG_VERBOSITY LOG_PREFIX LOG_TIMESTAMPS`

// formerNames are what older releases of llama-server called some variables.
var formerNames = map[string]string{"LLAMA_ARG_OFFLINE": "LLAMA_OFFLINE", "LLAMA_ARG_CHAT_TEMPLATE_KWARGS": "LLAMA_CHAT_TEMPLATE_KWARGS"}

// rivals lists, for the flag of a variable, the other flags that settle the same thing. Any of them wins over the variable.
var rivals = map[string][]string{
	"model":               {"hf-repo"},
	"hf-repo":             {"model"},
	"hf-file":             {"model"},
	"model-url":           {"model", "hf-repo"},
	"docker-repo":         {"model", "hf-repo"},
	"ctx-size":            {"kv-cache-memory-bytes", "num-gpu-blocks-override", "max-model-len"},
	"cache-type-k":        {"kv-cache-dtype"},
	"cache-type-v":        {"kv-cache-dtype"},
	"cache-prompt":        {"kv-store", "prefill-replicas"},
	"spec-type":           speculationFlags,
	"spec-draft-model":    speculationFlags,
	"model-draft":         speculationFlags,
	"spec-draft-hf":       speculationFlags,
	"spec-draft-n-max":    speculationFlags,
	"draft-max":           speculationFlags,
	"kv-unified-per-slot": {"max-model-len"},
}

var speculationFlags = []string{"speculative-config", "spec-method", "spec-model", "spec-type"}

// readElsewhere are the variables that the code for API keys and the hub's client read.
// HF_HUB_DISABLE_XET asks for what that client always does.
var readElsewhere = strings.Fields(`VLLM_API_KEY LLAMA_API_KEY LLAMA_ARG_API_KEY_FILE
HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN HF_ENDPOINT
HF_HUB_OFFLINE HF_HUB_ETAG_TIMEOUT HF_HUB_DOWNLOAD_TIMEOUT HF_HUB_DISABLE_XET`)

// prefixReasons say why a variable that no table lists has no effect. The first prefix that fits gives the reason.
var prefixReasons = []struct{ prefix, why string }{
	{llamaPrefix, "it is not one of llama-server's variables that are known here; see `lockstep help spellings`"},
	{"LLAMA_", "it tunes llama.cpp's own kernels or logs"},
	{"GGML_", "it tunes llama.cpp's own kernels or logs"},
	{"VLLM_MAX_", "the limits of a request are fixed, and --request-memory-bytes bounds them all"},
	{"VLLM_", "it tunes vLLM's own kernels, processes or logs"},
	{"HF_HUB_", "it tunes the hub's Python client"},
	{"HF_XET_", "files are downloaded over plain HTTP"},
}

// Variables lists what becomes of the variables that do not simply stand for a flag.
func Variables() Table {
	return Table{Program: "Variables", Rules: slices.Concat(
		custom("VLLM_LOGGING_LEVEL LEVEL", "`--log-level`", vllmLogLevel),
		custom("VLLM_ENABLE_RESPONSES_API_STORE 1", "`--responses-store memory://`", storeResponses),
		custom("MODEL_ENDPOINT URL", "the hub's address, before `HF_ENDPOINT`", readByHub("is the address of the hub")),
		custom("LLAMA_CACHE FOLDER", "the hub's cache, for a model that the usual one does not have", readByHub("is the cache of downloads")),

		moot("LLAMA_ARG_TENSOR_SPLIT LIST, LLAMA_ARG_SPLIT_MODE MODE, VLLM_PP_LAYER_PARTITION LIST, VLLM_DP_SIZE N",
			"a split starts workers or waits for them, so only a flag asks for one; see --tensor-split and -dp"),
		moot("CUDA_VISIBLE_DEVICES LIST, HIP_VISIBLE_DEVICES LIST, GGML_VK_VISIBLE_DEVICES LIST", "--device chooses the GPUs"),
		moot("VLLM_CPU_KVCACHE_SPACE N", "KV memory is taken as it is used, up to --kv-cache-memory-bytes"),
		moot("VLLM_CPU_OMP_THREADS_BIND LIST", noPinning),
		moot("VLLM_PORT N, VLLM_HOST_IP HOST, AIP_HTTP_PORT N", "--host and --port say where the server listens, and --nats-listen where workers join"),
		moot("VLLM_BATCH_INVARIANT 1", "an answer never depends on the batch"),
		moot("VLLM_ALLOW_LONG_MAX_MODEL_LEN 1", "a context above the model's needs --hf-overrides or --rope-scaling"),
		moot("VLLM_ENFORCE_STRICT_TOOL_CALLING 1", "a request says with strict and tool_choice how its calls are constrained"),
		moot("VLLM_ALLOW_RUNTIME_LORA_UPDATING 1, VLLM_LORA_RESOLVER_CACHE_DIR FOLDER, VLLM_PLUGINS LIST", "there are no adapters or plug-ins"),
		moot("HF_OIDC_RESOURCE NAME, HUGGINGFACE_CO_STAGING 1", "the hub is at HF_ENDPOINT, and its token is HF_TOKEN"),

		custom("VLLM_USE_MODELSCOPE 1", "refused, unless the model is on this machine", modelScope),
		refusedIfOn("VLLM_MODEL_REDIRECT_PATH FILE", "give the folder as MODEL, and its name to --served-model-name"),
		refusedIfOn("VLLM_SKIP_MODEL_NAME_VALIDATION 1", "give every name that clients use to --served-model-name"),
		refusedIfOn("VLLM_MOE_ROUTING_SIMULATION_STRATEGY NAME", "the model's router always chooses the experts"),
	)}
}

func readByHub(says string) func(*translation, string) error {
	return func(t *translation, _ string) error {
		t.note("%s", says)
		return nil
	}
}

func isOff(value string) bool {
	on, known := truth(value)
	return known && !on
}

func refusedIfOn(variables, why string) []Rule {
	return each(variables, Refused, why, func(t *translation, value string) error {
		if isOff(value) {
			t.note("has no effect: it is off")
			return nil
		}
		return errors.New("is not supported: " + why + "; unset it")
	})
}

func vllmLogLevel(t *translation, value string) error {
	level := map[string]string{"debug": "debug", "info": "info", "warning": "warn", "warn": "warn", "error": "error", "critical": "error"}[strings.ToLower(value)]
	if level == "" {
		t.note("has no effect: it is not DEBUG, INFO, WARNING, ERROR or CRITICAL")
		return nil
	}
	t.note("is read as --log-level")
	return t.set("log-level", level)
}

func storeResponses(t *translation, value string) error {
	if isOff(value) || t.has("responses-store") {
		t.note("has no effect: it is off, or --responses-store is given")
		return nil
	}
	t.note("is read as --responses-store memory://")
	return t.set("responses-store", "memory://")
}

// modelScope refuses only where a name would be looked up on another hub than the one that was meant.
func modelScope(t *translation, value string) error {
	if _, err := os.Stat(t.model); err == nil || isOff(value) {
		t.note("has no effect: it is off, or the model is on this machine")
		return nil
	}
	return errors.New("is not supported: names are looked up on the Hugging Face hub; download the model and give its folder, or unset it")
}
