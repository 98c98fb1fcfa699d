// Package chat turns a conversation into a prompt with the model's own template, byte for byte as transformers'
// apply_chat_template does. The prompt spells out its special tokens, so encode it without adding more.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
	"github.com/lockstep/lockstep/internal/text/jinja"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// ErrNoTemplate is what Load returns for a model that is not meant for chat.
var ErrNoTemplate = errors.New("the model has no chat template")

// Template is immutable, and safe for concurrent use.
type Template struct {
	plain, withTools *jinja.Template
	source           string
	specials         tokenizer.Specials
}

// Some models have one template for requests with tools and another for the rest.
const (
	plainName = "default"
	toolsName = "tool_use"
)

// ReadFile returns the source of a template from a file.
func ReadFile(path string) (string, error) {
	text, err := userfile.ReadText(path, jinja.MaxSourceBytes)
	return string(text), err
}

// Load reads the template of a GGUF file, or of a model folder: chat_template.jinja, or else the one in tokenizer_config.json.
func Load(model string) (*Template, error) {
	sources, err := readSources(model)
	if err != nil {
		return nil, err
	}
	if sources[plainName] == "" {
		return nil, ErrNoTemplate
	}
	t, err := Parse(sources[plainName], model)
	if source := sources[toolsName]; err == nil && source != "" {
		t.source = source
		t.withTools, err = compile(source)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: give another with --chat-template", err)
	}
	return t, nil
}

// Parse compiles a template for a model, whose special tokens it may use.
func Parse(source, model string) (*Template, error) {
	if source == "" {
		return nil, errors.New("the template is empty, so every prompt would be")
	}
	compiled, err := compile(source)
	if err != nil {
		return nil, err
	}
	specials, err := tokenizer.ReadSpecials(model)
	if err != nil {
		return nil, err
	}
	return &Template{compiled, compiled, source, specials}, nil
}

// Source returns the text of the template that requests with tools use, which shows the form of a tool call.
func (t *Template) Source() string { return t.source }

func compile(source string) (*jinja.Template, error) {
	// A template that was pasted into a config or a GGUF file may have brought its own file's byte order mark along.
	compiled, err := jinja.Parse(strings.TrimPrefix(source, "\uFEFF"))
	if err != nil {
		return nil, fmt.Errorf("chat template: %w", err)
	}
	return compiled, nil
}

func readSources(model string) (map[string]string, error) {
	if gguf.IsFile(model) {
		return gguf.Read(model, func(h *gguf.Header) (map[string]string, error) {
			const key = "tokenizer.chat_template"
			return map[string]string{plainName: h.Text(key), toolsName: h.Text(key + "." + toolsName)}, nil
		})
	}
	sources, err := templateFiles(model)
	if err == nil && len(sources) == 0 {
		return configTemplates(model)
	}
	return sources, err
}

func templateFiles(dir string) (map[string]string, error) {
	sources := map[string]string{}
	for name, path := range map[string]string{
		plainName: "chat_template.jinja",
		toolsName: "additional_chat_templates/tool_use.jinja",
	} {
		source, err := ReadFile(filepath.Join(dir, path))
		if err == nil {
			sources[name] = source
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return sources, nil
}

func configTemplates(dir string) (map[string]string, error) {
	path := filepath.Join(dir, "tokenizer_config.json")
	var config struct {
		Template json.RawMessage `json:"chat_template"`
	}
	if err := userfile.ReadJSON(path, &config); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoTemplate
	} else if err != nil {
		return nil, err
	}
	var single string
	if config.Template == nil || json.Unmarshal(config.Template, &single) == nil {
		return map[string]string{plainName: single}, nil
	}
	var list []struct{ Name, Template string }
	if json.Unmarshal(config.Template, &list) != nil {
		return nil, fmt.Errorf("%s: chat_template is neither a string nor a list of named templates", path)
	}
	sources := map[string]string{}
	for _, named := range list {
		sources[named.Name] = named.Template
	}
	return sources, nil
}
