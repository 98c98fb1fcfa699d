package observe

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/kvcache"
)

// With this drill every step takes 20 ms, so that a cause's size depends little on the machine.
const slowSteps = " --inject step=1,action=slow " + rig.NoSpeculation

// A busy machine may take this long to schedule a client, which no server can know of.
const schedulingSlack = 50 * time.Millisecond

func generating(seed, prompt, tokens int) rig.Request {
	return rig.Request{"prompt": rig.Tokens(seed, prompt), "max_tokens": tokens, "ignore_eos": true, "seed": 1}
}

// call is a request that runs in the background, and that its client times.
type call struct {
	t      *testing.T
	server *rig.Server
	id     string
	leave  context.CancelFunc
	// flowing is closed at its first event, and ended once took is set.
	flowing, ended chan struct{}
	took           time.Duration
}

func startCall(t *testing.T, s *rig.Server, id string, do func(ctx context.Context, onEvent func()) error) *call {
	ctx, leave := context.WithCancel(t.Context())
	c := &call{t: t, server: s, id: id, leave: leave, flowing: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		flow := sync.OnceFunc(func() { close(c.flowing) })
		defer flow()
		start := time.Now()
		err := do(ctx, flow)
		c.took = time.Since(start)
		if err != nil && ctx.Err() == nil {
			t.Errorf("%s: %v", id, err)
		}
	}()
	t.Cleanup(func() { <-c.ended })
	return c
}

func stream(t *testing.T, s *rig.Server, id string, r rig.Request) *call {
	return startCall(t, s, id, func(ctx context.Context, onEvent func()) error {
		return s.Stream(ctx, r, onEvent, "X-Request-Id", id).Err
	})
}

// await returns the call's ledger once a condition holds for it.
func (c *call) await(what string, holds func(report.Ledger) bool) (l report.Ledger) {
	c.t.Helper()
	rig.Eventually(c.t, rig.Patience, c.id+" "+what, func() bool {
		found := c.server.Ledgers("id=" + c.id)
		if len(found) == 0 {
			return false
		}
		l = found[0]
		if !l.Running && !holds(l) {
			c.t.Fatalf("%s has ended, and never %s: %+v", c.id, what, l)
		}
		return holds(l)
	})
	return l
}

// awaitLead waits until a cause has half a second of the running call, and twice as much as all others together.
func (c *call) awaitLead(cause report.Cause) {
	c.t.Helper()
	c.await("spends most of its time on "+cause.String(), func(l report.Ledger) bool {
		return l.Time[cause].Duration() > time.Second/2 && 3*l.Time[cause] > 2*l.Took
	})
}

// blames waits for the end. The verdict must name the cause and its flag, and the ledger must add up to the client's time.
func (c *call) blames(cause report.Cause, flag string) report.Ledger {
	c.t.Helper()
	<-c.ended
	l := c.await("ends", func(l report.Ledger) bool { return !l.Running })
	if l.Cause != cause || l.Flag != flag || !strings.Contains(l.Verdict, l.Explain(cause)) || !strings.Contains(l.Verdict, flag) {
		c.t.Errorf("%s: want %s and the flag %q, got %q from %v", c.id, cause, flag, l.Verdict, l.Time)
	}
	sum := l.Time.Sum().Duration()
	if (sum - c.took).Abs() > max(c.took/20, schedulingSlack) {
		c.t.Errorf("%s: the ledger adds up to %v, and the client measured %v", c.id, sum, c.took)
	}
	c.t.Logf("%s: %.1f%% of the client's %v: %s", c.id, 100*sum.Seconds()/c.took.Seconds(), c.took.Round(time.Millisecond), l.Verdict)
	return l
}

