package state

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// costly has state that costs far more to compute than to move, on any machine, so that it is restored.
var costly = modeltest.Shape{Hybrid: true, Hidden: 128, MLP: 1024, Heads: 3, KVHeads: 1}

// reply is an answer with any number of choices, from any route.
type reply struct {
	Choices json.RawMessage
	Tokens  []int
	Usage   struct {
		Prompt  int `json:"prompt_tokens"`
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

func post(s *rig.Server, path string, body rig.Request) (r reply, _ error) {
	response, err := s.Post(s.T.Context(), path, body)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return r, fmt.Errorf("%s: status %d, %.300s: %w", path, response.StatusCode, text, err)
	}
	return r, json.Unmarshal(text, &r)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func request(seed, tokens int) rig.Request {
	return rig.Request{"prompt": rig.Tokens(seed, tokens), "max_tokens": 8, "ignore_eos": true, "seed": seed}
}

func reference(t testing.TB, model, flags string, requests ...rig.Request) []rig.Answer {
	s := rig.Serve(t, model, flags+" "+rig.Reference)
	defer s.Kill()
	return s.InTurn(requests...)
}

func checkpoints(s *rig.Server, event string) (count int) {
	_, text := s.Get("/metrics")
	for _, match := range regexp.MustCompile(`lockstep_checkpoints_total\{.*event="`+event+`".*\} (\d+)`).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(match[1])
		count += n
	}
	return count
}
