package coordinator

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

const mib, gib = 1 << 20, 1 << 30

// header397B describes Qwen3.5-397B-A17B in the types of a dynamic IQ4_NL file.
func header397B() *modeltest.GGUFFile {
	const hidden, experts, vocab, channels = 4096, 512, 248320, (16 + 16 + 64) * 128
	f := &modeltest.GGUFFile{Keys: map[string]any{
		"general.architecture": "qwen35moe", "qwen35moe.attention.layer_norm_rms_epsilon": float32(1e-6), "qwen35moe.rope.freq_base": float32(1e7),
	}}
	for key, size := range map[string]uint32{
		"block_count": 60, "context_length": 262144, "embedding_length": hidden, "full_attention_interval": 4, "rope.dimension_count": 64,
		"attention.head_count": 32, "attention.head_count_kv": 2, "attention.key_length": 256, "attention.value_length": 256,
		"expert_count": experts, "expert_used_count": 10, "expert_feed_forward_length": 1024, "expert_shared_feed_forward_length": 1024,
		"ssm.conv_kernel": 4, "ssm.group_count": 16, "ssm.time_step_rank": 64, "ssm.state_size": 128, "ssm.inner_size": 64 * 128,
	} {
		f.Keys["qwen35moe."+key] = size
	}
	add := func(prefix, dtype string, shapes map[string][]int) {
		for name, shape := range shapes {
			if !strings.Contains(name, "ssm_a") || name == "ssm_alpha" {
				name += ".weight"
			}
			f.Tensors = append(f.Tensors, modeltest.GGUFTensor{Name: prefix + strings.Replace(name, "dt.weight", "dt.bias", 1), Type: dtype, Shape: shape})
		}
	}
	add("", "Q8_0", map[string][]int{"token_embd": {vocab, hidden}, "output": {vocab, hidden}})
	add("", "F32", map[string][]int{"output_norm": {hidden}})
	for layer := range 60 {
		block := fmt.Sprintf("blk.%d.", layer)
		add(block, "IQ4_NL", map[string][]int{"ffn_gate_exps": {experts, 1024, hidden}, "ffn_up_exps": {experts, 1024, hidden}})
		add(block, "IQ4_NL", map[string][]int{"ffn_down_exps": {experts, hidden, 1024}})
		add(block, "Q8_0", map[string][]int{"ffn_gate_shexp": {1024, hidden}, "ffn_up_shexp": {1024, hidden}, "ffn_down_shexp": {hidden, 1024}})
		add(block, "F32", map[string][]int{
			"attn_norm": {hidden}, "post_attention_norm": {hidden}, "ffn_gate_inp": {experts, hidden}, "ffn_gate_inp_shexp": {hidden},
		})
		if layer%4 == 3 {
			add(block, "Q8_0", map[string][]int{"attn_q": {16384, hidden}, "attn_k": {512, hidden}, "attn_v": {512, hidden}, "attn_output": {hidden, 8192}})
			add(block, "F32", map[string][]int{"attn_q_norm": {256}, "attn_k_norm": {256}})
			continue
		}
		add(block, "Q8_0", map[string][]int{"attn_qkv": {channels, hidden}, "attn_gate": {8192, hidden}, "ssm_out": {hidden, 8192}})
		add(block, "F32", map[string][]int{
			"ssm_alpha": {64, hidden}, "ssm_beta": {64, hidden}, "ssm_conv1d": {channels, 4}, "ssm_a": {64}, "ssm_dt": {64}, "ssm_norm": {128},
		})
	}
	return f
}

// threeHosts is a server with the sizes of the llama-server line in e2e/commandline_test.go.
type threeHosts struct {
	cfg   Config
	model *served.Model
}

func openThreeHosts(t *testing.T, path string) *threeHosts {
	h := &threeHosts{cfg: Config{
		Model: path, DummyWeights: true, TensorSplit: []float64{1, 1, 1}, WorkerCommand: []string{"unused"}, Log: slog.New(slog.DiscardHandler),
		PrefixCacheBytes: 8192 * mib, KVTokens: 131072, SequenceCheckpoints: 128, MaxSequences: 2, MaxStepTokens: 1024,
	}}
	err := h.cfg.complete()
	if err == nil {
		h.model, err = served.Open(t.Context(), h.cfg.modelSettings())
	}
	if err != nil {
		t.Fatal(err)
	}
	return h
}

