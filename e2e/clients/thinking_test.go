package clients

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

type thoughtfulReply struct {
	Message struct {
		Reasoning, Content string
	}
	TokenIDs []int `json:"token_ids"`
}

const thought = "one two three four five"

// repeat has the model think the thought and answer, by showing it a conversation in which it has said nothing else.
func repeat(t *testing.T, s *rig.Server, fields object) thoughtfulReply {
	t.Helper()
	const text = "<think> " + thought + `</think>{"pet": null}`
	var messages []object
	for range 4 {
		messages = append(messages, object{"role": "user", "content": "go"}, object{"role": "assistant", "content": text})
	}
	request := object{"messages": append(messages, object{"role": "user", "content": "go"}), "temperature": 0, "max_tokens": 32, "return_token_ids": true}
	maps.Copy(request, fields)
	var reply struct{ Choices []thoughtfulReply }
	ask(t, s, "/v1/chat/completions", request, &reply)
	return reply.Choices[0]
}

// Speculation is on, and by the second request it drafts the whole thought, which the budget must cut.
func TestARealModelThinksWithinItsBudgetAndThenAnswers(t *testing.T) {
	s := rig.Serve(t, modeltest.SmolLM(t), "-q q8_0 --reasoning-parser qwen3"+rig.SteadyDrafts)
	free := repeat(t, s, nil)
	if free.Message.Reasoning != thought {
		t.Fatalf("the model says %+v", free.Message)
	}
	if got := repeat(t, s, object{"thinking_token_budget": 20}); !slices.Equal(got.TokenIDs, free.TokenIDs) {
		t.Errorf("a budget that is not spent changes the answer to %+v", got.Message)
	}

	schema := object{"properties": object{"pet": object{"type": "string", "nullable": true}}, "required": []string{"pet"}}
	if got := repeat(t, s, object{"guided_json": schema}).Message; got != free.Message {
		t.Errorf("with a schema it says %+v", got)
	}
	for _, fields := range []object{{"thinking_token_budget": 2}, {"thinking_token_budget": 2, "guided_json": schema}} {
		if got := repeat(t, s, fields).Message; got.Reasoning != "one two" || !strings.HasPrefix(got.Content, `{"pet"`) {
			t.Errorf("with %v it says %+v", fields, got)
		}
	}
}
