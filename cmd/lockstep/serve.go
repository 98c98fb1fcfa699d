package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/host"
)

// serveFlags are a coordinator's Config, and the flags that must be translated into it.
type serveFlags struct {
	coordinator.Config
	cluster       clusterFlags
	devices       deviceFlags
	kvFormat      kvFormatFlags
	host          string
	port          uint16
	loadFormat    string
	prefixCaching bool
	seed          int64
	pages         int
	cacheMiB      int64
	checkpoints   int
	// notes are what the log is to say about the flags and variables of other servers.
	notes []string
	// misspelt joins the problems of the flags that could not be set.
	misspelt error
}

var loadFormats = []string{"auto", "safetensors", "gguf", "dummy"}

// otherLoaders are vLLM's other ways to read the same safetensors files.
var otherLoaders = []string{"hf", "fastsafetensors", "instanttensor", "runai_streamer"}

func newServeCommand(f *serveFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve MODEL",
		Short: "Serve a model, a hub name, a folder or a GGUF file, over the OpenAI API",
		Long: "Serve a model, a hub name, a folder or a GGUF file, over the OpenAI API.\n" +
			"Command lines of vLLM and llama-server work too: see `lockstep help spellings`.",
		// respell has refused unknown flags already. Completion does not go through it, and must get past them.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		Example: "  lockstep serve HuggingFaceTB/SmolLM2-135M-Instruct\n" +
			"  lockstep serve ./my-model --quantization q8_0 -tp 2 --port 8080\n" +
			"  lockstep serve -m ./model-Q4_K_M.gguf -c 8192 --temp 0.6",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(cmd.Flags(), args); err != nil {
				return err
			}
			for _, note := range f.notes {
				f.Log.Info(note)
			}
			return coordinator.Run(cmd.Context(), f.Config)
		},
	}
	f.add(cmd.Flags())
	return cmd
}

func (f *serveFlags) add(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.String("config", "", "YAML `file` of long flags and their values; the command line wins")
	f.addModelFlags(flags)
	f.addRequestFlags(flags)
	f.addSizeFlags(flags)
	f.addServerFlags(flags)
	f.addLayoutFlags(flags)
	f.cluster.add(flags, "`URL` of an existing NATS server or cluster, instead of the embedded one")
	f.cluster.addJetStream(flags)
	f.addFailureFlags(flags)
	f.addStoreFlags(flags)
}

func (f *serveFlags) addModelFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&f.Model, "model", "m", "", "the `MODEL`, if it is not given as an argument")
	flags.StringVar(&f.Revision, "revision", "", "hub branch, tag or commit")
	flags.StringVar(&f.HubToken, "hf-token", "", "hub token (env HF_TOKEN)")
	flags.StringVar(&f.DownloadDir, "download-dir", "", "`folder` of the hub's cache (env HF_HUB_CACHE)")
	flags.BoolVar(&f.Offline, "offline", false, "use only what that cache holds (env HF_HUB_OFFLINE)")
	flags.StringVar(&f.Tokenizer, "tokenizer", "", "hub `name` or folder of another tokenizer")
	flags.StringVar(&f.ChatTemplate, "chat-template", "", "Jinja chat template, as a `file`, the text itself, or a name such as chatml or llama3")
	flags.StringVarP(&f.Quantization, "quantization", "q", "", "q8_0, q4_0 or fp8, applied at load to weights that are not yet quantized")
	flags.StringVar(&f.loadFormat, "load-format", "auto", "auto, safetensors, gguf, or dummy for seeded random weights")
	flags.Var((*jsonObject)(&f.ModelOverrides), "hf-overrides", "new values for rope_scaling, rope_theta and max_position_embeddings")
	flags.StringVar(&f.Runner, "runner", "auto", "generate, or pooling for embeddings and reranking; auto follows the model's files")
	flags.StringVar(&f.Convert, "convert", "auto", "embed pools the states of any model, and classify insists on a reranker; or auto or none")
	flags.Var((*jsonObject)(&f.PoolerConfig), "pooler-config", "pooling_type, normalize, use_activation and dimensions, in place of the model's own")
	flags.Var((*jsonObject)(&f.Speculation), "speculative-config", "(-sc) drafters and their limits, with vLLM's keys; {\"method\":\"none\"} turns speculation off")
}

