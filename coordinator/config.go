package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/kvcache"
	"github.com/lockstep/lockstep/transport"
)

// Config describes one server. Fields may be added; zero always means the default, which comments give last.
// A field is the flag of `lockstep serve` with the like name, unless its comment names another, and errors name that flag.
type Config struct {
	Model          string   // a hub name, a folder or a GGUF file
	Revision       string   // a branch, tag or commit on the hub; main
	HubToken       string   // --hf-token; that of the environment
	Tokenizer      string   // a hub name or a folder; the model's
	ChatTemplate   string   // a file or the text itself; the model's
	ModelOverrides string   // --hf-overrides: a JSON object of keys of config.json
	Quantization   string   // q8_0, q4_0 or fp8; the weights' own precision
	DummyWeights   bool     // --load-format dummy: seeded random weights
	ServedNames    []string // --served-model-name; Model

	GenerationConfig    string // a folder with the generation_config.json to use, or "vllm" for none; the model's
	GenerationOverrides string // --override-generation-config: a JSON object of request fields' defaults
	ChatTemplateKwargs  string // --default-chat-template-kwargs: a JSON object
	ToolCallParser      string // hermes or llama3_json; as the chat template implies
	ReasoningParser     string // "none" leaves reasoning in the content; <think> tags are read
	MaxLogprobs         int    // 20
	Seed                *int64 // from which requests without a seed get theirs, in order of arrival; a random one

	Listen         string        // --host and --port, as HOST:PORT; 127.0.0.1:8000
	APIKeys        []string      // of which clients must show one; none is needed
	AllowedOrigins []string      // whose pages may call the server, or "*"; only its own
	CertFile       string        // --ssl-certfile; plain HTTP
	KeyFile        string        // --ssl-keyfile
	DrainTimeout   time.Duration // for running requests once the context ends; 30 s

	MaxModelLen        int           // tokens of prompt and output; the model's, or what the KV holds
	MaxSequences       int           // --max-num-seqs, of each group; 256
	MaxStepTokens      int           // --max-num-batched-tokens, which measured cost can lower; 2048
	KVTokens           int           // --ctx-size: the KV of all of a group's sequences; from KVBytes
	KVBytes            int64         // --kv-cache-memory-bytes: the same, for each rank; 4 GiB, or one context if that is more
	PrefixCacheBytes   int64         // --cache-ram: a group's KV of finished sequences, beyond one context; see docs/serving.md
	MemoryUtilization  float64       // --gpu-memory-utilization: the share of free memory that bounds all those and the weights; 0.9
	DisablePrefixCache bool          // --no-enable-prefix-caching
	Speculation        string        // --speculative-config: a JSON object; suffix decoding
	MaxQueue           int           // requests that wait for their turn; 1024
	MaxQueueWait       time.Duration // 5 min
	RequestMemoryBytes int64         // of all requests together; a quarter of what the weights leave, from 64 MiB to 2 GiB

	TensorParallel   int       // ranks that split each layer; 1
	SequenceParallel int       // --ulysses-sequence-parallel-size; 1
	PipelineParallel int       // stages that split the layers; 1
	DataParallel     int       // groups; 1
	TensorSplit      []float64 // each rank's share, and without any of the first three sizes also the stages; even
	ShiftParallel    bool      // small steps run tensor-parallel over the Ulysses ranks
	ShiftThreshold   int       // most tokens in such a step; 512
	Collectives      string    // nats, direct or auto; auto

	StoreURLs []string        // --kv-store: tiers for pages and speculation state, fastest first
	Stores    []kvcache.Store // more tiers, after those

	PrefillReplicas  int    // more groups, which compute long prompts for the others
	PrefillLayout    string // as tp=2,pp=1,ulysses=1; that of the other groups
	PrefillThreshold int    // fewest uncached tokens of a prompt that goes to one; 256

	// NATS is an existing server. Without a URL, one is embedded at NATSListen, and without a token it gets a random one.
	NATS       transport.Config
	NATSListen string // HOST:PORT; a free port on loopback

	// WorkerCommand starts `lockstep worker`; flags are added to it. Without it, all workers join by themselves.
	WorkerCommand []string
	LocalWorkers  int // negative for none; one for each rank
	Threads       int // of each local worker, at most; the cores, divided between them

	StallTimeout    time.Duration // without progress, after which a rank is blamed; 2 s
	RecoveryTimeout time.Duration // without progress of a recovery, after which streams fail; 10 s
	StallDir        string        // for stall reports; lockstep/stalls in the user's cache folder
	Inject          string        // a drill, as in rank=1,step=50
	TracesEndpoint  string        // --otlp-traces-endpoint; that of the OTEL_ variables

	Log *slog.Logger // slog.Default
}

const (
	collectivesAuto   = "auto"
	collectivesNATS   = "nats"
	collectivesDirect = "direct"

	// Heartbeats come every 100 ms, so a shorter timeout would be mostly noise.
	minStallTimeout = 500 * time.Millisecond
	maxWorkers      = 1024
	maxStepTokens   = 1 << 16
)

