package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

// longTinyRequests last long enough for a fault, and have long prompts, whose pages must not be computed twice.
var longTinyRequests = func() (requests []rig.Request) {
	for i, fields := range []rig.Request{
		{"temperature": 0, "ignore_eos": true},
		{"temperature": 0.7, "frequency_penalty": 0.5, "ignore_eos": true, "prompt_logprobs": 1},
		{"temperature": 1.5, "stop": []string{"q", "Z"}, "min_tokens": 550, "ignore_eos": true},
		{"temperature": 1, "structured_outputs": rig.Request{"regex": "(a[0-9][0-9]|bc){600}"}},
	} {
		requests = append(requests, fields.With(rig.Request{"prompt": rig.Tokens(i, 400), "seed": i, "max_tokens": 600}))
	}
	return requests
}()

// computedAgain is how many more tokens the steps of the present leader have computed than they have had sequences.
func computedAgain(s *rig.Server, sinceEpoch uint64) (tokens int) {
	for _, step := range s.Steps(1 << 14) {
		if step.Epoch > sinceEpoch {
			tokens += step.Tokens - len(step.Requests)
		}
	}
	return tokens
}

// A sequence may lose its last full page and the one that it was filling, and a recurrent one all after its rolling checkpoint.
const mostComputedAgain = 4 * 80

