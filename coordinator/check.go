package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/stores/store"
)

const (

	// Heartbeats come every 100 ms, so a shorter timeout would be mostly noise.
	minStallTimeout = 500 * time.Millisecond
	maxStepTokens   = 1 << 16
)

// Check joins every problem that can be found without the model, each on a line of its own. Run checks the same.
func (c *Config) Check() error {
	completed := *c
	_, defaultsErr := api.NewDefaults(c.apiOptions())
	model := served.Settings{Speculation: c.Speculation, Quantization: c.Quantization, KVFormat: c.kvFormat(), Task: c.task()}
	return errors.Join(completed.complete(), defaultsErr, model.Check(), c.textSettings().Check())
}

// complete validates the configuration and fills in the defaults that do not depend on the model.
func (c *Config) complete() error {
	c.Listen = cmp.Or(c.Listen, "127.0.0.1:8000")
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 30*time.Second)
	c.MaxSequences, c.MaxStepTokens = cmp.Or(c.MaxSequences, 256), cmp.Or(c.MaxStepTokens, 2048)
	c.MemoryUtilization = cmp.Or(c.MemoryUtilization, deploy.DefaultUtilization)
	c.MaxQueue, c.MaxQueueWait = cmp.Or(c.MaxQueue, 1024), cmp.Or(c.MaxQueueWait, 5*time.Minute)
	c.StallTimeout, c.RecoveryTimeout = cmp.Or(c.StallTimeout, 2*time.Second), cmp.Or(c.RecoveryTimeout, 10*time.Second)
	c.Collectives = cmp.Or(c.Collectives, cluster.CollectivesAuto)
	if len(c.ServedNames) == 0 {
		c.ServedNames = []string{c.Model}
	}
	if c.StallDir == "" {
		c.StallDir = filepath.Join(host.CacheDirOrTemp(), "stalls")
	}
	if err := c.check(); err != nil {
		return err
	}
	c.ShiftThreshold = cmp.Or(c.ShiftThreshold, 512)
	return c.completeLayout()
}

func (c *Config) check() error {
	var problems []error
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
		{"--ctx-checkpoints", int64(max(0, c.SequenceCheckpoints)), 1 << 16},
		{"--checkpoint-memory-bytes", c.CheckpointBytes, 1 << 50},
		{"--max-queue", int64(c.MaxQueue), 1 << 30},
		{"--tensor-parallel-size", int64(c.TensorParallel), deploy.MaxWorkers},
		{"--ulysses-sequence-parallel-size", int64(c.SequenceParallel), deploy.MaxWorkers},
		{"--pipeline-parallel-size", int64(c.PipelineParallel), deploy.MaxWorkers},
		{"--data-parallel-size", int64(c.DataParallel), deploy.MaxWorkers},
		{"--prefill-replicas", int64(c.PrefillReplicas), deploy.MaxWorkers},
		{"--prefill-threshold", int64(c.PrefillThreshold), 1 << 30},
		{"--shift-parallel-threshold", int64(c.ShiftThreshold), 1 << 30},
		{"--threads", int64(c.Threads), 1024},
	} {
		if count.value < 0 || count.value > count.most {
			problems = append(problems, fmt.Errorf("%s %d: use 1 to %d", count.flag, count.value, count.most))
		}
	}
	for _, url := range c.StoreURLs {
		_, err := store.Parse(url)
		problems = append(problems, err)
	}
	return errors.Join(append(problems, c.responsesSettings().Check(), c.checkValues())...)
}

