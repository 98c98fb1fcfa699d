package served

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// TextSettings say where the tokenizer, the chat template and the defaults for generation come from.
// An empty field means the model's own.
type TextSettings struct {
	Tokenizer        string // A hub name or a folder.
	ChatTemplate     string // A file, or the template itself.
	GenerationConfig string // A folder, or "vllm" for none.

	Hub hub.Options
	Log *slog.Logger
}

// Text is how a model's prompts are written. Dummy weights can do without a tokenizer, and any model without a template.
type Text struct {
	Tokenizer  *tokenizer.Tokenizer
	Template   *chat.Template
	Generation checkpoint.Generation
}

// LoadText reads the tokenizer, the chat template and the defaults for generation.
func (m *Model) LoadText(ctx context.Context, s TextSettings) (Text, error) {
	t, err := m.loadText(ctx, s)
	if err != nil {
		return t, err
	}
	t.Generation, err = chooseGeneration(s.GenerationConfig, t.Generation)
	return t, err
}

func (m *Model) loadText(ctx context.Context, s TextSettings) (t Text, err error) {
	path := m.Path
	if s.Tokenizer != "" {
		s.Hub.SkipWeights = true
		if path, err = hub.Resolve(ctx, s.Tokenizer, s.Hub); err != nil {
			return t, fmt.Errorf("--tokenizer: %w", err)
		}
	}
	if t.Generation, err = checkpoint.ReadGeneration(m.Path); err != nil {
		return t, err
	}
	if m.files == nil && s.Tokenizer == "" && !tokenizer.Exists(path) {
		return t, nil
	}
	if t.Tokenizer, err = tokenizer.Load(path); err != nil {
		return t, err
	}
	if t.Tokenizer.GuessesSplits() {
		s.Log.Warn("the GGUF file names no pre-tokenizer, so words may be cut wrongly: give the original model to --tokenizer")
	}
	beside, _ := checkpoint.ReadGeneration(path) // a tokenizer's folder need not have the file
	t.Generation.EOS = slices.DeleteFunc(slices.Concat(t.Generation.EOS, beside.EOS, t.Tokenizer.Ends()), m.IsOutsideVocabulary)
	if s.ChatTemplate == "" {
		if t.Template, err = chat.Load(path); errors.Is(err, chat.ErrNoTemplate) {
			err = nil
		}
		return t, err
	}
	source := s.ChatTemplate
	if !strings.Contains(source, "{") {
		source, err = chat.ReadFile(source)
		if err != nil {
			return t, fmt.Errorf("--chat-template is neither a template nor a readable file: %w", err)
		}
	}
	if t.Template, err = chat.Parse(source, path); err != nil {
		return t, fmt.Errorf("--chat-template: %w", err)
	}
	return t, nil
}
