package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

const plannedPauseWithin = time.Second

// longLoad is 16 streams of 1,000 tokens of the 135M model. Some have a grammar, and some a stop string.
var longLoad = func() (requests []rig.Request) {
	for i := range 16 {
		r := rig.Request{"prompt": fmt.Sprintf("Story %d. Once upon a time", i), "seed": i, "temperature": i % 2, "max_tokens": 1000}
		switch i % 4 {
		case 0:
			r["structured_outputs"] = rig.Request{"regex": `([A-Z][a-z ]+[,.] ){900}`}
		case 1:
			r["stop"], r["min_tokens"], r["ignore_eos"] = ".", 950, true
		default:
			r["ignore_eos"] = true
		}
		requests = append(requests, r)
	}
	return requests
}()

const longFlags = "-q q8_0 " + rig.NoSpeculation

var longAnswers struct {
	sync.Mutex
	answers []rig.Answer
}

// longReference is what one undisturbed server without failover answers to longLoad.
func longReference(t testing.TB) []rig.Answer {
	longAnswers.Lock()
	defer longAnswers.Unlock()
	if longAnswers.answers == nil {
		s := rig.Serve(t, modeltest.SmolLM(t), longFlags)
		defer s.Kill()
		longAnswers.answers = s.Together(longLoad...)
	}
	return longAnswers.answers
}