func TestARequestsOwnWorkAndThePlacesOfOthers(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--max-num-seqs 2 --max-num-batched-tokens 32"+slowSteps)
	first := stream(t, s, "first", generating(1, 480, 1))
	first.await("starts", func(l report.Ledger) bool { return l.Started > 0 })
	twin := stream(t, s, "twin", generating(1, 480, 1))
	first.blames(report.Prefill, "--tensor-parallel-size")
	if l := twin.blames(report.QueuePrefix, ""); l.Prompt != 480 || l.Cached != 464 || l.Generated != 1 {
		t.Errorf("the twin's tokens are %+v", l.Tokens)
	}

	a, b := stream(t, s, "long-a", generating(2, 4, 4000)), stream(t, s, "long-b", generating(3, 4, 4000))
	<-a.flowing
	<-b.flowing
	third := stream(t, s, "third", generating(4, 4, 3))
	third.awaitLead(report.QueueSeqs)
	run(t, 0, "trace --request cmpl-third --url "+s.URL, "so far went to waiting in the queue for a place, behind long-", "still running", "--max-num-seqs")
	a.leave()
	if l := third.blames(report.QueueSeqs, "--max-num-seqs"); !slices.Equal(slices.Sorted(slices.Values(l.Behind)), []string{"long-a", "long-b"}) {
		t.Errorf("it waited behind %q", l.Behind)
	}
	b.leave()
	if l := a.blames(report.Decode, "--speculative-config"); l.Status != 499 {
		t.Errorf("a request whose client left has the status %d", l.Status)
	}
	run(t, 0, "trace --request third --url "+s.URL, "went to waiting in the queue for a place", "status 200", "request third: 3 steps")
	run(t, 0, "trace --slow-requests 4 --url "+s.URL, "long-a", "third", "generating its tokens")
	run(t, 0, "status --url "+s.URL, "% generating its tokens")

	s.Get("/health")
	s.Await(`id=third route=/v1/completions status=200 took=\S+ queued=\S+ first_token=\S+ prompt_tokens=4 cached_tokens=0 generated_tokens=3 ` +
		`cause=queue_seqs spent="queue_seqs .*" flag=--max-num-seqs`)
	s.Await(`id=long-b .*status=499`)
	if lines := regexp.MustCompile(`(?m)^.*route=.*$`).FindAllString(s.Output(), -1); len(lines) != 5 {
		t.Errorf("five requests left these lines in the log:\n%s", strings.Join(lines, "\n"))
	}
	var sum report.Micros
	for _, l := range s.Ledgers("") {
		sum += l.Took
	}
	metric := time.Duration(s.Metric("lockstep_request_time_seconds_total") * float64(time.Second))
	if total := s.Status().Time.Sum(); total != sum || (metric-sum.Duration()).Abs() > time.Millisecond {
		t.Errorf("the ledgers add up to %d µs, the status has %d µs, and the metric %v", sum, total, metric)
	}
}

func TestTooLittleKVMemory(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--num-gpu-blocks-override 8"+slowSteps)
	// Each holds four of the eight pages, and needs a fifth for its 16th token. The younger must start before then.
	older := stream(t, s, "older", generating(1, 49, 64))
	<-older.flowing
	younger := stream(t, s, "younger", generating(2, 49, 19))
	<-younger.flowing
	large := stream(t, s, "large", generating(3, 100, 1))
	if l := younger.blames(report.Preempted, "--kv-cache-memory-bytes"); l.GapCause != report.Preempted || 2*l.LongestGap < l.Took {
		t.Errorf("its longest gap is %s of %s, for %s", l.LongestGap.Prose(), l.Took.Prose(), l.GapCause)
	}
	large.blames(report.QueueKV, "--kv-cache-memory-bytes")
	if output := run(t, 0, "trace --request younger --url "+s.URL, "went to preemption"); strings.Contains(output, "the slowest of") {
		t.Errorf("a step is blamed:\n%s", output)
	}
}

func TestStepsThatAreFull(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--max-num-batched-tokens 1"+slowSteps)
	running := stream(t, s, "running", generating(1, 1, 4000))
	<-running.flowing
	waiting := stream(t, s, "waiting", generating(2, 1, 1))
	waiting.awaitLead(report.QueueCompute)
	running.leave()
	waiting.blames(report.QueueCompute, "--max-num-batched-tokens")
}