func (c *Config) checkValues() error {
	var problems []error
	refuse := func(isWrong bool, format string, args ...any) {
		if isWrong {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	refuse(c.DisablePrefixCache && len(c.StoreURLs)+len(c.Stores)+c.PrefillReplicas > 0,
		"--kv-store and --prefill-replicas reuse pages, which --no-enable-prefix-caching forbids: leave one out")
	refuse(c.RequestMemoryBytes != 0 && c.RequestMemoryBytes < budget.MinBytes,
		"--request-memory-bytes %d: use %dM or more", c.RequestMemoryBytes, budget.MinBytes>>20)
	refuse(c.KVTokens > 0 && c.KVBytes > 0,
		"--kv-cache-memory-bytes and --ctx-size or --num-gpu-blocks-override are one setting: give only one")
	refuse(slices.Contains(c.APIKeys, ""),
		"an API key is empty, which would admit anyone: give a key, or none")
	refuse(c.LocalWorkers > 0 && len(c.WorkerCommand) == 0,
		"local workers need a WorkerCommand: give one, or leave LocalWorkers at zero")
	refuse(c.Model == "",
		"no model: give a hub name or a folder, as in `lockstep serve HuggingFaceTB/SmolLM2-135M-Instruct`")
	refuse(!(c.MemoryUtilization > 0 && c.MemoryUtilization <= 1),
		"--gpu-memory-utilization %v: use a fraction above 0, up to 1", c.MemoryUtilization)
	refuse(c.StallTimeout < minStallTimeout,
		"--stall-timeout %v: use %v or more", c.StallTimeout, minStallTimeout)
	refuse(c.RecoveryTimeout < 0 || c.MaxQueueWait < 0 || c.DrainTimeout < 0,
		"--recovery-timeout, --max-queue-wait and --drain-timeout cannot be negative")
	refuse(c.Collectives != cluster.CollectivesAuto && c.Collectives != cluster.CollectivesNATS && c.Collectives != cluster.CollectivesDirect,
		"--collectives %q: use auto, nats or direct", c.Collectives)
	refuse(c.ShiftParallel && c.SequenceParallel < 2,
		"--enable-shift-parallel shifts between Ulysses and tensor parallelism: add --ulysses-sequence-parallel-size 2 or more")
	refuse(c.ShiftThreshold != 0 && !c.ShiftParallel,
		"--shift-parallel-threshold needs --enable-shift-parallel")
	refuse(c.NATS.URL != "" && c.NATSListen != "",
		"--nats uses an existing server and --nats-listen embeds one: give only one of them")
	refuse(c.NATS.URL == "" && c.NATS.CredentialsFile+c.NATS.CAFile+c.NATS.CertFile+c.NATS.KeyFile != "",
		"--nats-creds, --nats-ca, --nats-cert and --nats-key are for an existing server: add --nats URL")
	refuse(c.NATS.URL == "" && c.NATS.NKeyFile+c.NATS.JetStreamDomain != "",
		"--nats-nkey and --nats-js-domain are for an existing server: add --nats URL")
	refuse(c.Failover && c.NATS.URL == "",
		"--failover needs a NATS with JetStream that outlives any coordinator: add --nats URL")
	refuse(c.Failover && c.LocalWorkers >= 0 && len(c.WorkerCommand) > 0,
		"--failover cannot have local workers, which would end with their coordinator: add --local-workers 0, and start them with `lockstep worker`")
	refuse((c.CertFile == "") != (c.KeyFile == ""),
		"--ssl-certfile and --ssl-keyfile go together: give both")
	return errors.Join(problems...)
}

func (c *Config) completeLayout() error {
	// As in llama.cpp, a split alone means pipeline stages, of which only the first is here.
	if len(c.TensorSplit) > 0 && c.TensorParallel+c.SequenceParallel+c.PipelineParallel == 0 {
		c.PipelineParallel = len(c.TensorSplit)
		c.LocalWorkers = cmp.Or(c.LocalWorkers, 1)
	}
	c.DataParallel = cmp.Or(c.DataParallel, 1)
	prefill, err := c.prefillLayout()
	if err != nil {
		return err
	}
	if c.PrefillReplicas == 0 && (c.PrefillLayout != "" || c.PrefillThreshold != 0) {
		return errors.New("--prefill-layout and --prefill-threshold need --prefill-replicas")
	}
	c.PrefillThreshold = cmp.Or(c.PrefillThreshold, 256)
	// Pages are handed over through a store.
	if c.PrefillReplicas > 0 && !c.hasStore() {
		c.StoreURLs = []string{"memory://"}
	}
	workers := c.DataParallel*c.layout().Ranks() + c.PrefillReplicas*prefill.Ranks()
	c.LocalWorkers = max(0, cmp.Or(c.LocalWorkers, workers))
	if len(c.WorkerCommand) == 0 {
		c.LocalWorkers = 0
	}
	if most := max(workers, c.LocalWorkers); most > deploy.MaxWorkers {
		return fmt.Errorf("%d workers are more than the limit of %d: lower the parallel sizes or --local-workers", most, deploy.MaxWorkers)
	}
	return nil
}
