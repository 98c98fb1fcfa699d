package ledger

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/report"
)

const ms = time.Millisecond

// job is a request whose standing the test sets.
type job struct {
	*Stay
	cause report.Cause
	group int
}

func (j *job) Standing() (report.Cause, int) { return j.cause, j.group }

// loop drives a timekeeper as the step loop does.
type loop struct {
	*Timekeeper
	limit report.Cause
}

func newLoop() *loop {
	l := &loop{Timekeeper: NewTimekeeper(NewBook(slog.New(slog.NewTextHandler(io.Discard, nil))), 2), limit: report.QueueCompute}
	l.BeginTurn(time.Now())
	l.GroupReady(0, 1)
	l.GroupReady(1, 1)
	return l
}

func (l *loop) endTurn() { l.EndTurn(func(int) report.Cause { return l.limit }) }

// pass ends the turn, and begins one after some time, with ticks between.
func (l *loop) pass(d time.Duration) {
	for ; d > 0; d -= stall.Tick {
		l.endTurn()
		time.Sleep(min(d, stall.Tick))
		l.BeginTurn(time.Now())
	}
}

func (l *loop) submit(id string, cause report.Cause) *job {
	account := l.book.Open(context.Background(), "/route")
	account.Name(id)
	j := &job{cause: cause}
	j.Stay = l.Follow(account, id, j, 1)
	if !cause.IsQueue() {
		l.Started(j.Stay)
	}
	return j
}

func (l *loop) step(took time.Duration, chunks ...Chunk) {
	l.StepSent(0, chunks, 0)
	l.pass(took)
	l.StepDone(0)
}

func (l *loop) find(q Query) []report.Ledger {
	found, _ := l.book.Find(q, func(read func()) error {
		read()
		return nil
	})
	return found.Requests
}

func (l *loop) finish(j *job) report.Ledger {
	l.End(j.Stay)
	j.ledger.Close(http.StatusOK)
	return l.find(Query{ID: j.id, Last: 1})[0]
}

func wantTimes(t *testing.T, l report.Ledger, want map[report.Cause]time.Duration) {
	t.Helper()
	if !maps.EqualFunc(l.Time, want, func(got report.Micros, want time.Duration) bool {
		return (got.Duration() - want).Abs() <= time.Microsecond
	}) {
		t.Errorf("%s has %v µs, want %v", l.ID, l.Time, want)
	}
}

func TestAStepsFixedCostIsEachRequestsOwnAndTheRestIsSharedByTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		stream := l.submit("stream", report.Decode)
		l.step(10*ms, Chunk{stream.Stay, 1})
		prompt := l.submit("prompt", report.Prefill)
		l.step(110*ms, Chunk{stream.Stay, 1}, Chunk{prompt.Stay, 49}, Chunk{prompt.Stay, 50})
		l.step(40*ms, Chunk{prompt.Stay, 50})
		wantTimes(t, l.finish(stream), map[report.Cause]time.Duration{report.Decode: 21 * ms, report.OtherRequests: 139 * ms})
		wantTimes(t, l.finish(prompt), map[report.Cause]time.Duration{report.Prefill: 149 * ms, report.OtherRequests: ms})
	})
}

func TestAWaitInTheQueueIsDividedBetweenTheLimitsThatApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		l.limit = report.QueueSeqs
		l.submit("running", report.Decode)
		early := l.submit("early", report.QueueCompute)
		l.pass(300 * ms)
		late := l.submit("late", report.QueueCompute)
		l.pass(100 * ms)
		l.limit = report.QueueKV
		l.pass(200 * ms)
		if live := l.find(Query{ID: "cmpl-late", Last: 1})[0]; !live.Running || live.Doing != report.QueueKV || live.Took.Duration() != 300*ms {
			t.Errorf("while it waits: %+v", live)
		}
		wantTimes(t, l.finish(early), map[report.Cause]time.Duration{report.QueueSeqs: 400 * ms, report.QueueKV: 200 * ms})
		const want = "200.0 ms of its 300.0 ms went to waiting in the queue for KV memory, behind running and 1 more in the queue; a higher --kv-cache"
		if got := l.finish(late).Verdict; !strings.HasPrefix(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestEachRankIsNamedForItsOwnHoldup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		running, queued := l.submit("running", report.Decode), l.submit("queued", report.QueueCompute)
		for rank, lasts := range []time.Duration{500 * ms, 900 * ms} {
			l.StepSent(0, []Chunk{{running.Stay, 1}}, 0)
			l.pass(lasts - 50*ms)
			l.HeldUp(report.Holdup{Rank: rank, Took: micros(lasts - 50*ms)})
			l.pass(50 * ms)
			l.HeldUp(report.Holdup{Rank: rank, Took: micros(lasts)})
			if _, holdup := l.StepDone(0); holdup == nil || holdup.Rank != rank || holdup.Took != micros(lasts) {
				t.Errorf("the step's holdup is %+v", holdup)
			}
		}
		want := []report.Holdup{{Rank: 1, Took: 900_000}, {Rank: 0, Took: 500_000}}
		for _, j := range []*job{running, queued} {
			if got := l.finish(j); !slices.Equal(got.Holdups, want) || got.Cause != report.SlowRank {
				t.Errorf("%s: %+v", j.id, got)
			}
		}
	})
}

func TestComputingAgainIsRecoveryAfterAStallAndElsePreemption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		j := l.submit("j", report.Decode)
		l.StepSent(0, []Chunk{{j.Stay, 1}}, 0)
		l.pass(2000 * ms)
		l.GroupFenced(0, &report.Holdup{Rank: 1})
		for _, cause := range []report.Cause{report.Preempted, report.Decode, report.Preempted} {
			j.cause = cause
			l.step(100*ms, Chunk{j.Stay, 1})
		}
		wantTimes(t, l.finish(j), map[report.Cause]time.Duration{
			report.SlowRank: 2000 * ms, report.Recovery: 100 * ms, report.Decode: 100 * ms, report.Preempted: 100 * ms,
		})
	})
}

