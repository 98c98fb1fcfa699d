package client

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestEachProtocolGivesItsOutputUsageAndErrors(t *testing.T) {
	events := func(all ...string) string { return "data: " + strings.Join(all, "\n\ndata: ") + "\n\n" }
	const start = `{"type":"message_start","message":{"usage":{"input_tokens":4,"cache_read_input_tokens":5,"output_tokens":1}}}`
	for _, c := range []struct{ route, reply, want string }{
		{Messages, events(start, `{"type":"ping"}`, `{"type":"content_block_delta","delta":{"thinking":"a"}}`,
			`{"type":"content_block_delta","delta":{"text":"b"}}`, `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":3}}`),
			`"b" in 2 events, 9 in, 3 out, end_turn`},
		{Messages, events(start, `{"type":"error","error":{"message":"overloaded"}}`), "overloaded"},
		{Messages, events(start), "the stream ended without a finish_reason"},
		{Responses, events(`{"type":"response.created"}`, `{"type":"response.reasoning_text.delta","delta":"a"}`, `{"type":"response.output_text.delta","delta":"b"}`,
			`{"type":"response.incomplete","response":{"status":"incomplete","usage":{"input_tokens":9,"output_tokens":3}}}`),
			`"b" in 2 events, 9 in, 3 out, incomplete`},
		{Responses, events(`{"type":"response.failed","response":{"error":{"message":"rank 1 died"}}}`), "rank 1 died"},
		{Embeddings, `{"data":[{"embedding":[1]},{"embedding":[2]}],"usage":{"prompt_tokens":9}}`, "in 1 events, 9 in, 0 out, stop"},
		{Embeddings, `{"data":[{"embedding":[1]}]}`, "the reply has 1 vectors for 2 inputs"},
	} {
		call := Call{Route: c.route, Body: map[string]any{"input": []any{"a", "b"}}, FirstWait: time.Minute, NextWait: time.Minute}
		answer, err := serve(t, map[string]string{c.route: c.reply}).Stream(t.Context(), call)
		got := fmt.Sprintf("%q in %d events, %d in, %d out, %s", answer.Text, len(answer.Arrivals), answer.Usage.Input, answer.Usage.Output, answer.Finish)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.route, got, c.want)
		}
	}
}
