package served

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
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
	ChatTemplate     string // A file, the template itself, or the name of a well-known one.
	GenerationConfig string // A folder, or "vllm" for none.

	Hub hub.Options
	Log *slog.Logger
}

// Check joins the problems that are known before a download.
func (s TextSettings) Check() error {
	_, err := chooseGeneration(s.GenerationConfig, checkpoint.Generation{})
	// Only a value that names no file is read here, since a pipe can be read only once.
	if _, statErr := os.Stat(s.ChatTemplate); s.ChatTemplate != "" && statErr != nil {
		_, templateErr := templateSource(s.ChatTemplate, "")
		err = errors.Join(err, templateErr)
	}
	return err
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
		s.Hub.SkipWeights, s.Hub.TextOnly = true, true
		if path, err = hub.Resolve(ctx, s.Tokenizer, s.Hub); err != nil {
			return t, fmt.Errorf("--tokenizer: %w", err)
		}
	}
	if t.Generation, err = checkpoint.ReadGeneration(m.Path); err != nil {
		return t, err
	}
	if unused := t.Generation.Unused; unused != nil {
		s.Log.Warn("generation_config.json has keys that are not applied: ask for the like in each request", "keys", strings.Join(unused, ", "))
	}
	if m.files == nil && s.Tokenizer == "" && !tokenizer.Exists(path) {
		return t, nil
	}
	if t.Tokenizer, err = tokenizer.Load(path); err != nil {
		return t, err
	}
	if m.Config.Labels > 0 && t.Tokenizer.Framing().Pair == nil {
		return t, errors.New("the tokenizer does not say how a query and a document are joined: give the reranker's original to --tokenizer")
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
	source, err := templateSource(s.ChatTemplate, leadingText(t.Tokenizer))
	if err != nil {
		return t, err
	}
	if t.Template, err = chat.Parse(source, path); err != nil {
		return t, fmt.Errorf("--chat-template: %w", err)
	}
	return t, nil
}