func TestAGapIsExplainedThoughItIsNotTheLargestCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		j := l.submit("j", report.Decode)
		for i := range 100 {
			if i == 50 {
				j.cause = report.Preempted
				l.pass(1500 * ms)
				j.cause = report.Decode
			}
			l.step(40*ms, Chunk{j.Stay, 1})
			j.Output(report.Tokens{Generated: 1})
		}
		if got := l.finish(j); got.Cause != report.Decode || !strings.Contains(got.Verdict, "longest gap between tokens, 1.5 s, went to preemption") {
			t.Errorf("got %q", got.Verdict)
		}
	})
}

func TestTheBookIsBoundedAndKeepsTheSlowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLoop()
		slow := l.submit("slow", report.Decode)
		l.pass(100 * ms)
		l.finish(slow)
		for i := range 3 * keptRecent {
			j := l.submit(fmt.Sprint(i), report.Decode)
			l.pass(ms)
			l.End(j.Stay)
			j.ledger.Close(http.StatusOK)
			l.book.Open(context.Background(), "/route").Close(http.StatusUnauthorized)
		}
		l.endTurn()
		recent := l.find(Query{Last: 1 << 20})
		if len(recent) != keptRecent || recent[0].ID != fmt.Sprint(2*keptRecent) || len(l.find(Query{ID: "slow", Last: 1})) != 1 {
			t.Errorf("%d ledgers from %s on, or none of the slow request", len(recent), recent[0].ID)
		}
		if left := len(l.book.open) + len(l.stays) + len(l.polled); left > 0 || len(l.book.slowest) != keptSlowest {
			t.Errorf("%d are left open, and %d kept as slowest", left, len(l.book.slowest))
		}
	})
}

// randomEvent does something that the loop or a handler could do, and returns the jobs that the engine still has.
func (l *loop) randomEvent(random *rand.Rand, jobs []*job) []*job {
	standings := []report.Cause{report.QueueCompute, report.Restoring, report.Prefill, report.Decode, report.Preempted, report.Grammar, report.Recovery}
	if len(jobs) == 0 || random.IntN(10) == 0 {
		return append(jobs, l.submit(fmt.Sprint(random.Uint64()), report.QueueCompute))
	}
	i := random.IntN(len(jobs))
	j, group := jobs[i], random.IntN(2)
	switch random.IntN(11) {
	case 0:
		j.cause, j.group = standings[random.IntN(len(standings))], group
		l.Started(j.Stay)
	case 1:
		l.StepSent(group, []Chunk{{j.Stay, 1 + random.IntN(20)}, {jobs[0].Stay, 1}}, random.IntN(40))
	case 2, 3:
		if len(l.groups[group].inFlight) > 0 {
			l.StepDone(group)
		}
	case 4:
		l.HeldUp(report.Holdup{Group: group, Rank: random.IntN(6), Took: report.Micros(random.IntN(1e6))})
	case 5:
		l.Paced(report.Holdup{Group: group}, float64(2*random.IntN(2)))
	case 6:
		l.GroupFenced(group, []*report.Holdup{nil, {Group: group}}[random.IntN(2)])
	case 7:
		l.limit = report.QueueSeqs + report.Cause(random.IntN(int(queueLimits)))
	case 8:
		j.ledger.Begin([]report.Cause{report.NoCause, report.SlowClient}[random.IntN(2)])
	case 9:
		l.endTurn()
		time.Sleep(time.Second)
		l.BeginTurn(time.Now())
	case 10:
		l.End(j.Stay)
		return slices.Delete(jobs, i, i+1)
	}
	return jobs
}

func TestEveryLedgerAddsUpWhateverHappens(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			l, random := newLoop(), rand.New(rand.NewPCG(seed, 0))
			var jobs []*job
			for event := range 200 {
				jobs = l.randomEvent(random, jobs)
				l.pass(time.Duration(random.IntN(3)) * 7 * ms)
				for _, got := range l.find(Query{Last: keptRecent}) {
					age := report.At(time.Now()) - got.Arrived
					// Each cause is rounded down to a microsecond.
					if got.Took > age || got.Took < age-report.Micros(report.CauseLimit) || got.Time[report.NoCause] != 0 {
						t.Fatalf("seed %d, event %d: %v adds up to %d µs of %d", seed, event, got.Time, got.Took, age)
					}
				}
			}
		})
	}
}

// BenchmarkKeeping has all that ledgers cost for 64 streams, from Open to the log line. An op is one token of one stream.
func BenchmarkKeeping(b *testing.B) {
	const streams, tokensEach = 64, 64
	l := newLoop()
	jobs, chunks := make([]*job, streams), make([]Chunk, streams)
	for token := 0; b.Loop(); token++ {
		i, step := token%streams, token/streams
		if step%tokensEach == 0 {
			jobs[i] = l.submit("a request", report.Decode)
			chunks[i] = Chunk{jobs[i].Stay, 1}
		}
		j := jobs[i]
		j.Output(report.Tokens{Generated: 1})
		// A streamed token is one write and one flush.
		for range 2 {
			j.ledger.Begin(report.SlowClient)
			j.ledger.End()
		}
		if i < streams-1 {
			continue
		}
		l.StepSent(0, chunks, 0)
		l.endTurn()
		l.BeginTurn(time.Now())
		l.StepDone(0)
		for _, j := range jobs {
			if (step+1)%tokensEach == 0 {
				l.End(j.Stay)
				j.ledger.Close(http.StatusOK)
			}
		}
	}
}
