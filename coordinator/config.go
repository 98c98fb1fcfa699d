package coordinator

import (
	"log/slog"
	"time"

	"github.com/lockstep/lockstep/kvcache"
	"github.com/lockstep/lockstep/transport"
)

// Config describes one server. Fields may be added, and zero always means the default.
// A field is the flag of `lockstep serve` with the like name, unless its comment names another, and errors name that flag.
type Config struct {
	// Model is a hub name, a folder or a GGUF file.
	Model string
	// Revision is a branch, tag or commit on the hub. Default: main.
	Revision string
	// HubToken is --hf-token. Default: that of the environment.
	HubToken string
	// DownloadDir is the folder of the hub's cache. Default: that of the environment.
	DownloadDir string
	// Offline uses only what that cache holds. Default: as HF_HUB_OFFLINE says.
	Offline bool
	// Tokenizer is a hub name or a folder. Default: the model's.
	Tokenizer string
	// ChatTemplate is a file, the text itself, or a name such as chatml. Default: the model's.
	ChatTemplate string
	// ModelOverrides is --hf-overrides, a JSON object of keys of config.json.
	ModelOverrides string
	// Quantization is q8_0, q4_0 or fp8. Default: the weights' own precision.
	Quantization string
	// DummyWeights is --load-format dummy, which serves seeded random weights.
	DummyWeights bool
	// Runner is generate or pooling, which gives embeddings or a reranker's scores. Default: as the model's files say.
	Runner string
	// Convert is embed, to pool the states of any model, or classify, to insist on a reranker.
	Convert string
	// PoolerConfig is a JSON object with pooling_type, normalize, use_activation or dimensions. Default: as the model's files say.
	PoolerConfig string
	// ServedNames is --served-model-name. Default: Model.
	ServedNames []string

	// GenerationConfig is a folder with the generation_config.json to use, or "vllm" for none. Default: the model's.
	GenerationConfig string
	// GenerationOverrides is --override-generation-config, a JSON object of defaults for request fields.
	GenerationOverrides string
	// ChatTemplateKwargs is --default-chat-template-kwargs, a JSON object.
	ChatTemplateKwargs string
	// ToolCallParser is vLLM's name for a format of tool calls, such as hermes or mistral. Default: what the chat template implies.
	ToolCallParser string
	// ReasoningParser is vLLM's name for a format of thinking, or "none" to leave that in the content. Default: what the
	// chat template implies.
	ReasoningParser string
	// ThinkingBudget is the most tokens of thinking, where a request does not say. Default: no limit.
	ThinkingBudget int
	// ReasoningContent also sends reasoning as reasoning_content. Default: only as reasoning.
	ReasoningContent bool
	// MaxLogprobs is the most that a request may ask for with each token. Default: 20.
	MaxLogprobs int
	// Seed gives requests without a seed theirs, in order of arrival. Default: a random one.
	Seed *int64

	// Listen is --host and --port, as HOST:PORT. Default: 127.0.0.1:8000.
	Listen string
	// APIKeys are those of which clients must show one. Default: none is needed.
	APIKeys []string
	// AllowedOrigins are those whose pages may call the server, or "*". Default: only its own.
	AllowedOrigins []string
	// CertFile is --ssl-certfile. Default: plain HTTP.
	CertFile string
	// KeyFile is --ssl-keyfile.
	KeyFile string
	// SSEKeepAliveInterval is how long a stream may be silent before it gets a comment. Default: it gets none.
	SSEKeepAliveInterval time.Duration
	// ResponsesStore is the URL of the store for /v1/responses. Default: nothing is stored.
	ResponsesStore string
	// ResponsesStoreBytes is its size. Default: 128 MiB in memory, and else 1 GiB.
	ResponsesStoreBytes int64
	// DrainTimeout is how long running requests may go on once the context ends. Default: 30 s.
	DrainTimeout time.Duration

	// MaxModelLen limits the tokens of prompt and output together. Default: the model's context, or what the KV holds.
	MaxModelLen int
	// MaxSequences is --max-num-seqs, for each group. Default: 256.
	MaxSequences int
	// MaxStepTokens is --max-num-batched-tokens, which measured cost can lower. Default: 2048.
	MaxStepTokens int
	// KVFormat is --kv-cache-dtype: int8, int8_keys or int8_values. Default: float16.
	KVFormat string
	// KVTokens is --ctx-size, the KV of all of a group's sequences. Default: from KVBytes.
	KVTokens int
	// KVBytes is --kv-cache-memory-bytes, the same for each rank. Default: 4 GiB, or one context if that is more.
	KVBytes int64
	// PrefixCacheBytes is --cache-ram, a group's KV of finished sequences beyond one context. Default: see docs/memory.md.
	PrefixCacheBytes int64
	// SequenceCheckpoints is --ctx-checkpoints, the most checkpoints of recurrent state along one sequence, and is
	// negative for none. Default: 32.
	SequenceCheckpoints int
	// CheckpointBytes is --checkpoint-memory-bytes, for all of a rank's checkpoints. Default: see docs/cache.md.
	CheckpointBytes int64
	// MemoryUtilization is --gpu-memory-utilization, the share of free memory that bounds the KV and the weights. Default: 0.9.
	MemoryUtilization float64
	// DisablePrefixCache is --no-enable-prefix-caching.
	DisablePrefixCache bool
	// Speculation is --speculative-config, a JSON object. Default: suffix decoding.
	Speculation string
	// MaxQueue limits the requests that wait for their turn. Default: 1024.
	MaxQueue int
	// MaxQueueWait limits how long one waits. Default: 5 min.
	MaxQueueWait time.Duration
	// RequestMemoryBytes limits all requests together. Default: a quarter of what the weights leave, from 64 MiB to 2 GiB.
	RequestMemoryBytes int64

	// TensorParallel counts the ranks that split each layer. Default: 1.
	TensorParallel int
	// SequenceParallel is --ulysses-sequence-parallel-size. Default: 1.
	SequenceParallel int
	// PipelineParallel counts the stages that split the layers. Default: 1.
	PipelineParallel int
	// DataParallel counts the groups. Default: 1.
	DataParallel int
	// TensorSplit is each rank's share. Without any of the first three sizes it also gives the stages. Default: even.
	TensorSplit []float64
	// ShiftParallel runs small steps tensor-parallel over the Ulysses ranks.
	ShiftParallel bool
	// ShiftThreshold is the most tokens in such a step. Default: 512.
	ShiftThreshold int
	// Collectives is nats, direct for TCP, or auto, which also lets ranks of one host share memory. Default: auto.
	Collectives string

	// StoreURLs is --kv-store: tiers for pages and speculation state, fastest first.
	StoreURLs []string
	// Stores are more tiers, after those.
	Stores []kvcache.Store

	// PrefillReplicas counts further groups, which compute long prompts for the others.
	PrefillReplicas int
	// PrefillLayout is theirs, as in tp=2,pp=1,ulysses=1. Default: that of the other groups.
	PrefillLayout string
	// PrefillThreshold is the fewest uncached tokens of a prompt that goes to one. Default: 256.
	PrefillThreshold int

	// NATS is an existing server. Without a URL, one is embedded at NATSListen, and without a token it gets a random one.
	NATS transport.Config
	// NATSListen is a HOST:PORT. Default: a free port on loopback.
	NATSListen string

	// Failover lets several coordinators share NATS and its workers. All answer HTTP, and one leads. It needs JetStream.
	Failover bool

	// WorkerCommand starts `lockstep worker`; flags are added to it. Without it, all workers join by themselves.
	WorkerCommand []string
	// LocalWorkers counts the workers that the server starts, and is negative for none. Default: one for each rank.
	LocalWorkers int
	// Devices is --device: cpu or vulkan:N for each local worker in turn. A list of one stands for all of them, and else
	// those beyond the list get the CPU. Default: each takes what its own --device says.
	Devices []string
	// GPULayers is --n-gpu-layers. If the model has more layers, a server of one rank on a GPU gets a second rank for the
	// others, on the CPU. Default: all.
	GPULayers int
	// Threads is the most that each local worker uses. Default: the cores, divided between them.
	Threads int

	// StallTimeout is the time without progress after which a rank is blamed. Default: 2 s.
	StallTimeout time.Duration
	// RecoveryTimeout is the time without progress of a recovery after which streams fail. Default: 10 s.
	RecoveryTimeout time.Duration
	// StallDir receives stall reports. Default: lockstep/stalls in the user's cache folder.
	StallDir string
	// Inject is a drill, as in rank=1,step=50.
	Inject string
	// TracesEndpoint is --otlp-traces-endpoint. Default: that of the OTEL_ variables.
	TracesEndpoint string

	// Log receives the server's log. Default: slog.Default.
	Log *slog.Logger
}
