package api

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

// Options are the operator's choices about requests, as the coordinator's Config has them.
type Options struct {
	GenerationOverrides string
	ChatTemplateKwargs  string
	ToolCallParser      string
	ReasoningParser     string
	MaxLogprobs         int
	Seed                *int64
}

// Defaults are Options that have been checked. The zero value chooses nothing.
type Defaults struct {
	fields       field.Object // stand in for those that a request omits
	maxTokens    int          // for a request that gives no limit; may be unlimited
	maxNewTokens int          // caps every request
	kwargs       field.Object
	calls        reply.CallFormat
	keepThinking bool
	maxLogprobs  int
	seed         *int64
}

// defaultable are the request fields whose default can be chosen.
var defaultable = []string{
	"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty",
	"seed", "ignore_eos", "skip_special_tokens", "return_tokens_as_token_ids",
}

var callFormats = map[string]reply.CallFormat{"hermes": reply.Hermes, "llama3_json": reply.Llama}

// NewDefaults needs no model, so that a mistake is known before a download.
func NewDefaults(o Options) (d Defaults, err error) {
	d = Defaults{calls: callFormats[o.ToolCallParser], keepThinking: o.ReasoningParser == "none", maxLogprobs: o.MaxLogprobs, seed: o.Seed}
	switch {
	case o.ToolCallParser != "" && d.calls == reply.NoCalls:
		return d, fmt.Errorf("--tool-call-parser %q is not supported: use %s, or leave it out, and the format follows from the chat template",
			o.ToolCallParser, strings.Join(slices.Sorted(maps.Keys(callFormats)), " or "))
	case !slices.Contains([]string{"", "none", "deepseek_r1", "qwen3"}, o.ReasoningParser):
		return d, fmt.Errorf("--reasoning-parser %q is not supported: use deepseek_r1 or qwen3, which read <think> tags, or none", o.ReasoningParser)
	case o.MaxLogprobs < 0 || o.MaxLogprobs > mostLogprobs:
		return d, fmt.Errorf("--max-logprobs %d: use 1 to %d", o.MaxLogprobs, mostLogprobs)
	}
	if err := d.readOverrides(o.GenerationOverrides); err != nil {
		return d, fmt.Errorf("the sampling defaults (--override-generation-config, --temp and its kin): %w", err)
	}
	if d.kwargs, err = field.Parse(cmp.Or(o.ChatTemplateKwargs, "{}")); err == nil {
		refuseReservedKwargs(d.kwargs)
		d.kwargs.Members(maxTemplateKwargs, func(string, field.Value) {}) // so that no request meets that limit
		err = d.kwargs.Err()
	}
	if err != nil {
		return d, fmt.Errorf("--default-chat-template-kwargs: %w", err)
	}
	return d, nil
}

func (d *Defaults) readOverrides(text string) error {
	given, err := field.Parse(cmp.Or(text, "{}"))
	if err != nil {
		return err
	}
	known := slices.Concat(defaultable, []string{"max_tokens", "max_new_tokens"})
	given.Members(maxTemplateKwargs, func(name string, v field.Value) {
		if !slices.Contains(known, name) {
			v.Refuse("is not one of %s", strings.Join(known, ", "))
		}
	})
	j := &job{body: given}
	new(server).readParams(j)
	for _, name := range []string{"ignore_eos", "skip_special_tokens", "return_tokens_as_token_ids"} {
		given.Get(name).Bool(false)
	}
	d.fields, d.maxNewTokens = given, given.Get("max_new_tokens").Int(0, 1, math.MaxInt32)
	if v := given.Get("max_tokens"); v.Equals(unlimited) {
		d.maxTokens = unlimited
	} else {
		d.maxTokens = v.Int(0, 1, math.MaxInt32)
	}
	return given.Err()
}