func TestStreamsOutliveTheLeaderWhichTakesOverTheirPages(t *testing.T) {
	for name, c := range map[string]struct {
		shape  modeltest.Shape
		flags  string
		signal syscall.Signal
		isLong bool
	}{
		"killed":                        {flags: "-tp 2", signal: syscall.SIGKILL, isLong: true},
		"frozen":                        {flags: "-pp 2", signal: syscall.SIGSTOP},
		"O2 stopped in order":           {flags: "-tp 2", signal: syscall.SIGTERM, isLong: true},
		"killed, with recurrent states": {shape: modeltest.Shape{Hybrid: true}, flags: "-tp 2", signal: syscall.SIGKILL},
	} {
		t.Run(name, func(t *testing.T) {
			if c.isLong {
				testsize.OnlyLong(t, "other tests also kill a leader, and stop one in order")
			}
			t.Parallel()
			model := modeltest.Tiny(t, c.shape)
			want := reference(t, model, "", longTinyRequests...)
			all := newCoordinators(t, model, c.flags+" "+rig.NoSpeculation)
			leader := all.start("")
			workers := []*rig.Process{startWorker(t, all.nats), startWorker(t, all.nats)}
			leader.AwaitReady()
			standby := all.start("")
			flowing, answers := standby.Background(longTinyRequests...)
			flowing()
			rig.Signal(t, leader.PID, c.signal)
			got := answers()
			rig.Same(t, got, want)
			awaitLeader(standby, standby.PID)
			if status := standby.Status(); status.Totals.GeneratedTokens == 0 || status.Leader.Term != 2 {
				t.Errorf("the new leader has generated %d tokens in term %d", status.Totals.GeneratedTokens, status.Leader.Term)
			}
			if again := computedAgain(standby, 0); again > mostComputedAgain {
				t.Errorf("%d tokens were computed again", again)
			}
			for _, worker := range workers {
				logCount(t, worker, "INFO loaded", 1)
			}
			reportTime(t, "pause", got[0].LongestGap, resumedWithin)
			standby.NoStall()
			if c.signal == syscall.SIGSTOP {
				rig.Signal(t, leader.PID, syscall.SIGCONT)
				awaitLeader(leader, standby.PID)
				rig.Same(t, leader.Together(longTinyRequests[0]), want[:1])
				standby.NoStall()
			} else if code := leader.Wait(); c.signal == syscall.SIGTERM && code != 0 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}

func TestLeaderHandsOverOnRequestAndStandsBy(t *testing.T) {
	t.Parallel()
	all, leader, standby := startPair(t, "")
	traffics := []*traffic{tinyTraffic(t, leader), tinyTraffic(t, standby)}
	for _, next := range []*rig.Server{standby, leader} {
		awaitRole(next)
		if output, code := rig.Run(t, append([]string{"drain", "--leader"}, strings.Fields(all.nats)...)...); code != 0 {
			t.Fatal(output)
		}
		awaitLeader(leader, next.PID)
		for _, tr := range traffics {
			tr.awaitAnswers()
		}
	}
	for _, tr := range traffics {
		if tr.stop(); tr.refusals > 0 {
			t.Error(tr)
		}
	}
	leader.NoStall()
	awaitRole(standby)
	output, _ := rig.Run(t, "status", "--url", standby.URL)
	contains(t, output, fmt.Sprintf("pid %d, in term 3", leader.PID), fmt.Sprintf("pid %d", standby.PID))
	if leading, following := leader.Metric("lockstep_leader"), standby.Metric("lockstep_leader"); leading != 1 || following != 0 {
		t.Errorf("lockstep_leader is %v and %v", leading, following)
	}
}

func TestCoordinatorsThatCannotShareAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	all, leader, _ := startPair(t, "")
	flags := all.nats + failoverFlags + "--served-model-name " + rig.ModelName
	refused(t, startServe(t, flags+" -q q8_0 --max-num-seqs 7 -ctk q8_0"), fmt.Sprintf("pid %d", leader.PID),
		`--max-num-seqs is "256" there and "7" here`, "--quantization", `--kv-cache-dtype is "float16" there and "int8_keys" here`)
	refused(t, startServe(t, flags+" --seed 3 --max-logprobs 5"), `--seed is "none" there and "3" here`, `--max-logprobs is "20" there and "5" here`)
	other := modeltest.Tiny(t, modeltest.Shape{Layers: 2})
	refused(t, rig.Start(t, append([]string{rig.Binary, "serve", other, "--port", "0"}, strings.Fields(flags)...)...), "the weights is")
	refused(t, startServe(t, all.nats+" --local-workers 0"), "already has a coordinator", "--failover")
	refused(t, startServe(t, all.nats+" --failover"), "cannot have local workers", "--local-workers 0")
	refused(t, startServe(t, failoverFlags), "add --nats URL")
	refused(t, startServe(t, flags+" --responses-store memory://"), "jetstream://")
	refused(t, startServe(t, failoverFlags+"--nats "+startNATS(t, onLoopback+withToken).url()), "no JetStream", "-js")
	answersRight(t, leader)
	leader.NoStall()
}

func freePorts(t testing.TB, n int) (ports []int) {
	for range n {
		ports = append(ports, rig.FreePort(t))
	}
	return ports
}

func TestNobodyLeadsWithoutAQuorumAndStreamsWaitForIt(t *testing.T) {
	t.Parallel()
	ports := freePorts(t, 3)
	var nodes []natsServer
	for i, port := range ports {
		nodes = append(nodes, startNATS(t, onLoopback+withToken+withJetStream(t)+fmt.Sprintf(`server_name: n%d
			cluster { name: test, listen: "127.0.0.1:%d", no_advertise: true, routes: ["nats://127.0.0.1:%d", "nats://127.0.0.1:%d", "nats://127.0.0.1:%d"] }`,
			i, port, ports[0], ports[1], ports[2])))
	}
	all := &coordinators{t: t, model: tiny(t), nats: "--nats " + nodes[0].url()}
	first := all.start("")
	startWorker(t, all.nats)
	first.AwaitReady()
	second := all.start("")
	traffics := []*traffic{tinyTraffic(t, first), tinyTraffic(t, second)}
	for _, node := range nodes[1:] {
		rig.Signal(t, node.PID, syscall.SIGSTOP)
	}
	leaders := func() float64 { return first.Metric("lockstep_leader") + second.Metric("lockstep_leader") }
	rig.Eventually(t, rig.Patience, "the leader steps down", func() bool { return leaders() == 0 })
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		if leaders() > 0 {
			t.Fatal("a coordinator leads without a lease")
		}
	}
	if code, _ := second.Get("/health"); code != http.StatusOK || second.Status().Healthy {
		t.Errorf("/health is %d while requests wait, and the status is %+v", code, second.Status())
	}
	for _, node := range nodes[1:] {
		rig.Signal(t, node.PID, syscall.SIGCONT)
	}
	for _, tr := range traffics {
		tr.awaitAnswers()
	}
}
