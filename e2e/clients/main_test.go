package clients

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

func TestMain(m *testing.M) { rig.Main(m) }

type object = rig.Request

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func user(text string) []object { return []object{{"role": "user", "content": text}} }

// post returns a reply's status and body.
func post(s *rig.Server, route string, body any) (int, string, error) {
	response, err := s.Post(s.T.Context(), route, body)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// ask decodes a reply that must be a success.
func ask(t testing.TB, s *rig.Server, route string, body, reply any) {
	t.Helper()
	status, text, err := post(s, route, body)
	if err != nil || status != http.StatusOK {
		t.Fatalf("%s: %d %.300s (%v)", route, status, text, err)
	}
	check(t, json.Unmarshal([]byte(text), reply))
}

func TestOfficialClients(t *testing.T) {
	const key = "secret"
	s := rig.Launch(t, modeltest.SmolLM(t), "-q q8_0 --max-model-len 1024 --temp 0 --responses-store memory:// --sse-ping-interval 50ms --api-key "+key)
	s.Await("ready")
	runClient := func(t *testing.T, program string, args ...string) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(os.Environ(), "OPENAI_BASE_URL="+s.URL+"/v1", "OPENAI_API_KEY="+key, "LOCKSTEP_TEST_URL="+s.URL+"/v1",
			"ANTHROPIC_BASE_URL="+s.URL, "ANTHROPIC_API_KEY="+key, "PYTHONDONTWRITEBYTECODE=1")
		output, err := cmd.CombinedOutput()
		if t.Logf("%s", output); err != nil {
			t.Error(err)
		}
	}
	t.Run("Python", func(t *testing.T) {
		python := os.Getenv("LOCKSTEP_TEST_PYTHON")
		if python == "" {
			rig.Skip(t, "set LOCKSTEP_TEST_PYTHON to a Python that has the packages openai and anthropic")
		}
		runClient(t, python, "testdata/openai_client.py", "-v")
		runClient(t, python, "testdata/anthropic_client.py", "-v")
	})
	t.Run("Go", func(t *testing.T) {
		testsize.OnlyLong(t, "the client takes minutes to compile")
		runClient(t, "go", "test", "-C", "goclient", "-count=1", "-vet=off", "-v")
	})
	t.Run("lockstep chat", func(t *testing.T) {
		cmd := exec.CommandContext(t.Context(), rig.Binary, "chat", "--url", s.URL, "--api-key", key, "--temperature", "0", "--max-tokens", "24")
		cmd.Stdin = strings.NewReader("What is the capital of France?\nWhat is the capital of France?\n")
		output, err := cmd.CombinedOutput()
		if want := `(?s)Paris.*tokens/s.*Paris.*prompt tokens cached`; err != nil || !regexp.MustCompile(want).Match(output) {
			t.Errorf("got %s (%v), want %s", output, err, want)
		}
	})
}
