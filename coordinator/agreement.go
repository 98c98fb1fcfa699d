package coordinator

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// agreedSettings has all that must not depend on which coordinator a request reaches, or on which one leads.
// A later release compares these by name and value, so their spellings stay.
func agreedSettings(p *parts, text *served.Text) map[string]string {
	c, m := p.cfg, p.model
	generation, _ := json.Marshal(text.Generation) // It has only numbers.
	settings := map[string]any{
		"the weights": fmt.Sprintf("%.12s", m.Digest), "the model's configuration": fmt.Sprintf("%.6x", m.RootKey()),
		"the arithmetic version": arch.ArithmeticVersion, "the token": fmt.Sprintf("%.4x", wire.Proof(c.NATS.Token, "lease")),
		"--quantization": m.Quantization, "--kv-cache-dtype": m.KVFormat.Name(),
		"--served-model-name": c.ServedNames, "--pooler-config": c.PoolerConfig,

		"--tokenizer": vocabularyHash(text.Tokenizer), "the end tokens": text.Generation.EOS,
		"--generation-config": string(generation), "--override-generation-config": c.GenerationOverrides,
		"--default-chat-template-kwargs": c.ChatTemplateKwargs, "--chat-template": "none",
		"--tool-call-parser": c.ToolCallParser, "--reasoning-parser": c.ReasoningParser, "--thinking-token-budget": c.ThinkingBudget,
		"--reasoning-content": c.ReasoningContent, "--responses-store": c.ResponsesStore,
		"--max-logprobs": cmp.Or(c.MaxLogprobs, api.DefaultLogprobs), "--seed": "none",

		"the layouts": fmt.Sprint(c.topology().Layouts), "--tensor-split": c.TensorSplit, "--prefill-replicas": c.PrefillReplicas,
		"--enable-shift-parallel": c.ShiftParallel, "--collectives": c.Collectives,
		"--max-model-len": p.kv.Context, "the KV's pages, windowed pages and slots": []int{p.kv.Pages, p.kv.WindowPages, p.kv.Slots},
		"--max-num-seqs": c.MaxSequences, "--max-num-batched-tokens": c.MaxStepTokens, "--enable-prefix-caching": !c.DisablePrefixCache,
		"--speculative-config": c.Speculation, "the tiers of --kv-store": len(c.StoreURLs) + len(c.Stores),
	}
	if text.Template != nil {
		settings["--chat-template"] = fmt.Sprintf("%.6x", sha256.Sum256([]byte(text.Template.Source())))
	}
	if c.Seed != nil {
		settings["--seed"] = *c.Seed
	}
	spelled := map[string]string{}
	for name, value := range settings {
		spelled[name] = fmt.Sprint(value)
	}
	return spelled
}

func vocabularyHash(t *tokenizer.Tokenizer) string {
	if t == nil {
		return "none"
	}
	sum := sha256.New()
	for id := range int32(t.Size()) {
		sum.Write(t.Bytes(id))
		sum.Write([]byte{0})
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil))
}