func (f *serveFlags) addRequestFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.GenerationConfig, "generation-config", "auto", "whose sampling defaults hold: auto for the model's, vllm for none, or a `folder`")
	flags.Var((*jsonObject)(&f.GenerationOverrides), "override-generation-config", "defaults for temperature, top_p and the like; max_new_tokens caps every request")
	flags.Var((*jsonObject)(&f.ChatTemplateKwargs), "default-chat-template-kwargs", "the chat template's variables, where a request does not set them")
	flags.StringVar(&f.ToolCallParser, "tool-call-parser", "", "hermes, llama3_json, qwen3_coder, mistral, gemma4, openai, deepseek_v3 or phi4_mini_json (default: as the chat template implies)")
	flags.StringVar(&f.ReasoningParser, "reasoning-parser", "", "deepseek_r1, qwen3, mistral, gemma4, openai_gptoss, or none to leave thinking in the content (default: as the chat template implies)")
	countVar(flags, &f.ThinkingBudget, "thinking-token-budget", 0, "most tokens of thinking, where a request does not say (default: no limit)")
	flags.BoolVar(&f.ReasoningContent, "reasoning-content", false, "send a chat's reasoning as reasoning_content too, as llama-server does")
	countVar(flags, &f.MaxLogprobs, "max-logprobs", 20, "most logprobs that a request may ask for at each token")
	flags.Int64Var(&f.seed, "seed", 0, "`N` from which requests without a seed get theirs, so that a run can be repeated (default: random)")
}

func (f *serveFlags) addSizeFlags(flags *pflag.FlagSet) {
	flags.Var(automatic{count[int]{&f.MaxModelLen}}, "max-model-len", "most tokens of prompt and output (default: the model's, or what fits)")
	countVar(flags, &f.MaxSequences, "max-num-seqs", 256, "most sequences that a group runs at once")
	countVar(flags, &f.MaxStepTokens, "max-num-batched-tokens", 2048, "most tokens in a step; measured cost can lower it")
	flags.Float64Var(&f.MemoryUtilization, "gpu-memory-utilization", 0.9, "`fraction` of a device's free memory that weights and KV may take")
	f.kvFormat.add(flags)
	countVar(flags, &f.KVBytes, "kv-cache-memory-bytes", 0, "KV memory of each rank, all of it usable as prefix cache")
	countVar(flags, &f.pages, "num-gpu-blocks-override", 0, "the same, in pages of 16 tokens")
	flags.Var(automatic{count[int]{&f.KVTokens}}, "ctx-size", "the same, in tokens")
	_ = flags.MarkHidden("ctx-size") // it is listed with llama-server's
	flags.Int64Var(&f.cacheMiB, "cache-ram", 0, "`MiB` of KV that finished requests keep cached, beyond one context; -1 is as much as fits")
	flags.IntVar(&f.checkpoints, "ctx-checkpoints", 32, "most checkpoints of recurrent state (`N`) along one sequence; 0 keeps none")
	countVar(flags, &f.CheckpointBytes, "checkpoint-memory-bytes", 0, "memory of each rank for all those checkpoints (default: 4 GiB, or as --ctx-checkpoints needs)")
	flags.BoolVar(&f.prefixCaching, "enable-prefix-caching", true, "reuse the KV of prompts' shared beginnings; --no-enable-prefix-caching computes every prompt whole")
}

