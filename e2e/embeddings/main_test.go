package embeddings

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// reference is what tools/embedding_reference.py writes. Its last text is past every model's length.
type reference struct {
	Query  string
	Texts  []string
	Models []recorded
}

type recorded struct {
	Model           string
	Length          int
	Vectors         [][]byte
	Scores          []float32
	LongQueryScores []float32 `json:"long_query_scores"`
}

func readReference(t *testing.T) (r reference) {
	data, err := os.ReadFile("testdata/reference.json")
	check(t, err)
	check(t, json.Unmarshal(data, &r))
	return r
}

// folder takes the name of a model on the hub, or of a small one in testdata.
func folder(t *testing.T, model string) string {
	if strings.Contains(model, "/") {
		return modeltest.FromHub(t, model)
	}
	return filepath.Join("testdata", model)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func post(s *rig.Server, route string, body rig.Request, headers ...string) (status int, text string) {
	s.T.Helper()
	response, err := s.Post(s.T.Context(), route, body, headers...)
	check(s.T, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(s.T, err)
	return response.StatusCode, string(data)
}

func ask[Answer any](s *rig.Server, route string, body rig.Request) (answer Answer) {
	s.T.Helper()
	status, text := post(s, route, body)
	if status != http.StatusOK {
		s.T.Fatalf("%s: %d %s", route, status, text)
	}
	check(s.T, json.Unmarshal([]byte(text), &answer))
	return answer
}

func expectRefusal(s *rig.Server, route string, body rig.Request, want string) {
	s.T.Helper()
	if status, text := post(s, route, body); status != http.StatusBadRequest || !strings.Contains(text, want) {
		s.T.Errorf("%s: %d %.300s, want 400 and %q", route, status, text, want)
	}
}

// cut has a text that is too long shortened, as sentence-transformers does.
var cut = rig.Request{"truncate_prompt_tokens": -1}

func embed(s *rig.Server, body rig.Request) (vectors [][]float32) {
	s.T.Helper()
	for i, item := range ask[struct {
		Data []struct {
			Index     int
			Embedding []float32
		}
	}](s, "/v1/embeddings", body).Data {
		if item.Index != i {
			s.T.Fatalf("item %d has the index %d", i, item.Index)
		}
		vectors = append(vectors, item.Embedding)
	}
	return vectors
}

func score(s *rig.Server, body rig.Request) (scores []float32) {
	s.T.Helper()
	for _, item := range ask[struct{ Data []struct{ Score float32 } }](s, "/score", body).Data {
		scores = append(scores, item.Score)
	}
	return scores
}

func floats(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	_, _ = binary.Decode(data, binary.LittleEndian, values)
	return values
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

func length(a []float32) float64 { return math.Sqrt(dot(a, a)) }

func cosine(a, b []float32) float64 { return dot(a, b) / length(a) / length(b) }

func expectSame(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	if len(want) == 0 || !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("%s: the %d vectors are not the %d that were expected", what, len(got), len(want))
	}
}
