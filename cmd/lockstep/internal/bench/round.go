package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// MaxInFlight bounds the open requests. An arrival beyond it waits for a place, and is still timed from when it was due.
const MaxInFlight = 10000

// A client whose request failed waits for Retry-After within these bounds, and so never spins.
const minBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second

var errNoAnswer = errors.New("the server stopped answering, so the remaining requests were not sent")

// round is one server under one load, once.
type round struct {
	*run
	server *server
	load   float64
	count  int // conversations to send
	seed   uint64
	start  time.Time

	stopSending context.CancelCauseFunc
	taken       atomic.Int64 // conversations
	open        atomic.Int64 // requests
	lastOutput  atomic.Int64 // since start, on any stream
	tally       tally
}

// measure runs one round, and also returns how many conversations it used.
func (r *run) measure(ctx context.Context, s *server, load float64, number int) (report.Figures, int) {
	var draftsBefore client.Drafts
	if s.countsDrafts {
		var err error
		draftsBefore, err = s.client.DraftTotals(ctx)
		s.countsDrafts = err == nil
	}
	wanted := r.wanted(load)
	ro := &round{run: r, server: s, load: load, count: min(wanted, r.available()), seed: r.promptSeed(), start: time.Now()}
	ro.tally = tally{slo: r.SLO, end: ro.start, checks: checks{size: r.Verify, random: rand.New(rand.NewPCG(r.Seed, 0))}}
	line := r.startProgress(ro, number)
	stopped := ro.drive(ctx)

	figures := ro.tally.figures(ro.start)
	used := min(int(ro.taken.Load()), ro.count)
	switch {
	case ctx.Err() != nil:
		figures.CutShort = "interrupted"
	case stopped != nil:
		figures.CutShort = stopped.Error()
	case used == ro.count && ro.count < wanted:
		figures.CutShort = "the workload ran out of prompts"
	}
	if ro.tally.uncounted {
		r.note("%s sends no usage, so its tokens were counted as one for each event", s.result.Name)
	}
	if figures.DraftAcceptance == nil && s.countsDrafts && ctx.Err() == nil {
		if after, err := s.client.DraftTotals(ctx); err == nil {
			figures.DraftAcceptance = share(after.Accepted-draftsBefore.Accepted, after.Proposed-draftsBefore.Proposed)
		}
	}
	r.verify(ctx, s, ro.tally.checks.all(), &figures)
	figures.Stalls = r.newStalls(ctx, s)
	if ctx.Err() == nil && figures.Completed == 0 && (stopped != nil || figures.Failed(client.Connection) == figures.Requests) {
		s.down = true
		r.note("%s answered nothing at %s, so its test ended there", s.result.Name, r.Axis.At(load))
	}
	line.finish(figures.Summary())
	return figures, used
}

// newStalls asks even after Ctrl-C, briefly: a stall is the likeliest reason for pressing it.
func (r *run) newStalls(ctx context.Context, s *server) []report.Stall {
	if s.seenStalls == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	stalls, err := s.client.Stalls(ctx)
	if err != nil {
		r.note("%s did not always answer at /debug/stalls, so a stall may be missing or listed at a later level", s.result.Name)
	}
	return s.unseen(stalls)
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
	arrival := ro.arrivals(ro.load, ro.count)
	places := make(chan struct{}, MaxInFlight)
	for i := range ro.count {
		due := ro.start.Add(arrival(i))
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
	var history []json.RawMessage
	for number, turn := range ro.Workload.Conversation(ro.seed, ro.next+i).Turns {
		var prompt any = turn.Text
		if turn.Spans != nil {
			prompt = ro.server.vocabulary.Prompt(turn.Spans)
		}
		history = append(history, turn.Messages...)
		call := ro.call(ro.server, prompt, slices.Clip(history), ro.outputLen(turn))
		if ro.Verify > 0 {
			call.Body["seed"], call.Body["return_token_ids"] = (ro.Seed+uint64(ro.next+i))%(1<<31), true
		}
		if number > 0 {
			due = time.Time{}
			if ro.Axis == report.TraceSpeed {
				turn.Delay = time.Duration(float64(turn.Delay) / ro.load)
			}
			sleep(ctx, turn.Delay)
		}
		answer, err := ro.send(ctx, exchange{call: call, due: due, name: fmt.Sprintf("prompt %d, turn %d", ro.next+i+1, number+1)})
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

func (ro *round) send(ctx context.Context, ex exchange) (client.Answer, error) {
	call := ex.call
	call.OnOutput = func(string, string) { ro.lastOutput.Store(int64(time.Since(ro.start))) }
	ro.open.Add(1)
	defer ro.open.Add(-1)
	ex.sent = time.Now()
	var err error
	ex.answer, err = ro.server.client.Stream(ctx, call)
	failure := failureOf(err)
	if err != nil && failure == nil {
		return ex.answer, err
	}
	ro.tally.add(ex, failure)
	// A full queue still serves somebody. If nobody got a token during a whole wait, every further request would wait as long.
	if failure != nil && failure.Kind == client.Queued && time.Since(ro.start)-time.Duration(ro.lastOutput.Load()) >= ro.QueueTimeout {
		ro.stopSending(errNoAnswer)
	}
	return ex.answer, err
}
