package chat_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

var referencePath = flag.String("reference", "testdata/reference.json", "output of tools/chat_reference.py")

// prompts has what transformers rendered, by name; nil where it raised an error.
type prompts map[string]*string

type reference struct {
	Cases map[string]struct {
		Messages, Tools, Kwargs json.RawMessage
		AddGenerationPrompt     bool `json:"add_generation_prompt"`
		ContinueFinalMessage    bool `json:"continue_final_message"`
	}
	Model     prompts
	ModelIDs  []int32 `json:"model_ids"`
	Templates map[string]prompts
	Snippets  prompts
}

func (r *reference) input(name string) chat.Input {
	c := r.Cases[name]
	return chat.Input{
		Messages: c.Messages, Tools: c.Tools, Kwargs: c.Kwargs,
		AddGenerationPrompt: c.AddGenerationPrompt, ContinueFinalMessage: c.ContinueFinalMessage,
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func readReference(t testing.TB) (r reference) {
	if err := json.Unmarshal(must(os.ReadFile(*referencePath))(t), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func render(source, dir string, in chat.Input) (string, error) {
	template, err := chat.Parse(source, dir)
	if err != nil {
		return "", err
	}
	return template.Render(context.Background(), in)
}

func compare(t *testing.T, name, got string, err error, want *string) {
	t.Helper()
	switch {
	case want == nil && err == nil:
		t.Errorf("%s: got %.200q, where transformers raises an error", name, got)
	case want != nil && err != nil:
		t.Errorf("%s: %v", name, err)
	case want != nil && got != *want:
		same := 0
		for same < min(len(got), len(*want)) && got[same] == (*want)[same] {
			same++
		}
		from := max(0, same-30)
		t.Errorf("%s: from byte %d\n got %.120q\nwant %.120q", name, from, got[from:], (*want)[from:])
	}
}

func TestPromptsEqualTransformers(t *testing.T) {
	ref, dir := readReference(t), modeltest.SmolLM(t)
	own := must(chat.Load(dir))(t)
	for name, want := range ref.Model {
		got, err := own.Render(t.Context(), ref.input(name))
		compare(t, name, got, err, want)
	}
	ids := must(tokenizer.Load(dir))(t).Encode(must(own.Render(t.Context(), ref.input("several turns")))(t), false)
	if !slices.Equal(ids, ref.ModelIDs) {
		t.Errorf("the prompt's ids are %v, want %v", ids, ref.ModelIDs)
	}
	for path, all := range ref.Templates {
		t.Run(filepath.Base(path), func(t *testing.T) {
			source := string(must(os.ReadFile(path))(t))
			for name, want := range all {
				got, err := render(source, dir, ref.input(name))
				compare(t, name, got, err, want)
				got, err = render(strings.ReplaceAll(source, "\n", "\r\n"), dir, ref.input(name))
				compare(t, name+" with CRLF", got, err, want)
			}
		})
	}
	for source, want := range ref.Snippets {
		got, err := render(strings.ReplaceAll(source, "⏎", "\n"), dir, ref.input("one call"))
		compare(t, source, got, err, want)
	}
}

var hello = chat.Input{Messages: json.RawMessage(`[{"role":"user","content":"hi"}]`)}

func TestAnEmptyTemplateIsRefused(t *testing.T) {
	if _, err := chat.Parse("", t.TempDir()); err == nil || !strings.Contains(err.Error(), "is empty") {
		t.Errorf("got %v", err)
	}
}

func TestLoadFindsTheTemplateWhereTransformersDoes(t *testing.T) {
	const config = "tokenizer_config.json"
	withTools := hello
	withTools.Tools = json.RawMessage(`[{}]`)
	for name, c := range map[string]struct {
		files        map[string]string
		plain, tools string
	}{
		"in the config":        {map[string]string{config: `{"chat_template":"a{{bos_token}}","bos_token":{"content":"<s>"}}`}, "a<s>", "a<s>"},
		"a file comes first":   {map[string]string{config: `{"chat_template":"a"}`, "chat_template.jinja": "\uFEFFb"}, "b", "b"},
		"a file in UTF-16":     {map[string]string{"chat_template.jinja": "\xff\xfe\xe9\x00"}, "é", "é"},
		"one for tools, named": {map[string]string{config: `{"chat_template":[{"name":"default","template":"a"},{"name":"tool_use","template":"t"}]}`}, "a", "t"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for file, text := range c.files {
				if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			template := must(chat.Load(dir))(t)
			if plain, tools := must(template.Render(t.Context(), hello))(t), must(template.Render(t.Context(), withTools))(t); plain != c.plain || tools != c.tools {
				t.Errorf("got %q and with tools %q, want %q and %q", plain, tools, c.plain, c.tools)
			}
		})
	}
	if _, err := chat.Load(modeltest.GPT2(t)); !errors.Is(err, chat.ErrNoTemplate) {
		t.Errorf("GPT-2: got %v, want ErrNoTemplate", err)
	}
}