func (f *serveFlags) addServerFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.host, "host", "127.0.0.1", "address to listen on")
	flags.Uint16Var(&f.port, "port", 8000, "`port` to listen on; 0 picks a free one")
	flags.Var((*words)(&f.ServedNames), "served-model-name", "`names` that requests may use; replies use the first (default: MODEL)")
	flags.Var((*words)(&f.APIKeys), "api-key", "`keys` of which clients must show one (env LOCKSTEP_API_KEY, or those of vLLM and llama-server)")
	flags.Var((*originList)(&f.AllowedOrigins), "allowed-origins", "origins whose pages may call the server, as a JSON list or with commas")
	flags.StringVar(&f.CertFile, "ssl-certfile", "", "PEM certificate `file`, to serve HTTPS")
	flags.StringVar(&f.KeyFile, "ssl-keyfile", "", "PEM key `file` of that certificate")
	countVar(flags, &f.MaxQueue, "max-queue", 1024, "most requests that wait for their turn; more get a 429")
	durationVar(flags, &f.MaxQueueWait, "max-queue-wait", 5*time.Minute, "longest wait for a turn; then a 503")
	countVar(flags, &f.RequestMemoryBytes, "request-memory-bytes", 0,
		"memory of all requests together; more get a 429 (default: a quarter of what the weights leave, 64M to 2G)")
	flags.Var(optionalDuration{(*duration)(&f.SSEKeepAliveInterval)}, "sse-keep-alive-interval",
		"time after which a silent stream, even a queued one, gets a comment (default: never)")
	flags.StringVar(&f.ResponsesStore, "responses-store", "", "`URL` of a store for /v1/responses, which previous_response_id needs: "+
		"memory://, file:///DIR or jetstream://BUCKET (env VLLM_ENABLE_RESPONSES_API_STORE=1 is memory://)")
	countVar(flags, &f.ResponsesStoreBytes, "responses-store-bytes", 0, "size of that store; the oldest responses make room (default: 128M in memory, else 1G)")
	durationVar(flags, &f.DrainTimeout, "drain-timeout", 30*time.Second, "time that running requests get after SIGTERM")
}

func (f *serveFlags) addLayoutFlags(flags *pflag.FlagSet) {
	f.devices.add(flags)
	flags.Var(automatic{count[int]{&f.Threads}}, "threads", "(-t) compute threads of each local worker, up to the cores (default: the cores, divided between them)")
	countVar(flags, &f.TensorParallel, "tensor-parallel-size", 0, "(-tp) ranks that split each layer")
	countVar(flags, &f.SequenceParallel, "ulysses-sequence-parallel-size", 0, "ranks that split a step's tokens")
	flags.BoolVar(&f.ShiftParallel, "enable-shift-parallel", false, "run small steps tensor-parallel over the Ulysses ranks")
	countVar(flags, &f.ShiftThreshold, "shift-parallel-threshold", 0, "most tokens in such a step (default 512)")
	countVar(flags, &f.PipelineParallel, "pipeline-parallel-size", 0, "(-pp) stages that split the layers")
	countVar(flags, &f.DataParallel, "data-parallel-size", 0, "(-dp) replicas, each with the whole layout")
	flags.Float64SliceVar(&f.TensorSplit, "tensor-split", nil, "(-ts) each rank's share, as `A,B,...`; alone it means pipeline stages, the first local")
	flags.StringVar(&f.Collectives, "collectives", "auto", "how ranks exchange tensors: nats, direct for TCP, or auto, which also uses shared memory")
	flags.IntVar(&f.LocalWorkers, "local-workers", 0, "workers to start on this host; the rest must join (default: one for each rank)")
	flags.StringVar(&f.NATSListen, "nats-listen", "", "`HOST:PORT` of the embedded NATS (env LOCKSTEP_NATS_LISTEN; default: a free port on loopback)")
}

func (f *serveFlags) addFailureFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.Failover, "failover", false, "share --nats and its workers with other coordinators, of which one leads; needs JetStream and --local-workers 0")
	durationVar(flags, &f.StallTimeout, "stall-timeout", 2*time.Second, "time without progress after which a rank is blamed")
	durationVar(flags, &f.RecoveryTimeout, "recovery-timeout", 10*time.Second, "time without progress of a recovery after which streams fail")
	flags.StringVar(&f.StallDir, "stall-dir", "", "`folder` for stall reports (default: lockstep/stalls in the user's cache folder)")
	flags.StringVar(&f.TracesEndpoint, "otlp-traces-endpoint", "", "`URL` of an OpenTelemetry collector (or the OTEL_ variables)")
	flags.StringVar(&f.Inject, "inject", "", "a `drill`: fail a rank on purpose, as in rank=1,step=50,layer=7,phase=mlp-allreduce")
}

func (f *serveFlags) addStoreFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.StoreURLs, "kv-store", nil, "`URL` of a store for pages and speculation state; repeat it for tiers, fastest first: "+
		"memory://, file:///DIR, jetstream://BUCKET, redis://HOST:PORT (or valkey://) or mooncake://HOST:PORT, each with ?size=&timeout=")
	countVar(flags, &f.PrefillReplicas, "prefill-replicas", 0, "more groups, which compute long prompts and hand their pages to the others")
	flags.StringVar(&f.PrefillLayout, "prefill-layout", "", "`layout` of those, as tp=2,pp=1,ulysses=1 (default: the others')")
	countVar(flags, &f.PrefillThreshold, "prefill-threshold", 0, "fewest uncached tokens of a prompt that goes to one (default 256)")
}

