package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

const (
	// A request may ask for DefaultLogprobs candidates a token, and --max-logprobs can allow up to mostLogprobs.
	DefaultLogprobs = 20
	mostLogprobs    = 1000
)

// Options are the operator's choices about requests, as the coordinator's Config has them.
type Options struct {
	GenerationOverrides string
	ChatTemplateKwargs  string
	ToolCallParser      string
	ReasoningParser     string
	ThinkingBudget      int
	MaxLogprobs         int
	Seed                *int64
	ReasoningContent    bool
	KeepAlive           time.Duration
}

// Defaults are Options that have been checked. The zero value chooses nothing.
type Defaults struct {
	options   Options
	variables []generate.Variable
}

// NewDefaults needs no model, so that a mistake is known before a download.
func NewDefaults(o Options) (Defaults, error) {
	var problems []error
	if o.ToolCallParser != "" && !slices.Contains(generate.ToolCallParsers, o.ToolCallParser) {
		problems = append(problems, fmt.Errorf("--tool-call-parser %q is not supported: use one of %s, or leave it out, and the format follows from the chat template",
			o.ToolCallParser, strings.Join(generate.ToolCallParsers, ", ")))
	}
	if o.ReasoningParser != "" && !slices.Contains(generate.ReasoningParsers, o.ReasoningParser) {
		problems = append(problems, fmt.Errorf("--reasoning-parser %q is not supported: use one of %s, or leave it out, and the format follows from the chat template",
			o.ReasoningParser, strings.Join(generate.ReasoningParsers, ", ")))
	}
	if o.ThinkingBudget < 0 {
		problems = append(problems, fmt.Errorf("--thinking-token-budget %d: use 1 or more, or leave it out", o.ThinkingBudget))
	}
	if o.MaxLogprobs < 0 || o.MaxLogprobs > mostLogprobs {
		problems = append(problems, fmt.Errorf("--max-logprobs %d: use 1 to %d", o.MaxLogprobs, mostLogprobs))
	}
	if _, err := decode.ReadDefaults(o.GenerationOverrides, generate.Request{}); err != nil {
		problems = append(problems, fmt.Errorf("the sampling defaults (--override-generation-config, --temp and its kin): %w", err))
	}
	variables, err := decode.ReadTemplateVariables(o.ChatTemplateKwargs)
	if err != nil {
		problems = append(problems, fmt.Errorf("--default-chat-template-kwargs: %w", err))
	}
	return Defaults{o, variables}, errors.Join(problems...)
}
