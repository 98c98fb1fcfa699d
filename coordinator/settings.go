package coordinator

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
	"github.com/lockstep/lockstep/coordinator/internal/bus"
	"github.com/lockstep/lockstep/coordinator/internal/children"
	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/drill"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/paging"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/spec"
	"github.com/lockstep/lockstep/transport"
)

// Each part of the server is given only the settings that concern it. They are picked out here.

func (c *Config) modelSettings() served.Settings {
	settings := served.Settings{
		Model: c.Model, Revision: c.Revision, Hub: c.hubOptions(), Overrides: c.ModelOverrides,
		Quantization: c.Quantization, KVFormat: c.kvFormat(), DummyWeights: c.DummyWeights, Speculation: c.Speculation,
		Layout: c.layout(), Private: c.isPrivate(), MaxModelLen: c.MaxModelLen,
		Task: c.task(),
	}
	if c.PrefillReplicas > 0 {
		settings.PrefillLayout = &c.topology().Layouts[c.DataParallel]
	}
	return settings
}

func (c *Config) kvFormat() arch.KVFormat { return arch.KVFormat(c.KVFormat) }

func (c *Config) task() served.Task {
	return served.Task{Runner: c.Runner, Convert: c.Convert, PoolerConfig: c.PoolerConfig}
}

func (c *Config) hubOptions() hub.Options {
	return hub.Options{Token: c.HubToken, CacheDir: c.DownloadDir, Offline: c.Offline, Progress: os.Stderr}
}

// isPrivate reports that no worker but the server's own children can join, and that it shares no store.
func (c *Config) isPrivate() bool {
	reachable := c.NATS.URL+c.NATS.Token+c.NATSListen != ""
	return !reachable && c.LocalWorkers >= c.topology().Workers() && !c.hasStore()
}

func (c *Config) textSettings() served.TextSettings {
	return served.TextSettings{
		Tokenizer: c.Tokenizer, ChatTemplate: c.ChatTemplate, GenerationConfig: c.GenerationConfig,
		Hub: c.hubOptions(), Log: c.Log,
	}
}

func (c *Config) launcher(command children.Command, nats transport.Config, m *served.Model) children.Launcher {
	launcher := children.Launcher{Command: command, NATS: nats, Stderr: os.Stderr, Log: c.Log}
	if m.Digest != wire.DummyDigest {
		launcher.ModelPath = m.Path
	}
	return launcher
}

func (c *Config) hasStore() bool { return len(c.StoreURLs)+len(c.Stores) > 0 }

// layout is that of the groups that decode.
func (c *Config) layout() layout.Layout {
	return layout.Layout{
		Stages: cmp.Or(c.PipelineParallel, 1), Tensor: cmp.Or(c.TensorParallel, 1), Sequence: cmp.Or(c.SequenceParallel, 1),
		Split: c.TensorSplit,
	}
}

func (c *Config) prefillLayout() (layout.Layout, error) {
	if c.PrefillLayout == "" {
		return c.layout(), nil
	}
	return deploy.ParsePrefillLayout(c.PrefillLayout)
}

// topology needs a Config that is complete.
func (c *Config) topology() deploy.Topology {
	prefill, _ := c.prefillLayout()
	decoders := slices.Repeat([]layout.Layout{c.layout()}, c.DataParallel)
	prefills := slices.Repeat([]layout.Layout{prefill}, c.PrefillReplicas)
	return deploy.Topology{Layouts: slices.Concat(decoders, prefills), Decoders: c.DataParallel, LocalWorkers: c.LocalWorkers, Devices: c.localDevices()}
}

func (c *Config) memory(m *served.Model) deploy.Memory {
	memory := deploy.Memory{
		MaxModelLen: c.MaxModelLen, KVTokens: c.KVTokens, KVBytes: c.KVBytes, PrefixCacheBytes: c.PrefixCacheBytes,
		RequestBytes: c.RequestMemoryBytes, Utilization: c.MemoryUtilization,
		ModelContext: c.modelContext(m), RankBytes: m.Bytes, StateBytes: m.StateBytes, FreeBytes: host.FreeBytes(), Log: c.Log,
		MaxSequences: c.MaxSequences, CheckpointBytes: c.CheckpointBytes, SequenceCheckpoints: c.SequenceCheckpoints,
		Window: m.Window(), WindowBytes: m.WindowBytes,
	}
	if c.DisablePrefixCache {
		memory.SequenceCheckpoints = -1
	}
	return memory
}

func (c *Config) logMootFlags(m *served.Model) {
	if ignored := m.Speculation.Ignored; len(ignored) > 0 {
		c.Log.Info("these keys of --speculative-config have nothing to act on here", "keys", ignored)
	}
	if err := m.Speculation.UnusableMTP; err != nil {
		c.Log.Warn("the model's MTP head cannot be used, so drafts come from suffix decoding alone", "error", err)
	}
	if m.Config.IsRecurrent() {
		return
	}
	const reason = " has no effect: this model has no recurrent state, so any cached prefix is reused, page by page"
	if c.SequenceCheckpoints != 0 {
		c.Log.Info("--ctx-checkpoints" + reason)
	}
	if c.CheckpointBytes != 0 {
		c.Log.Info("--checkpoint-memory-bytes" + reason)
	}
}

