package clients

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestAStoredConversationGoesOnAfterARestart(t *testing.T) {
	type response struct {
		ID    string
		Usage struct {
			Input int `json:"input_tokens"`
		}
	}
	model := modeltest.SmolLM(t)
	// The embedded NATS keeps its streams there.
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for _, url := range []string{"file://" + t.TempDir(), "jetstream://test"} {
		flags := "--max-model-len 256 --responses-store " + url
		s := rig.Serve(t, model, flags)
		var first, before, after response
		ask(t, s, "/v1/responses", object{"input": "Hello", "max_output_tokens": 1}, &first)
		next := object{"input": "More", "max_output_tokens": 1, "previous_response_id": first.ID}
		ask(t, s, "/v1/responses", next, &before)
		rig.Signal(t, s.PID, syscall.SIGTERM)
		s.Wait()

		s = rig.Serve(t, model, flags)
		ask(t, s, "/v1/responses", next, &after)
		if after.Usage != before.Usage || after.Usage.Input <= first.Usage.Input {
			t.Errorf("%s: the prompts had %v, %v and, after the restart, %v tokens", url, first.Usage, before.Usage, after.Usage)
		}
		s.Kill()
	}
}

func TestK6K7AQueuedStreamGetsPingsWhileTheOneSlotIsBusy(t *testing.T) {
	s := rig.Serve(t, modeltest.SmolLM(t), "-q q8_0 -np 1 --sse-ping-interval 50ms")
	open := func() *http.Response {
		response, err := s.Post(t.Context(), "/completion", object{"prompt": "Once", "ignore_eos": true, "stream": true})
		check(t, err)
		return response
	}
	var warmed struct{ Stop bool }
	ask(t, s, "/completion", object{"prompt": "Once", "n_predict": 0}, &warmed)
	if !warmed.Stop {
		t.Error("a request for no tokens did not end")
	}
	running := open()
	defer running.Body.Close()
	rig.Eventually(t, rig.Patience, "the slot is busy", func() bool {
		_, slots := s.Get("/slots")
		return strings.Contains(slots, `"is_processing":true`)
	})
	queued := open()
	defer queued.Body.Close()
	const want = ": ping\n\n: ping\n\n"
	got, err := io.ReadAll(io.LimitReader(queued.Body, int64(len(want))))
	if err != nil || string(got) != want {
		t.Errorf("the queued stream began with %q (%v)", got, err)
	}
}
