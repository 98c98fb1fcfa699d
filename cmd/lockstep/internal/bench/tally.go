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
	record       report.Record // It says which request this is. The tally adds what was measured.
	call         client.Call
	due, sent    time.Time // due is zero unless the request had a schedule
	answer       client.Answer
	longestPause float64 // ms
}

// tally gathers a round's samples as requests end.
type tally struct {
	slo         *report.SLO
	record      func(report.Record)
	isEmbedding bool

	mu                                          sync.Mutex
	counts                                      report.Figures
	end                                         time.Time
	ttft, tpot, itl, latency, sendLag, refusals []float64 // ms
	cached, cacheable                           int
	drafts                                      client.Drafts
	uncounted                                   bool // some answer had no usage
	endedEarly                                  bool // some answer was shorter than ignore_eos should have made it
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
	if !ex.answer.Usage.Reported && !t.isEmbedding {
		ex.answer.Usage.Output = len(ex.answer.Arrivals)
	}
	ex.completeRecord(failure, now, t.isEmbedding)
	if t.record != nil {
		t.record(ex.record)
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

// completeRecord derives the times of a request that ended now.
func (ex *exchange) completeRecord(failure *client.Error, now time.Time, isEmbedding bool) {
	r, answer := &ex.record, ex.answer
	r.ID, r.Finish, r.Sent = answer.ID, answer.Finish, ex.sent
	r.InputTokens, r.CachedTokens, r.OutputTokens = answer.Usage.Input, answer.Usage.Cached, answer.Usage.Output
	if failure != nil {
		r.Failure, r.Error, answer.End = failure.Kind, failure.Error(), now
	}
	r.SendLag, r.Latency = milliseconds(ex.sent.Sub(ex.due)), milliseconds(answer.End.Sub(ex.due))
	if isEmbedding {
		r.MaxTokens = 0
		return
	}
	for i, arrival := range answer.Arrivals {
		if i == 0 {
			r.TTFT = new(milliseconds(arrival.Sub(ex.due)))
			continue
		}
		gap := milliseconds(arrival.Sub(answer.Arrivals[i-1]))
		r.Gaps = append(r.Gaps, gap)
		ex.longestPause = max(ex.longestPause, gap)
	}
	if failure == nil && r.OutputTokens > 1 {
		r.TPOT = new((r.Latency - *r.TTFT) / float64(r.OutputTokens-1))
	}
}

func (t *tally) addCompleted(ex exchange) {
	r, usage := ex.record, ex.answer.Usage
	t.uncounted = t.uncounted || !usage.Reported
	t.endedEarly = t.endedEarly || usage.Reported && usage.Output < r.MaxTokens && ex.call.Body["ignore_eos"] == true
	t.counts.Completed++
	t.counts.InputTokens += usage.Input
	t.counts.OutputTokens += usage.Output
	if usage.Cached != nil {
		t.cached, t.cacheable = t.cached+*usage.Cached, t.cacheable+usage.Input
	}
	t.drafts.Proposed += usage.Drafts.Proposed
	t.drafts.Accepted += usage.Drafts.Accepted

	t.latency, t.itl = append(t.latency, r.Latency), append(t.itl, r.Gaps...)
	if r.TTFT != nil {
		t.ttft = append(t.ttft, *r.TTFT)
	}
	if r.TPOT != nil {
		t.tpot = append(t.tpot, *r.TPOT)
	}
	within := func(ms *float64, limit float64) bool { return ms == nil || limit == 0 || *ms <= limit }
	if s := t.slo; s == nil || within(r.TTFT, s.TTFT) && within(r.TPOT, s.TPOT) && within(&ex.longestPause, s.ITL) && within(&r.Latency, s.Latency) {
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