func (c *Config) drill(m *served.Model) (*drill.Drill, error) {
	// A drill is checked against one layout, so it can name only the groups that have it.
	groups := c.DataParallel
	if c.PrefillLayout == "" {
		groups += c.PrefillReplicas
	}
	d, err := drill.Parse(c.Inject, groups, c.layout(), c.ShiftParallel, m.Config.Shape())
	if err != nil {
		return nil, err
	}
	if m.Config.Pools() && d.NeedsDraws() {
		return nil, fmt.Errorf("--inject: this model draws no tokens, so it has no phase %s", d.Phase)
	}
	return d, d.Fits(m.Config.Vocab, m.Drafter != nil)
}

func (c *Config) clusterSettings(m *served.Model, kv deploy.KV, b *bus.Bus, tenure lease.Tenure) cluster.Settings {
	return cluster.Settings{
		Topology: c.topology(), KV: kv, MemoryUtilization: c.MemoryUtilization, MaxWorkers: deploy.MaxWorkers,
		StepBytes: m.StepBytes(c.MaxStepTokens),
		Model:     m, ModelName: c.Model,
		Assignment: wire.Assignment{
			Config: m.Config, Quantization: m.Quantization, Digest: m.Digest, Stamp: m.Stamp, TracesEndpoint: c.TracesEndpoint,
			StateDrafts: m.StateDrafts(), KVFormat: m.KVFormat,
		},
		Session: b.Session(), Host: host.Name(), Token: b.Local().Token, Secret: rand.Text(),
		Term: tenure.Term, Predecessor: tenure.Predecessor, IsTakeover: tenure.IsTakeover,
		Collectives: c.Collectives, IsNATSEncrypted: b.IsEncrypted(),
		StallTimeout: c.StallTimeout, RecoveryTimeout: c.RecoveryTimeout,
	}
}

func (c *Config) dispatchSettings(m *served.Model, kv deploy.KV, policy *spec.Policy, pager *paging.Pager) dispatch.Settings {
	settings := dispatch.Settings{
		Topology: c.topology(),
		Model: dispatch.Model{
			Vocab: m.Config.Vocab, Context: kv.Longest, PageBytes: m.WholePageBytes,
			PerPosition: m.AttentionCost(), PerScore: m.Config.ScoreCost(), HasDraftModel: m.HasDraftModel(), HasMTP: m.HasMTP(),
			StateBytes: int(m.Config.WholeStateBytes()), StateDrafts: m.StateDrafts(), Window: m.Window(),
		},
		KeepsPassed: kv.KeepsPassed, TellsLabels: c.Failover,
		MaxSequences: c.MaxSequences, MaxStepTokens: c.MaxStepTokens, PrefixCache: !c.DisablePrefixCache,
		SequenceCheckpoints: max(0, cmp.Or(c.SequenceCheckpoints, deploy.DefaultSequenceCheckpoints)),
		ShiftThreshold:      -1, PrefillThreshold: c.PrefillThreshold,
		MaxQueue: c.MaxQueue, MaxQueueWait: c.MaxQueueWait, RecoveryTimeout: c.RecoveryTimeout, Policy: policy,
	}
	if c.ShiftParallel {
		settings.ShiftThreshold = c.ShiftThreshold
	}
	if pager != nil {
		settings.Store = pager.Cache
	}
	return settings
}

func (c *Config) observerSettings(kv deploy.KV, tracer *tracing.Tracer, url string) observe.Settings {
	return observe.Settings{
		ModelName: c.ServedNames[0], URL: url, Groups: c.DataParallel + c.PrefillReplicas, Pages: kv.Pages, Context: kv.Context,
		KVFormat: c.kvFormat(), PrefixCache: !c.DisablePrefixCache, StallDir: c.StallDir, Tracer: tracer, Log: c.Log,
	}
}

func (c *Config) apiOptions() api.Options {
	return api.Options{
		GenerationOverrides: c.GenerationOverrides, ChatTemplateKwargs: c.ChatTemplateKwargs,
		ToolCallParser: c.ToolCallParser, ReasoningParser: c.ReasoningParser, ThinkingBudget: c.ThinkingBudget, MaxLogprobs: c.MaxLogprobs, Seed: c.Seed,
		ReasoningContent: c.ReasoningContent, KeepAlive: c.SSEKeepAliveInterval,
	}
}

func (c *Config) responsesSettings() store.Config {
	return store.Config{URL: c.ResponsesStore, Bytes: c.ResponsesStoreBytes, IsShared: c.Failover}
}

// shownSettings are the flags that bear on speed, for /debug/status. A store's URL may hold a password, so stores are only counted.
func (c *Config) shownSettings() map[string]string {
	settings := map[string]string{
		"max-num-seqs": strconv.Itoa(c.MaxSequences), "max-num-batched-tokens": strconv.Itoa(c.MaxStepTokens),
		"max-queue": strconv.Itoa(c.MaxQueue), "enable-prefix-caching": strconv.FormatBool(!c.DisablePrefixCache),
		"quantization": c.Quantization, "speculative-config": c.Speculation, "override-generation-config": c.GenerationOverrides,
		"kv-cache-dtype": c.KVFormat,
	}
	if c.hasStore() {
		settings["kv-store"] = host.Plural(len(c.StoreURLs)+len(c.Stores), "tier")
	}
	if c.DummyWeights {
		settings["load-format"] = "dummy"
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	return settings
}
