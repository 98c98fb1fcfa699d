package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// text is how a model's prompts are written. Dummy weights can do without a tokenizer, and any model without a template.
type text struct {
	tokenizer  *tokenizer.Tokenizer
	template   *chat.Template
	generation checkpoint.Generation
}

func loadText(ctx context.Context, cfg *Config, m *servedModel) (t text, err error) {
	path := m.path
	if cfg.Tokenizer != "" {
		if path, err = hub.Resolve(ctx, cfg.Tokenizer, hub.Options{Token: cfg.HubToken, SkipWeights: true, Progress: os.Stderr}); err != nil {
			return t, fmt.Errorf("--tokenizer: %w", err)
		}
	}
	if t.generation, err = checkpoint.ReadGeneration(m.path); err != nil {
		return t, err
	}
	if cfg.DummyWeights && cfg.Tokenizer == "" && !tokenizer.Exists(path) {
		return t, nil
	}
	if t.tokenizer, err = tokenizer.Load(path); err != nil {
		return t, err
	}
	if t.tokenizer.GuessesSplits() {
		cfg.Log.Warn("the GGUF file names no pre-tokenizer, so words may be cut wrongly: give the original model to --tokenizer")
	}
	beside, _ := checkpoint.ReadGeneration(path) // a tokenizer's folder need not have the file
	t.generation.EOS = slices.DeleteFunc(slices.Concat(t.generation.EOS, beside.EOS, t.tokenizer.Ends()), m.isForeign)
	if cfg.ChatTemplate == "" {
		if t.template, err = chat.Load(path); errors.Is(err, chat.ErrNoTemplate) {
			err = nil
		}
		return t, err
	}
	source := cfg.ChatTemplate
	if !strings.Contains(source, "{") {
		file, err := os.ReadFile(source)
		if err != nil {
			return t, fmt.Errorf("--chat-template is neither a template nor a readable file: %w", err)
		}
		source = strings.TrimPrefix(string(file), "\ufeff")
	}
	if t.template, err = chat.Parse(source, path); err != nil {
		return t, fmt.Errorf("--chat-template: %w", err)
	}
	return t, nil
}
