package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"reflect"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

// jetStreamNode is natsNode with JetStream.
func (m machine) jetStreamNode() natsServer {
	return startNATS(m.t, withToken+withJetStream(m.t)+fmt.Sprintf(`server_name: %[2]s, listen: %[1]s:4222
		cluster { name: test, listen: %[1]s:6222, routes: [nats://10.0.0.1:6222, nats://10.0.0.2:6222, nats://10.0.0.3:6222] }`, m.ip, m.name), m.prefix()...)
}

// Dial lets a NATS client connect from the machine.
func (m machine) Dial(network, address string) (net.Conn, error) {
	return m.dial(m.t.Context(), network, address)
}

// moveLease has a node lead the lease's stream, by having the others step down.
func moveLease(from, to machine) {
	conn := must(nats.Connect(from.natsURL(), nats.Token(token), nats.SetCustomDialer(from)))
	defer conn.Close()
	const name = "lockstep-lease-default"
	rig.Eventually(from.t, rig.Patience, "the lease is at node "+to.name, func() bool {
		ctx, cancel := context.WithTimeout(from.t.Context(), time.Second)
		defer cancel()
		stream, err := must(jetstream.New(conn)).Stream(ctx, name)
		if err == nil && stream.CachedInfo().Cluster.Leader == to.name {
			return true
		}
		_, _ = conn.Request("$JS.API.STREAM.LEADER.STEPDOWN."+name, fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, to.name), time.Second)
		time.Sleep(100 * time.Millisecond)
		return false
	})
}

// longCall is a tool call that lasts as long as longLoad.
var longCall = rig.Request{
	"messages": greeting, "seed": 1, "temperature": 1, "max_tokens": 1000, "tool_choice": "required", "logprobs": true,
	"tools": []rig.Request{{"type": "function", "function": rig.Request{"name": "note", "parameters": rig.Request{
		"type": "object", "required": []string{"text"}, "properties": rig.Request{"text": rig.Request{"type": "string", "minLength": 6000}},
	}}}},
}

// callOf joins the name, the arguments and the logprobs of a stream's call.
func callOf(events []event) (text string, logprobs []float64) {
	for _, e := range events {
		var chunk struct {
			Choices []struct {
				Delta struct {
					Calls []struct {
						Function struct{ Name, Arguments string }
					} `json:"tool_calls"`
				}
				Logprobs struct{ Content []struct{ Logprob float64 } }
			}
		}
		_ = json.Unmarshal([]byte(e.data), &chunk)
		for _, choice := range chunk.Choices {
			for _, call := range choice.Delta.Calls {
				text += call.Function.Name + call.Function.Arguments
			}
			for _, token := range choice.Logprobs.Content {
				logprobs = append(logprobs, token.Logprob)
			}
		}
	}
	return text, logprobs
}

// pauseWatch follows one stream.
type pauseWatch struct {
	sync.Mutex
	events  int
	last    time.Time
	longest time.Duration
}

func (p *pauseWatch) note() {
	p.Lock()
	defer p.Unlock()
	if p.events++; p.events > 1 {
		p.longest = max(p.longest, time.Since(p.last))
	}
	p.last = time.Now()
}

func (p *pauseWatch) count() int {
	p.Lock()
	defer p.Unlock()
	return p.events
}

// loseLeaders has the clients' coordinator and the worker on host a. Leaders come and go on host b, each with a fault of its own.
func loseLeaders(t testing.TB) {
	a, b, c := threeMachines(t)
	model, want := modeltest.SmolLM(t), longReference(t)
	a.jetStreamNode()
	nodeOfB := b.jetStreamNode()
	c.jetStreamNode()
	launch := func(m machine) *rig.Server {
		s := m.launch(model, longFlags+" --failover --nats "+m.natsURL())
		awaitRole(s)
		return s
	}
	leader := launch(b)
	worker := a.worker("--threads 2 --model " + model + " --nats " + a.natsURL())
	leader.AwaitReady()
	moveLease(a, c)
	standby := launch(a)

	var streams sync.WaitGroup
	got, watches := make([]rig.Answer, len(longLoad)), make([]pauseWatch, len(longLoad)+1)
	for i, r := range longLoad {
		streams.Go(func() { got[i] = standby.Stream(t.Context(), r, watches[i].note) })
	}
	var call []event
	streams.Go(func() {
		call, _ = readEvents(standby, "/v1/chat/completions", longCall, "", func(int) { watches[len(longLoad)].note() })
	})
	for i, fault := range []struct {
		name         string
		strike, heal func()
		promised     time.Duration
	}{
		{"SIGKILL", func() { leader.Kill() }, func() {}, resumedWithin},
		{"SIGSTOP", func() { rig.Signal(t, leader.PID, syscall.SIGSTOP) }, func() { rig.Signal(t, leader.PID, syscall.SIGCONT) }, resumedWithin},
		{"partition", func() { b.lose(allPackets) }, b.heal, resumedWithin},
		{"with-its-NATS-node", func() { moveLease(a, b); nodeOfB.Kill(); leader.Kill() }, func() {}, rig.Patience},
	} {
		if i > 0 {
			if leader.Ended() {
				leader = launch(b)
			}
			awaitRole(leader)
			a.run("%s drain --leader --nats %s", rig.Binary, a.natsURL())
			awaitLeader(standby, leader.PID)
			awaitRole(standby)
		}
		awaitMoreEvents(t, watches)
		fault.strike()
		awaitLeader(standby, standby.PID)
		reportTime(t, fault.name, awaitMoreEvents(t, watches), fault.promised)
		fault.heal()
	}
	streams.Wait()
	rig.Same(t, got, want)
	text, logprobs := callOf(call)
	wantText, wantLogprobs := callOf(must(readEvents(standby, "/v1/chat/completions", longCall.With(rig.Request{"cache_salt": "again"}), "", nil)))
	if text != wantText || !reflect.DeepEqual(logprobs, wantLogprobs) || len(logprobs) < 500 {
		t.Errorf("the call has %d tokens and is %q, want %q", len(logprobs), text, wantText)
	}
	logCount(t, worker, "INFO loaded", 1)
}

// awaitMoreEvents waits until every stream has gone on, and returns the longest pause since the last call.
func awaitMoreEvents(t testing.TB, watches []pauseWatch) (longest time.Duration) {
	t.Helper()
	for i := range watches {
		before := watches[i].count()
		rig.Eventually(t, rig.Patience, "every stream goes on", func() bool { return watches[i].count() > before })
	}
	for i := range watches {
		watches[i].Lock()
		longest, watches[i].longest = max(longest, watches[i].longest), 0
		watches[i].Unlock()
	}
	return longest
}

func TestStreamsOfARealModelOutliveTheirLeadersOnAThreeNodeNATS(t *testing.T) {
	testsize.OnlyLong(t, "this takes over a minute")
	loseLeaders(t)
}

// BenchmarkFailover reports the longest pause of a stream after each of that test's faults.
func BenchmarkFailover(b *testing.B) { loseLeaders(b) }