// complete validates the configuration and fills in the defaults that do not depend on the model.
func (c *Config) complete() error {
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:8000")
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 30*time.Second)
	c.MaxSequences, c.MaxStepTokens = cmp.Or(c.MaxSequences, 256), cmp.Or(c.MaxStepTokens, 2048)
	c.MemoryUtilization = cmp.Or(c.MemoryUtilization, defaultUtilization)
	c.MaxQueue, c.MaxQueueWait = cmp.Or(c.MaxQueue, 1024), cmp.Or(c.MaxQueueWait, 5*time.Minute)
	c.StallTimeout, c.RecoveryTimeout = cmp.Or(c.StallTimeout, 2*time.Second), cmp.Or(c.RecoveryTimeout, 10*time.Second)
	c.Collectives = cmp.Or(c.Collectives, collectivesAuto)
	if len(c.ServedNames) == 0 {
		c.ServedNames = []string{c.Model}
	}
	if c.StallDir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			base = os.TempDir()
		}
		c.StallDir = filepath.Join(base, "lockstep", "stalls")
	}
	if err := c.check(); err != nil {
		return err
	}
	c.ShiftThreshold = cmp.Or(c.ShiftThreshold, 512)
	return c.completeLayout()
}

func (c *Config) check() error {
	for _, count := range []struct {
		flag        string
		value, most int64
	}{
		{"--max-model-len", int64(c.MaxModelLen), 1 << 30},
		{"--max-num-seqs", int64(c.MaxSequences), maxStepTokens},
		{"--max-num-batched-tokens", int64(c.MaxStepTokens), maxStepTokens},
		{"--ctx-size", int64(c.KVTokens), 1 << 30},
		{"--cache-ram, in bytes,", c.PrefixCacheBytes, 1 << 42},
		{"--kv-cache-memory-bytes", c.KVBytes, 1 << 50},
		{"--max-queue", int64(c.MaxQueue), 1 << 30},
		{"--tensor-parallel-size", int64(c.TensorParallel), maxWorkers},
		{"--ulysses-sequence-parallel-size", int64(c.SequenceParallel), maxWorkers},
		{"--pipeline-parallel-size", int64(c.PipelineParallel), maxWorkers},
		{"--data-parallel-size", int64(c.DataParallel), maxWorkers},
		{"--prefill-replicas", int64(c.PrefillReplicas), maxWorkers},
		{"--prefill-threshold", int64(c.PrefillThreshold), 1 << 30},
		{"--shift-parallel-threshold", int64(c.ShiftThreshold), 1 << 30},
		{"--threads", int64(c.Threads), 1024},
	} {
		if count.value < 0 || count.value > count.most {
			return fmt.Errorf("%s %d: use 1 to %d", count.flag, count.value, count.most)
		}
	}
	for _, url := range c.StoreURLs {
		if err := kvcache.CheckURL(url); err != nil {
			return err
		}
	}
	switch {
	case c.DisablePrefixCache && len(c.StoreURLs)+len(c.Stores)+c.PrefillReplicas > 0:
		return errors.New("--kv-store and --prefill-replicas reuse pages, which --no-enable-prefix-caching forbids: leave one out")
	case c.RequestMemoryBytes != 0 && c.RequestMemoryBytes < budget.MinBytes:
		return fmt.Errorf("--request-memory-bytes %d: use %dM or more", c.RequestMemoryBytes, budget.MinBytes>>20)
	case c.KVTokens > 0 && c.KVBytes > 0:
		return errors.New("--kv-cache-memory-bytes and --ctx-size or --num-gpu-blocks-override are one setting: give only one")
	case slices.Contains(c.APIKeys, ""):
		return errors.New("an API key is empty, which would admit anyone: give a key, or none")
	case c.LocalWorkers > 0 && len(c.WorkerCommand) == 0:
		return errors.New("local workers need a WorkerCommand: give one, or leave LocalWorkers at zero")
	case c.Model == "":
		return errors.New("no model: give a hub name or a folder, as in `lockstep serve HuggingFaceTB/SmolLM2-135M-Instruct`")
	case !(c.MemoryUtilization > 0 && c.MemoryUtilization <= 1):
		return fmt.Errorf("--gpu-memory-utilization %v: use a fraction above 0, up to 1", c.MemoryUtilization)
	case c.StallTimeout < minStallTimeout:
		return fmt.Errorf("--stall-timeout %v: use %v or more", c.StallTimeout, minStallTimeout)
	case c.RecoveryTimeout < 0 || c.MaxQueueWait < 0 || c.DrainTimeout < 0:
		return errors.New("--recovery-timeout, --max-queue-wait and --drain-timeout cannot be negative")
	case c.Collectives != collectivesAuto && c.Collectives != collectivesNATS && c.Collectives != collectivesDirect:
		return fmt.Errorf("--collectives %q: use auto, nats or direct", c.Collectives)
	case c.ShiftParallel && c.SequenceParallel < 2:
		return errors.New("--enable-shift-parallel shifts between Ulysses and tensor parallelism: add --ulysses-sequence-parallel-size 2 or more")
	case c.ShiftThreshold != 0 && !c.ShiftParallel:
		return errors.New("--shift-parallel-threshold needs --enable-shift-parallel")
	case c.NATS.URL != "" && c.NATSListen != "":
		return errors.New("--nats uses an existing server and --nats-listen embeds one: give only one of them")
	case c.NATS.URL == "" && c.NATS.CredentialsFile+c.NATS.CAFile+c.NATS.CertFile+c.NATS.KeyFile != "":
		return errors.New("--nats-creds, --nats-ca, --nats-cert and --nats-key are for an existing server: add --nats URL")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("--ssl-certfile and --ssl-keyfile go together: give both")
	}
	return nil
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return net.ParseIP(host).IsLoopback()
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
