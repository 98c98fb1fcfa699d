package survival

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

// The routes of models that pool, which need a server of their own.
const (
	embeddings = "/v1/embeddings"
	rerank     = "/v1/rerank"
	score      = "/score"
)

const (
	mostInputs    = 2048
	encoderTokens = 128
	wordPieces    = 30522
)

// poolingCosts each give the inputs of a request, at or near a limit.
var poolingCosts = []struct {
	name   string
	inputs func(d *draft) []string
}{
	{"many short inputs", func(d *draft) []string { return list(d.near(mostInputs), func(int) string { return d.words(2) }) }},
	{"many full inputs", func(d *draft) []string {
		return list(d.near(mostInputs), func(int) string { return d.words(encoderTokens) })
	}},
	{"one huge text", func(d *draft) []string { return []string{filled(d.words(1000), d.textBytes())} }},
	{"one huge word", func(d *draft) []string { return []string{filled("a", d.textBytes())} }},
	{"words that are slow to cut", func(d *draft) []string { return []string{filled(strings.Repeat("qz", 50)+" ", d.textBytes())} }},
	{"a token for each byte", func(d *draft) []string { return []string{filled("!", d.textBytes())} }},
	{"text that normalizing expands", func(d *draft) []string { return []string{filled("한中e\u0301\u0323", d.textBytes()/2)} }},
}

func filled(unit string, size int) string { return strings.Repeat(unit, size/len(unit)) }

// generatePooling is generate for the routes of a model that pools.
func generatePooling(seed uint64, number int, routes []string, longestPatience time.Duration) costlyRequest {
	d := &draft{random: rand.New(rand.NewPCG(seed, uint64(number))), route: routes[number%len(routes)]}
	d.isAtLimit = number < len(poolingCosts)
	c := poolingCosts[number%len(poolingCosts)]
	inputs := c.inputs(d)
	d.body = object{"truncate_prompt_tokens": -1, "cache_salt": strings.Repeat("s", d.near(1024))}
	switch d.route {
	case embeddings:
		d.set(object{"input": inputs, "encoding_format": []string{"float", "base64"}[d.random.IntN(2)]})
		if len(inputs) > 1 && d.random.IntN(3) == 0 {
			d.body["input"] = slices.Repeat([][]int{list(encoderTokens, func(int) int { return d.random.IntN(wordPieces) })}, len(inputs))
		}
	case rerank:
		d.set(object{"query": d.words(d.near(encoderTokens)), "documents": inputs, "return_documents": true})
	default:
		d.set(object{"queries": inputs, "documents": list(len(inputs), func(int) string { return d.words(5) })})
	}
	return costlyRequest{
		name:  fmt.Sprintf("request %d of seed %d, to %s with %s", number, seed, d.route, c.name),
		route: d.route, body: encode(d.body),
		patience: time.Duration(d.random.Int64N(int64(longestPatience))), isUnread: d.random.IntN(8) == 0,
	}
}

// tinyEncoder has next to no weights, and a real model's tokenizer.
func tinyEncoder(t testing.TB, class string) string {
	dir := t.TempDir()
	tokenizer, err := os.ReadFile(filepath.Join(modeltest.FromHub(t, modeltest.MiniLMName), "tokenizer.json"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), tokenizer, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(encode(object{
		"model_type": "bert", "architectures": []string{class}, "num_labels": 1, "max_position_embeddings": encoderTokens,
		"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": 32, "intermediate_size": 32,
	})), 0o600))
	return dir
}

// smallScore is an ordinary client's request. It returns the part of the answer that is the same every time.
func smallScore(s *rig.Server) string {
	s.T.Helper()
	response, err := s.Post(s.T.Context(), score, object{"queries": "Hello", "documents": "Hi there"})
	check(s.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.T, err)
	if response.StatusCode != http.StatusOK {
		s.T.Fatalf("an ordinary request got %d %s", response.StatusCode, text)
	}
	_, scores, _ := strings.Cut(string(text), `"data":`)
	return scores
}

var routesByClass = map[string][]string{"BertModel": {embeddings, rerank, embeddings, score}, "BertForSequenceClassification": {rerank, score}}

func TestEachPoolingCostAtItsLimitIsServedAlone(t *testing.T) {
	s := rig.Serve(t, tinyEncoder(t, "BertModel"), "--load-format dummy --request-memory-bytes 1G")
	for number := range poolingCosts {
		if !testsize.Covers(number, 3) {
			continue
		}
		r := generatePooling(*seed, number, routesByClass["BertModel"], time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 3*rig.Patience)
		if result, err := send(ctx, s, r.route, r.body); result != served {
			t.Errorf("%s: %s: %v", r.name, result, err)
		}
		cancel()
	}
	survived(s)
}

// disturbPooling sends costly requests beside an ordinary client while goesOn says so, and returns its longest wait.
func disturbPooling(t testing.TB, class string, goesOn func(*crowd) bool) (s *rig.Server, slowest time.Duration) {
	s = rig.Serve(t, tinyEncoder(t, class), "--load-format dummy --request-memory-bytes 512M")
	want := smallScore(s)
	costly := newCrowd(s)
	var next atomic.Int64
	for range costlyClients {
		costly.clients.Go(func() {
			for costly.present.Err() == nil && !t.Failed() {
				sendCostly(costly, generatePooling(*seed, int(next.Add(1)), routesByClass[class], 2*time.Second))
			}
		})
	}
	for ; goesOn(costly) && !t.Failed(); time.Sleep(20 * time.Millisecond) {
		sent := time.Now()
		if got := smallScore(s); got != want {
			t.Errorf("the ordinary client got %s, and from an idle server %s", got, want)
		}
		slowest = max(slowest, time.Since(sent))
	}
	costly.leave()
	t.Log(costly)
	survived(s)
	return s, slowest
}

func TestCostlyPoolingRequestsDisturbNobody(t *testing.T) {
	for class := range routesByClass {
		disturbPooling(t, class, func(costly *crowd) bool { return costly.ended() < 2*len(poolingCosts) })
	}
}

// BenchmarkCostlyPoolingRequests runs that generator for -duration. Run it with -benchtime 1x.
func BenchmarkCostlyPoolingRequests(b *testing.B) {
	for class := range routesByClass {
		b.Run(class, func(b *testing.B) {
			end := time.Now().Add(*duration)
			s, slowest := disturbPooling(b, class, func(*crowd) bool { return time.Now().Before(end) })
			reportBelow(b, "slowest-small-ms", 1000*slowest.Seconds(), 5000)
			reportBelow(b, "longest-turn-ms", 1000*s.Metric("lockstep_loop_longest_turn_seconds"), 50)
			b.ReportMetric(float64(memoryOf(b, s.PID, peakResident))/mebibyte, "coordinator-peak-MiB")
		})
	}
}