// startProxy runs the HAProxy of deploy/, in front of coordinators on some ports.
func startProxy(t testing.TB, ports []int) *rig.Server {
	address := fmt.Sprint("127.0.0.1:", rig.FreePort(t))
	config := strings.Replace(string(must(os.ReadFile("../../deploy/haproxy.cfg"))), "bind :8000", "bind "+address, 1)
	config, _, _ = strings.Cut(config, "    server ")
	for _, port := range ports {
		config += fmt.Sprintf("    server at%d 127.0.0.1:%[1]d\n", port)
	}
	proxy := rig.Start(t, rig.Need(t, "haproxy"), "-db", "-f", writeFile(t, "haproxy.cfg", []byte(config)))
	// Until its first round of checks, it takes the ports of later coordinators for servers.
	time.Sleep(time.Second)
	s := &rig.Server{Process: proxy, URL: "http://" + address, Client: &http.Client{Transport: &http.Transport{}}}
	rig.Eventually(t, rig.Patience, "the proxy answers", func() bool {
		response, err := s.Client.Get(s.URL + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return s
}

// rollout is a cluster behind a proxy, whose processes are replaced in turn.
type rollout struct {
	*coordinators
	workerFlags string
	ports       []int
	serving     []*rig.Server
	workers     []*rig.Process
	traffic     *traffic
}

func (r *rollout) addCoordinator() {
	r.serving = append(r.serving, r.start(fmt.Sprint("--port ", r.ports[0])))
	r.ports = r.ports[1:]
}

func (r *rollout) addWorker(binary string) *rig.Process {
	worker := rig.Start(r.t, slices.Concat([]string{binary, "worker", "--cache-dir", r.t.TempDir()}, strings.Fields(r.nats+" "+r.workerFlags))...)
	worker.Await("joined")
	r.workers = append(r.workers, worker)
	return worker
}

// replaceCoordinators stops the oldest each time, which is the leader.
func (r *rollout) replaceCoordinators() {
	for range 2 {
		r.addCoordinator()
		// The proxy's checks find the new one meanwhile.
		time.Sleep(1500 * time.Millisecond)
		old := r.serving[0]
		r.serving = r.serving[1:]
		rig.Signal(r.t, old.PID, syscall.SIGTERM)
		rig.Eventually(r.t, rig.Patience, "another coordinator leads", func() bool {
			status := r.serving[0].Status()
			return status.Leader.PID != old.PID && status.Healthy && status.Degraded == nil
		})
	}
}

func (r *rollout) replaceWorkers(areReleased bool) {
	s := r.serving[0]
	for _, old := range slices.Clone(r.workers) {
		awaitLoadedSpare(s, r.addWorker(rig.Binary).PID)
		if areReleased {
			if output, code := drainWorker(s, old.PID); code != 0 {
				r.t.Fatal(output)
			}
		}
		rig.Signal(r.t, old.PID, syscall.SIGTERM)
		old.Wait()
		r.workers = r.workers[1:]
		s.AwaitReady()
		time.Sleep(500 * time.Millisecond)
	}
}

// roll starts from workers of the first release, and replaces every process once or twice.
func roll(t testing.TB, all *coordinators, rounds, workers int, workerFlags string, requests []rig.Request, want []rig.Answer) {
	r := &rollout{coordinators: all, workerFlags: workerFlags, ports: freePorts(t, 6)}
	ports := r.ports
	r.addCoordinator()
	for range workers {
		r.addWorker(rig.Released(t))
	}
	r.serving[0].AwaitReady()
	r.addCoordinator()
	r.traffic = openTraffic(t, startProxy(t, ports), requests, want)
	for round := range rounds {
		r.replaceCoordinators()
		r.replaceWorkers(round == 0)
	}
	r.traffic.stop()
	reportTime(t, "pause", r.traffic.longestEver, plannedPauseWithin)
	if t.Log(r.traffic); r.traffic.refusals > 0 {
		t.Error("requests were refused")
	}
	for i, s := range all.all {
		if reports, _ := filepath.Glob(filepath.Join(s.StallDir, "*")); len(reports) > 0 {
			t.Errorf("coordinator %d has %d stall reports", i, len(reports))
		}
		if !slices.Contains(r.serving, s) && s.Wait() != 0 {
			t.Errorf("coordinator %d has exit code %d", i, s.Wait())
		}
	}
}

func TestO2EveryProcessIsReplacedBehindAProxyAndNobodyNotices(t *testing.T) {
	all := newCoordinators(t, tiny(t), "-tp 2")
	roll(t, all, testsize.Pick(1, 2), 2, "--threads 1", longTinyRequests, reference(t, tiny(t), "", longTinyRequests...))
}

// BenchmarkRollout does the same under longLoad, and reports the longest pause of a stream.
func BenchmarkRollout(b *testing.B) {
	model := modeltest.SmolLM(b)
	roll(b, newCoordinators(b, model, longFlags+" --drain-timeout 5m"), 2, 1, "--model "+model, longLoad, longReference(b))
}

// BenchmarkStandby compares requests through a standby with the same at the leader, and at a server without failover, in turns.
func BenchmarkStandby(b *testing.B) {
	const flags, rounds = longFlags + " --no-enable-prefix-caching", 9
	model := modeltest.SmolLM(b)
	all := newCoordinators(b, model, flags)
	servers := []*rig.Server{all.start("")}
	startWorker(b, all.nats+" --threads 2 --model "+model)
	servers[0].AwaitReady()
	servers = append(servers, all.start(""), rig.Launch(b, model, flags+" --local-workers 0 --cluster alone "+all.nats))
	startWorker(b, all.nats+" --threads 2 --cluster alone --model "+model)
	servers[2].AwaitReady()
	load := slices.Repeat([]rig.Request{{"prompt": rig.Tokens(0, 8), "max_tokens": 64, "ignore_eos": true, "temperature": 0, "logprobs": nil}}, 16)
	var firsts, loads [3][]float64
	for round := range 40 * rounds {
		for turn := range servers {
			i := (round + turn) % len(servers)
			first := servers[i].InTurn(rig.Request{"prompt": rig.Tokens(round, 1), "max_tokens": 1, "logprobs": nil})[0]
			firsts[i] = append(firsts[i], 1000*first.LongestGap.Seconds())
		}
	}
	for round := range 5 * rounds {
		for turn := range servers {
			i, start := (round+turn)%len(servers), time.Now()
			servers[i].Together(load...)
			loads[i] = append(loads[i], time.Since(start).Seconds())
		}
	}
	median := func(a, b []float64, compare func(a, b float64) float64) float64 {
		var pairs []float64
		for i := range a {
			pairs = append(pairs, compare(a[i], b[i]))
		}
		slices.Sort(pairs)
		return pairs[len(pairs)/2]
	}
	more, loss := func(a, b float64) float64 { return a - b }, func(a, b float64) float64 { return 100 * (1 - b/a) }
	b.ReportMetric(median(firsts[1], firsts[0], more), "standby-TTFT-ms-more")
	b.ReportMetric(median(loads[1], loads[0], loss), "standby-%-slower")
	b.ReportMetric(median(firsts[0], firsts[2], more), "flag-TTFT-ms-more")
	b.ReportMetric(median(loads[0], loads[2], loss), "flag-%-slower")
}
