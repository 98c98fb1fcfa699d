package chat_test

import (
	"errors"
	"testing"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/chat"
)

func TestTheTemplateOfAGGUF(t *testing.T) {
	for name, c := range map[string]struct {
		template    string
		addBOS      bool
		tools, want string
	}{
		"has the file's special tokens": {"{{ messages[0].content + eos_token }}", false, "", "hi<|im_end|>"},
		"gets the BOS that it lacks":    {"{{ messages[0].content }}", true, "", "<|im_start|>hi"},
		"but not a second one":          {"{{ bos_token + messages[0].content }}", true, "", "<|im_start|>hi"},
		"has another for tools":         {"plain", false, "[{}]", "tools"},
		"can be absent":                 {},
	} {
		template, err := chat.Load(modeltest.TinyGGUF(t, modeltest.Shape{Layers: 1}, modeltest.GGUF{Edit: func(f *modeltest.GGUFFile) {
			f.Keys["tokenizer.chat_template"], f.Keys["tokenizer.chat_template.tool_use"] = c.template, "tools"
			f.Keys["tokenizer.ggml.add_bos_token"] = c.addBOS
		}}))
		var got string
		if err == nil {
			got, err = template.Render(t.Context(), chat.Input{Messages: []byte(`[{"role": "user", "content": "hi"}]`), Tools: []byte(c.tools)})
		}
		if got != c.want || errors.Is(err, chat.ErrNoTemplate) != (c.template == "") {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
}