// post sends a body, and reads the answer when it has been told to.
func post(t *testing.T, s *rig.Server, id string, body io.Reader, mayRead <-chan struct{}) *call {
	return startCall(t, s, id, func(ctx context.Context, _ func()) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/v1/completions", body)
		if err != nil {
			return err
		}
		request.Header.Set("X-Request-Id", id)
		// A connection that has carried a huge reply has grown buffers, which would take the next one whole.
		request.Close = true
		response, err := s.Client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(response.Body)
			return fmt.Errorf("%s: %s", response.Status, text)
		}
		select {
		case <-mayRead:
		case <-ctx.Done():
		}
		_, err = io.Copy(io.Discard, response.Body)
		return err
	})
}

func encoded(t *testing.T, r rig.Request) io.Reader {
	text, err := json.Marshal(r)
	check(t, err)
	return strings.NewReader(string(text))
}

func TestWorkBesideTheSteps(t *testing.T) {
	s := rig.Serve(t, tiny(t), rig.NoSpeculation)
	atOnce := make(chan struct{})
	close(atOnce)
	hugeText := rig.Request{"prompt": strings.Repeat("so many words ", 200_000), "truncate_prompt_tokens": 4, "max_tokens": 1}
	post(t, s, "text", encoded(t, hugeText), atOnce).blames(report.Reading, "")

	hugeReply := generating(1, 128, 1).With(rig.Request{"echo": true, "logprobs": 20, "n": 96})
	post(t, s, "reply", encoded(t, hugeReply), atOnce).blames(report.Replying, "")
	mayRead := make(chan struct{})
	reader := post(t, s, "reader", encoded(t, hugeReply), mayRead)
	reader.awaitLead(report.SlowClient)
	close(mayRead)
	reader.blames(report.SlowClient, "")

	body, upload := io.Pipe()
	sender := post(t, s, "sender", io.MultiReader(strings.NewReader(" "), body), atOnce)
	sender.awaitLead(report.SlowClient)
	_, err := io.Copy(upload, encoded(t, generating(1, 4, 1)))
	check(t, err)
	upload.Close()
	sender.blames(report.SlowClient, "")

	neighbour := stream(t, s, "neighbour", generating(1, 4, 4000))
	<-neighbour.flowing
	s.Together(generating(2, 2000, 1), generating(3, 2000, 1), generating(4, 2000, 1))
	neighbour.leave()
	neighbour.blames(report.OtherRequests, "--max-num-seqs")
}

// Each mask of this pattern takes long, since it has so many readings and the vocabulary is a real one.
func TestASlowGrammar(t *testing.T) {
	model := modeltest.Tiny(t, modeltest.Shape{Layers: 1, Vocab: 49152})
	s := rig.Serve(t, model, "--tokenizer "+modeltest.SmolLM(t)+" "+rig.NoSpeculation)
	slow := rig.Request{"prompt": "a", "max_tokens": 12, "seed": 1, "guided_regex": `(.{0,20}[a-m]?){1,30}.{300}`}
	stream(t, s, "grammar", slow).blames(report.Grammar, "")
}

func TestPausesAndAStraggler(t *testing.T) {
	s := rig.Serve(t, tiny(t), "-tp 2 --stall-timeout 1m --inject rank=1,step=1,action=slow "+rig.NoSpeculation)
	ranks := s.Status().Groups[0].Ranks

	// Rank 0 spends nearly all its time waiting for rank 1, so that is where it is paused.
	held := stream(t, s, "held", generating(1, 4, 10))
	<-held.flowing
	rig.Signal(t, ranks[0].PID, syscall.SIGSTOP)
	held.awaitLead(report.SlowRank)
	rig.Signal(t, ranks[0].PID, syscall.SIGCONT)
	culprit := fmt.Sprintf("rank 0 of group 0 (pid %d on host %s), which stood still", ranks[0].PID, ranks[0].Host)
	if l := held.blames(report.SlowRank, "--stall-timeout"); !strings.Contains(l.Verdict, culprit) {
		t.Errorf("the verdict does not name %s", culprit)
	}
	run(t, 0, "trace --slowest 1 --url "+s.URL, "went to waiting for "+culprit, "STOOD STILL")

	paused := stream(t, s, "paused", generating(2, 4, 10))
	<-paused.flowing
	rig.Signal(t, s.PID, syscall.SIGSTOP)
	unread := stream(t, s, "unread", generating(5, 4, 1))
	time.Sleep(1100 * time.Millisecond)
	rig.Signal(t, s.PID, syscall.SIGCONT)
	if l := paused.blames(report.CoordinatorPaused, ""); slices.ContainsFunc(l.Holdups, func(h report.Holdup) bool { return !h.IsStraggler }) {
		t.Errorf("the pause is held against %+v", l.Holdups)
	}
	if runtime.GOOS == "linux" {
		unread.blames(report.CoordinatorPaused, "")
	}
	s.Await("the coordinator was paused")
	run(t, 0, "trace --request paused --url "+s.URL, "went to a pause of the coordinator")
	run(t, 0, "trace --slowest 1 --request paused --url "+s.URL, "COORDINATOR PAUSED")

	before := stream(t, s, "before", generating(3, 4, 4000))
	s.Await("rank 1 on host .* is a straggler")
	before.leave()
	if l := stream(t, s, "lagging", generating(4, 4, 15)).blames(report.SlowRank, "--tensor-split"); l.Holdups[0].PID != ranks[1].PID {
		t.Errorf("the straggler is %+v", l.Holdups)
	}
	s.NoStall()
}

