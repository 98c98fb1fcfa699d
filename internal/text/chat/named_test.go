package chat

import (
	"encoding/json"
	"os"
	"testing"
)

// The file holds what llama.cpp's llama_chat_apply_template gives for these messages.
func TestK8NamedTemplatesWriteWhatLlamaServerWrites(t *testing.T) {
	const messages = `[{"role":"system","content":" Be brief. "},{"role":"user","content":" One\n"},` +
		`{"role":"assistant","content":" Two "},{"role":"user","content":"Three"}]`
	var want map[string]string
	text, err := os.ReadFile("testdata/named.json")
	if err != nil || json.Unmarshal(text, &want) != nil {
		t.Fatal(err)
	}
	for _, name := range Names() {
		source, _ := Named(name, "<bos>")
		compiled, err := compile(source)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		template := &Template{plain: compiled}
		got, err := template.Render(t.Context(), Input{Messages: json.RawMessage(messages), AddGenerationPrompt: true})
		if err != nil || got != "<bos>"+want[name] {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want[name])
		}
	}
}
