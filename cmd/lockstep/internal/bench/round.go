package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// MaxInFlight bounds the open requests. An arrival beyond it waits for a place, and is still timed from when it was due.
const MaxInFlight = 10000

// A client whose request failed waits for Retry-After within these bounds, and so never spins.
const minBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second

var errNoAnswer = errors.New("the server stopped answering, so the remaining requests were not sent")

// round is one server under one load, once.
type round struct {
	*server
	plan
	number int // among the rounds at its load, from zero
	start  time.Time

	stopSending context.CancelCauseFunc
	taken       atomic.Int64 // conversations
	activity    activity
	tally       tally
}

func newRound(s *server, p plan, number int) *round {
	ro := &round{server: s, plan: p, number: number, start: time.Now()}
	ro.tally = tally{
		slo: s.SLO, end: ro.start, record: s.Record, checks: checks{size: s.Verify, random: rand.New(rand.NewPCG(s.Seed, 0))},
		isEmbedding: s.Route == client.Embeddings,
	}
	return ro
}

func (ro *round) used() int { return min(int(ro.taken.Load()), ro.count) }

// run also reports whether the round stopped sending because the server answered nobody.
func (ro *round) run(ctx context.Context) (figures report.Figures, stopped bool) {
	err := ro.drive(ctx)
	figures = ro.tally.figures(ro.start)
	switch {
	case ctx.Err() != nil:
		figures.CutShort = report.Interruption
	case err != nil:
		figures.CutShort = err.Error()
	case ro.isShort && ro.used() == ro.count:
		figures.CutShort = "the workload ran out of prompts"
	}
	figures.Disturbed = ro.activity.disturbance(figures)
	if ro.tally.uncounted && !ro.tally.isEmbedding {
		ro.notes.add("%s sends no usage, so its tokens were counted as one for each event", ro.result.Name)
	}
	if ro.tally.endedEarly {
		ro.notes.add("%s ended answers before their limit in spite of ignore_eos, so it did less work than was asked", ro.result.Name)
	}
	return figures, err != nil
}

// drive sends the round's conversations and waits for them. Its error says why it stopped sending early.
func (ro *round) drive(ctx context.Context) error {
	sending, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ro.stopSending = stop
	var clients sync.WaitGroup
	if ro.Axis == report.Concurrency {
		for range int(ro.load) {
			clients.Go(func() { ro.closedLoop(ctx, sending) })
		}
	} else {
		ro.openLoop(ctx, sending, &clients)
	}
	clients.Wait()
	return context.Cause(sending)
}

// closedLoop is one client, which starts a conversation when its last one ends.
func (ro *round) closedLoop(ctx, sending context.Context) {
	for sending.Err() == nil && (ro.Duration == 0 || time.Since(ro.start) < ro.Duration) {
		i := int(ro.taken.Add(1)) - 1
		if i >= ro.count {
			return
		}
		if failure := ro.converse(ctx, i, time.Time{}); failure != nil && int(ro.taken.Load()) < ro.count {
			sleep(sending, min(max(failure.RetryAfter, minBackoff), maxBackoff))
		}
	}
}

// openLoop starts conversations on a schedule, whatever the server does.
func (ro *round) openLoop(ctx, sending context.Context, clients *sync.WaitGroup) {
	places := make(chan struct{}, cmp.Or(ro.MaxConcurrency, MaxInFlight))
	for i := range ro.count {
		due := ro.start.Add(ro.arrival(i))
		places <- struct{}{} // every holder has a deadline
		if !sleep(sending, time.Until(due)) {
			return
		}
		ro.taken.Add(1)
		clients.Go(func() {
			_ = ro.converse(ctx, i, due) // it is in the tally, and arrivals do not back off
			<-places
		})
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// converse sends a conversation's turns until one fails. The first was due at the given time, if that is not zero.
func (ro *round) converse(ctx context.Context, i int, due time.Time) *client.Error {
	index := ro.first + i
	var history []json.RawMessage
	for number, turn := range ro.Workload.Conversation(ro.seed, index).Turns {
		what := content{prompt: promptOf(turn, ro.vocabulary), maxTokens: ro.outputLen(turn, index, number), fields: turn.Fields}
		if turn.IsMessage {
			turn.Messages = []json.RawMessage{client.Message("user", what.prompt.(string))}
		}
		if turn.Restarts {
			history = nil
		}
		if turn.Messages != nil {
			history = append(history, turn.Messages...)
			what.messages = slices.Clip(history)
		}
		ex := exchange{call: ro.composer.call(what), record: report.Record{
			Version: report.RecordVersion, Server: ro.result.Name, Load: ro.load, Round: ro.number + 1, Prompt: index + 1, Turn: number + 1,
			MaxTokens: what.maxTokens,
		}}
		if ro.Verify > 0 {
			makeRepeatable(ex.call, (ro.Seed+uint64(index))%(1<<31))
		}
		if number == 0 && !due.IsZero() {
			ex.due = due
		} else {
			sleep(ctx, ro.pauseBefore(turn))
		}
		answer, err := ro.send(ctx, ex)
		if err != nil {
			return failureOf(err)
		}
		if turn.Recorded != nil {
			history = append(history, turn.Recorded...)
		} else if turn.Messages != nil {
			history = append(history, client.Message("assistant", answer.Text))
		}
	}
	return nil
}

func (ro *round) pauseBefore(turn workload.Turn) time.Duration {
	if ro.Axis != report.TraceSpeed {
		return turn.Delay
	}
	sped := func(d time.Duration) time.Duration { return time.Duration(float64(d) / ro.load) }
	return max(sped(turn.Delay), sped(turn.At)-time.Since(ro.start))
}

func (ro *round) send(ctx context.Context, ex exchange) (client.Answer, error) {
	call := ex.call
	call.OnOutput = func(string, string) { ro.activity.output() }
	ro.activity.begin()
	defer ro.activity.end()
	ex.sent = time.Now()
	var err error
	ex.answer, err = ro.client.Stream(ctx, call)
	failure := failureOf(err)
	if err != nil && failure == nil {
		return ex.answer, err
	}
	ro.tally.add(ex, failure)
	// A full queue still serves somebody. If nobody got a token during a whole wait, every further request would wait as long.
	if _, silence := ro.activity.now(); failure != nil && failure.Kind == client.Queued && silence >= ro.QueueTimeout {
		ro.stopSending(errNoAnswer)
	}
	return ex.answer, err
}
