package bench

import (
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// exchange is a request and its answer.
type exchange struct {
	name         string
	call         client.Call
	due, sent    time.Time // due is zero unless the request had a schedule
	answer       client.Answer
	longestPause float64 // ms
}

// tally gathers a round's samples as requests end.
type tally struct {
	slo *report.SLO

	mu                                          sync.Mutex
	counts                                      report.Figures
	end                                         time.Time
	ttft, tpot, itl, latency, sendLag, refusals []float64 // ms
	cached, cacheable                           int
	drafts                                      client.Drafts
	uncounted                                   bool // some answer had no usage
	checks                                      checks
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (t *tally) add(ex exchange, failure *client.Error) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.Requests++
	if ex.due.IsZero() {
		ex.due = ex.sent
	} else {
		t.sendLag = append(t.sendLag, milliseconds(ex.sent.Sub(ex.due)))
	}
	if now.After(t.end) {
		t.end = now
	}
	if failure == nil {
		t.addCompleted(ex)
		return
	}
	t.counts.AddFailure(report.Failure{Kind: failure.Kind, Count: 1, Example: failure.Error()})
	if failure.Kind == client.Refused {
		t.refusals = append(t.refusals, milliseconds(now.Sub(ex.sent)))
	}
}

func (t *tally) addCompleted(ex exchange) {
	arrivals, usage := ex.answer.Arrivals, ex.answer.Usage
	if !usage.Reported {
		usage.Output, t.uncounted = len(arrivals), true
	}
	t.counts.Completed++
	t.counts.InputTokens += usage.Input
	t.counts.OutputTokens += usage.Output
	if usage.Cached != nil {
		t.cached, t.cacheable = t.cached+*usage.Cached, t.cacheable+usage.Input
	}
	t.drafts.Proposed += usage.Drafts.Proposed
	t.drafts.Accepted += usage.Drafts.Accepted

	ttft, latency, tpot := milliseconds(arrivals[0].Sub(ex.due)), milliseconds(ex.answer.End.Sub(ex.due)), 0.0
	t.ttft, t.latency = append(t.ttft, ttft), append(t.latency, latency)
	if usage.Output > 1 {
		tpot = (latency - ttft) / float64(usage.Output-1)
		t.tpot = append(t.tpot, tpot)
	}
	for i := 1; i < len(arrivals); i++ {
		gap := milliseconds(arrivals[i].Sub(arrivals[i-1]))
		t.itl, ex.longestPause = append(t.itl, gap), max(ex.longestPause, gap)
	}
	within := func(ms, limit float64) bool { return limit == 0 || ms <= limit }
	if s := t.slo; s == nil || within(ttft, s.TTFT) && within(tpot, s.TPOT) && within(ex.longestPause, s.ITL) && within(latency, s.Latency) {
		t.counts.Good++
	}
	t.checks.offer(ex)
}

func (t *tally) figures(start time.Time) report.Figures {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.counts
	f.Failures = slices.Clone(f.Failures)
	if f.Seconds = t.end.Sub(start).Seconds(); f.Seconds > 0 {
		f.RequestRate, f.Goodput = float64(f.Completed)/f.Seconds, float64(f.Good)/f.Seconds
		f.InputRate, f.OutputRate = float64(f.InputTokens)/f.Seconds, float64(f.OutputTokens)/f.Seconds
	}
	f.TTFT, f.TPOT, f.ITL = report.NewSpread(t.ttft), report.NewSpread(t.tpot), report.NewSpread(t.itl)
	f.Latency, f.SendLag, f.Refusal = report.NewSpread(t.latency), report.NewSpread(t.sendLag), report.NewSpread(t.refusals)
	f.CacheHits, f.DraftAcceptance = share(t.cached, t.cacheable), share(t.drafts.Accepted, t.drafts.Proposed)
	return f
}

func (t *tally) progress() (ended, failed, outputTokens int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts.Requests, t.counts.Requests - t.counts.Completed, t.counts.OutputTokens
}

func share(part, whole int) *float64 {
	if whole <= 0 {
		return nil
	}
	return new(float64(part) / float64(whole))
}