// plan has the coordinator's host and then the two others bring their free memory. It returns the group, or the refusal.
func (h *threeHosts) plan(free ...int64) (report.Group, string) {
	memory := h.cfg.memory(h.model)
	memory.FreeBytes = free[0]
	topology := h.cfg.topology()
	kv, err := deploy.PlanKV(topology, memory)
	if err != nil {
		return report.Group{}, err.Error()
	}
	topology.LocalWorkers = 0
	now := new(stall.Clock).Read(time.Unix(1e9, 0))
	c := cluster.New(cluster.Settings{
		Topology: topology, KV: kv, MemoryUtilization: h.cfg.MemoryUtilization, MaxWorkers: 3, Model: h.model, StallTimeout: time.Second,
	}, now)
	for i, bytes := range free {
		id := fmt.Sprint("host", i)
		c.Handle(now, cluster.Hello{Hello: &wire.Hello{
			Worker: id, Proof: wire.Proof("", id), OldestProtocol: wire.OldestProtocol, Protocol: wire.Protocol, FreeBytes: bytes,
			Arithmetic: arch.ArithmeticVersion, TensorTypes: arch.TensorTypes(), Capabilities: wire.Capabilities(),
		}})
		c.Handle(now, cluster.Beat{Beat: &wire.Beat{Worker: id}})
	}
	idle := func(int) stall.Flight { return stall.Flight{} }
	c.Handle(now, cluster.Supervise{Flight: idle})
	var status report.Status
	c.Describe(&status, now, idle)
	if len(status.Refusals) > 0 {
		return status.Groups[0], status.Refusals[0].Reason
	}
	if status.Groups[0].State == report.Waiting {
		return status.Groups[0], c.Outage().Error()
	}
	return status.Groups[0], ""
}

func TestPlanCountsThe397BsWeightsPagesAndState(t *testing.T) {
	header := header397B()
	h := openThreeHosts(t, header.WriteHeader(t))
	var stored, weights, page, slot int64
	for _, tensor := range header.Tensors {
		stored += tensor.Bytes()
	}
	for rank := range 3 {
		ownWeights, ownPage := h.model.Bytes(h.cfg.layout(), rank)
		weights, page, slot = weights+ownWeights, page+ownPage, slot+h.model.StateBytes(h.cfg.layout(), rank)
	}
	t.Logf("the file has %.1f GiB and the ranks %.1f GiB; a page has %d KiB and a slot %.1f MiB", float64(stored)/gib, float64(weights)/gib, page>>10, float64(slot)/mib)
	// Each of 45 layers has the state of 64 heads, three inputs of the convolution, and a log of 16 drafts.
	const wantSlot = 45 * 4 * (64*128*128 + 3*12288 + 16*(12288+128))
	if weights < stored || weights > stored+stored/100 || page < 16*30<<10 || page > 16*31<<10 || slot != wantSlot {
		t.Error("want the file's size, 30 KiB a token, and ", wantSlot)
	}
}

func TestThe397BFitsThreeHostsOrTheRefusalSaysWhatIsMissing(t *testing.T) {
	h := openThreeHosts(t, header397B().WriteHeader(t))
	// A host of 128 GB has about this much free.
	const large = 115 * gib
	if g, refusal := h.plan(large, large, large); g.Pages < 131072/arch.PageTokens || g.States != 2 || g.Checkpoints != 128 || refusal != "" {
		t.Errorf("got %d pages, %d states and %d checkpoints (%s)", g.Pages, g.States, g.Checkpoints, refusal)
	}
	if g, refusal := h.plan(large, large, 84*gib); g.States != 2 || g.Checkpoints == 0 || g.Checkpoints >= 128 || refusal != "" {
		t.Errorf("with a smaller host, got %d pages, %d states and %d checkpoints (%s)", g.Pages, g.States, g.Checkpoints, refusal)
	}
	for want, free := range map[string][]int64{
		"too little memory: the weights need 71.":                                {60 * gib, large, large},
		"the worker has 60.0 GiB of memory free and the smallest rank needs 70.": {large, large, 60 * gib},
		"rank 2 needs 71.": {large, 71 * gib, 71 * gib},
	} {
		if _, refusal := h.plan(free...); !strings.Contains(refusal, want) {
			t.Errorf("got %q, want %q", refusal, want)
		}
	}
}