// translate goes on after a problem, and joins all that it finds.
func (f *serveFlags) translate(flags *pflag.FlagSet, args []string) error {
	log, logErr := f.cluster.logger()
	f.Log = cmp.Or(log, slog.Default())
	problems := []error{logErr, f.translateModel(args)}
	if f.LocalWorkers < 0 {
		problems = append(problems, errors.New("--local-workers cannot be negative"))
	}
	if f.LocalWorkers == 0 && flags.Changed("local-workers") {
		f.LocalWorkers = -1
	}
	// A local worker would refuse a wrong LOCKSTEP_ISA too, but only after the model has been downloaded.
	if _, err := cpu.ISA(); err != nil && f.LocalWorkers >= 0 {
		problems = append(problems, err)
	}
	f.Listen, f.NATS = net.JoinHostPort(f.host, strconv.Itoa(int(f.port))), f.cluster.transport()
	f.DummyWeights, f.DisablePrefixCache = f.loadFormat == "dummy", !f.prefixCaching
	if f.NATS.URL == "" {
		f.NATSListen = cmp.Or(f.NATSListen, os.Getenv("LOCKSTEP_NATS_LISTEN"))
	}
	if flags.Changed("seed") {
		f.Seed = &f.seed
	}
	if len(f.APIKeys) == 0 {
		keys, err := keysFromEnvironment(f.Log)
		f.APIKeys = keys
		problems = append(problems, err)
	}
	problems = append(problems, f.translateKV(flags), f.translateKVFormat(), f.devices.translate(&f.Config, flags))
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program, to start its workers: %w", err)
	}
	f.WorkerCommand = []string{self, "worker", "--log-format", f.cluster.logFormat, "--log-level", f.cluster.logLevel}
	return errors.Join(problems...)
}

func (f *serveFlags) translateModel(args []string) (err error) {
	switch {
	case f.loadFormat == "auto" || f.loadFormat == "dummy":
	case slices.Contains(loadFormats, f.loadFormat) || slices.Contains(otherLoaders, f.loadFormat):
		f.Log.Info("--load-format " + f.loadFormat + " has no effect: the files decide; to take the GGUF of a model that has both, name its file or MODEL:QUANT")
	default:
		err = fmt.Errorf("--load-format %q is not supported: use auto, safetensors, gguf or dummy", f.loadFormat)
	}
	if f.Model != "" {
		args = append(args, f.Model)
	}
	if len(args) > 0 {
		f.Model = args[0]
	}
	if len(args) > 1 {
		err = errors.Join(err, fmt.Errorf("one server has one model, but %q and %q are given", args[0], args[1]))
	}
	return err
}

func (f *serveFlags) translateKVFormat() error {
	format, note, err := f.kvFormat.format()
	f.KVFormat = string(format)
	if note != "" {
		f.notes = append(f.notes, note)
	}
	return err
}

func (f *serveFlags) translateKV(flags *pflag.FlagSet) error {
	switch {
	case f.pages > 0 && f.KVTokens > 0:
		return errors.New("--ctx-size and --num-gpu-blocks-override are one setting: give only one")
	case f.pages > 1<<26:
		return fmt.Errorf("--num-gpu-blocks-override %d: use 1 to %d", f.pages, 1<<26)
	case f.cacheMiB < -1 || f.cacheMiB > 1<<22:
		return fmt.Errorf("--cache-ram %d: use 0 to %d MiB, or -1 for as much as fits", f.cacheMiB, 1<<22)
	case f.cacheMiB == -1:
		f.PrefixCacheBytes = host.FreeBytes()
	case flags.Changed("cache-ram"):
		f.PrefixCacheBytes = max(1, f.cacheMiB<<20) // zero would be the default
	}
	switch {
	case f.checkpoints < 0:
		return fmt.Errorf("--ctx-checkpoints %d: use 0 or more", f.checkpoints)
	case flags.Changed("ctx-checkpoints"):
		f.SequenceCheckpoints = cmp.Or(f.checkpoints, -1) // zero would be the default
	}
	f.KVTokens += f.pages * arch.PageTokens
	return nil
}