func TestRecoveryAndTheStallsOfAnEarlierServer(t *testing.T) {
	model := tiny(t)
	s := rig.Serve(t, model, "--inject step=2,action=crash")
	l := stream(t, s, "crashed", generating(1, 4, 3)).blames(report.Recovery, "--local-workers")
	for range 2 {
		s.AwaitReady()
		stalls := len(s.Stalls())
		rig.Signal(t, s.Status().Groups[0].Ranks[0].PID, syscall.SIGKILL)
		rig.Eventually(t, rig.Patience, "the kill is a stall", func() bool { return len(s.Stalls()) > stalls })
	}
	stalls := s.Stalls()
	if !slices.Equal(l.Stalls, []string{stalls[0].ID}) {
		t.Errorf("the ledger names the stalls %q, want %s", l.Stalls, stalls[0].ID)
	}
	rig.Signal(t, s.PID, syscall.SIGTERM)
	s.Wait()

	next := rig.Serve(t, model, "--stall-dir "+s.StallDir)
	for _, command := range []string{"trace", "status"} {
		run(t, 0, command+" --url "+next.URL, "3 earlier stalls in "+s.StallDir, stalls[0].ID, stalls[1].ID, stalls[2].ID)
	}
	run(t, 0, "trace --stall "+stalls[0].ID+" --url "+next.URL, stalls[0].Verdict, "requests  crashed")
	next.NoStall()
}

func TestAStallNamesItsGroupAndItsProcess(t *testing.T) {
	s := rig.Serve(t, tiny(t), "-dp 2")
	pid := s.Status().Groups[1].Ranks[0].PID
	rig.Signal(t, pid, syscall.SIGKILL)
	s.Await(fmt.Sprintf(`stall: rank 0 on host .*; rank 0 is pid %d in group 1`, pid))
}

// distantStore takes long over each read.
type distantStore struct{ kvcache.Store }

func (s distantStore) Get(ctx context.Context, key string) ([]byte, error) {
	time.Sleep(300 * time.Millisecond)
	return s.Store.Get(ctx, key)
}

func TestASlowStore(t *testing.T) {
	store, closeStore, err := kvcache.OpenStore("memory://", nil)
	check(t, err)
	t.Cleanup(closeStore)
	cfg := coordinator.Config{Model: tiny(t), WorkerCommand: []string{rig.Binary, "worker", "--log-level", "error"}, Speculation: `{"method":"none"}`}
	cfg.Stores = []kvcache.Store{store}
	writer := rig.ServeEmbedded(t, cfg)
	writer.InTurn(generating(1, 33, 2))
	rig.Eventually(t, rig.Patience, "the pages are stored", func() bool { return writer.Status().Tiers[0].Written >= 2 })

	cfg.Stores = []kvcache.Store{distantStore{store}}
	if l := stream(t, rig.ServeEmbedded(t, cfg), "restored", generating(1, 33, 2)).blames(report.Restoring, "--kv-store"); l.Cached != 32 {
		t.Errorf("%d tokens were restored, want 32", l.Cached)
	}
}
