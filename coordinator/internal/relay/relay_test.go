package relay

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// counter is an engine whose token at each position is that position. It gives one token for each value sent to steps.
type counter struct {
	steps   chan struct{}
	refusal error
}

type counting struct {
	*counter
	next, end int32
}

func (*counter) Health() error { return nil }
func (*counter) Admit() error  { return nil }
func (*counter) Longest() int  { return 100 }

func (c *counter) Submit(_ context.Context, r *request.Request) (request.Stream, error) {
	return &counting{c, int32(len(r.Sequences[0].Generated)), int32(r.Sequences[0].MaxTokens)}, c.refusal
}

func (c *counting) Next(ctx context.Context) ([]request.Event, error) {
	if c.next == c.end {
		return nil, io.EOF
	}
	select {
	case <-c.steps:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	e := request.Event{Tokens: []wire.Token{{ID: c.next}}}
	if c.next++; c.next == c.end {
		e.Finish = request.Length
	}
	return []request.Event{e}, nil
}

func (*counting) Stop(int) {}
func (*counting) Close()   {}

// relayTo returns a standby's router, once it leads over NATS to an engine.
func relayTo(t *testing.T, engine *counter) (*Router, *Server) {
	nats, err := transport.Serve("127.0.0.1:0", "token")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(nats.Close)
	dial := func() *transport.Conn {
		conn, err := nats.Dial("")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		return conn
	}
	resources := Resources{Memory: budget.New(budget.MinBytes), Cores: budget.NewCores(2), Ledgers: ledger.NewBook(slog.New(slog.DiscardHandler))}
	server, router := &Server{Resources: resources, Conn: dial(), Route: engine}, NewRouter(t.Context(), time.Minute)
	if err := server.Start(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	go (&Standby{Conn: dial(), ID: "standby"}).Follow(t.Context(), 1, router)
	if _, err := router.await(t.Context(), nil, time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	return router, server
}

var tenTokens = &request.Request{Sequences: []request.Sequence{{Prompt: []int32{1}, MaxTokens: 10}}}

func TestStreamGoesOnAfterAFrameIsLostInEitherDirection(t *testing.T) {
	engine := &counter{steps: make(chan struct{})}
	router, server := relayTo(t, engine)
	go func() {
		for t.Context().Err() == nil {
			select {
			case engine.steps <- struct{}{}:
			case <-t.Context().Done():
			}
			time.Sleep(5 * time.Millisecond)
		}
	}()
	stream, err := router.Submit(t.Context(), &request.Request{Sequences: []request.Sequence{{Prompt: []int32{1}, MaxTokens: 100}}})
	var tokens []int32
	for subjects := 0; err == nil; {
		var events []request.Event
		events, err = stream.Next(t.Context())
		for _, e := range events {
			tokens = append(tokens, e.Tokens[0].ID)
		}
		if client, ok := router.Route().(*Client); ok && subjects < 2 && len(tokens) > 10+30*subjects {
			subject := []string{client.link.id.subject(), leaderSubject(1)}[subjects]
			_ = server.Conn.Publish(subject, wire.Encode(frame{Link: client.link.id, Number: 1 << 20}))
			subjects++
		}
	}
	want := make([]int32, 100)
	for i := range want {
		want[i] = int32(i)
	}
	if !errors.Is(err, io.EOF) || !slices.Equal(tokens, want) || router.Route().(*Client).link.id.Serial < 3 {
		t.Errorf("%v after %v", err, tokens)
	}
}

func TestRefusalKeepsItsStatusAndItsRank(t *testing.T) {
	blamed := &fault.Error{Rank: 2, Host: "h", Cause: fault.Frozen}
	router, _ := relayTo(t, &counter{refusal: &request.Unavailable{Overloaded: true, RetryAfter: time.Second, Err: blamed}})
	_, err := router.Submit(t.Context(), tenTokens)
	refusal, _ := errors.AsType[*request.Unavailable](err)
	named, _ := errors.AsType[*fault.Error](err)
	if refusal == nil || !refusal.Overloaded || refusal.RetryAfter != time.Second || !reflect.DeepEqual(named, blamed) || err.Error() != blamed.Error() {
		t.Errorf("got %#v", err)
	}
}

func TestEveryFieldOfARequestReachesTheLeader(t *testing.T) {
	first := request.Sequence{
		Prompt: []int32{1, 2}, Forks: []int{1}, Generated: []int32{3}, MaxTokens: 9, MinTokens: 2, StopTokens: []int32{4}, Logprobs: 1, PromptLogprobs: 2,
		Params: wire.Params{Seed: 5, Bias: []wire.Bias{{Token: 1, Value: 2}}}, Pooled: &request.Pooled{Pool: wire.Pool{Size: 3}, PairStart: 1, IsWhole: true},
	}
	want := &request.Request{ID: "id", Priority: 1, CacheSalt: "salt", IsResumed: true, Sequences: []request.Sequence{first, first}}
	for _, value := range []reflect.Value{reflect.ValueOf(*want), reflect.ValueOf(first)} {
		for field, set := range value.Fields() {
			// The leader makes these two anew.
			if set.IsZero() && field.Name != "Grammar" && field.Name != "Memory" {
				t.Errorf("this test does not set %s", field.Name)
			}
		}
	}
	sent, err := wire.Decode[submission](wire.Encode(pack(want)))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := sent.unpack([]*grammar.State{nil}); !reflect.DeepEqual(got, want) || len(sent.Prompts)+len(sent.Rules) != 2 {
		t.Errorf("got %+v (%v) from %+v", got, err, sent)
	}
}
