package cluster

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/modeltest"
)

type chatAnswer struct {
	Choices []struct{ Message, Logprobs any }
	Usage   struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
	}
}

func chat(t *testing.T, s *rig.Server) (answer chatAnswer) {
	t.Helper()
	response, err := s.Post(t.Context(), "/v1/chat/completions", rig.Request{
		"messages": []rig.Request{{"role": "user", "content": "123"}},
		"seed":     1, "max_tokens": 24, "ignore_eos": true, "logprobs": true, "top_logprobs": 2,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Usage.Completion != 24 {
		t.Fatalf("got %s with %+v and %v", response.Status, answer, err)
	}
	return answer
}

// Each rank's share of the heads and of the MLP ends inside a block of 256. The model also drafts for itself.
func TestAGGUFOfMixedTypesHasOneAnswer(t *testing.T) {
	types := arch.GGMLTypes()
	shape := modeltest.Shape{Layers: 4, Heads: 8, KVHeads: 2, Hidden: 256, MLP: 768, Untied: true}
	parts := gguf.Parts(modeltest.TinyGGUF(t, shape, modeltest.GGUF{Types: types, Parts: 2, Edit: func(f *modeltest.GGUFFile) {
		f.Keys["tokenizer.chat_template"] = "{{ bos_token + messages[0].content + eos_token }}"
	}}))
	want := chat(t, rig.Serve(t, parts[0], "--threads 1 -q gguf "+rig.Reference))
	if want.Usage.Prompt != 5 {
		t.Errorf("the prompt has %d tokens, where the file's template gives 5", want.Usage.Prompt)
	}

	s := rig.Launch(t, parts[1], fmt.Sprintf(`-tp 2 --local-workers 1 --threads 1 --speculative-config {"model":%q}`, parts[0]))
	remote := join(t, s, "")
	s.AwaitReady()
	if got := chat(t, s); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	remote.Await("weights received")

	output, code := rig.Run(t, "serve", parts[0], "--port", "0", "-q", "q4_0")
	if contains(t, output, "already quantized"); code != 1 {
		t.Errorf("quantizing twice ended with %d", code)
	}
}
