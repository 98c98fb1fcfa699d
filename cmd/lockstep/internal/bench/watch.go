package bench

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	debug "github.com/lockstep/lockstep/internal/report"
)

// watcher asks a server, between rounds, what it saw itself. It asks only at the routes that the server has shown to have.
type watcher struct {
	client       *client.Client
	seenStalls   map[string]bool // nil if it has no /debug/stalls
	earlyStalls  []report.Stall  // of the warm-up, until the first level takes them
	countsDrafts bool            // in /metrics
	hasStatus    bool
}

func newWatcher(ctx context.Context, c *client.Client) *watcher {
	w := &watcher{client: c}
	if stalls, err := c.Stalls(ctx); err == nil {
		w.seenStalls = map[string]bool{}
		w.unseen(stalls)
	}
	return w
}

func (w *watcher) endWarmUp(ctx context.Context) {
	w.earlyStalls, _ = w.newStalls(ctx) // The first level asks again.
	for i := range w.earlyStalls {
		w.earlyStalls[i].Verdict += "; that was in the warm-up"
	}
	w.countsDrafts, w.hasStatus = true, true
	first := w.read(ctx)
	w.countsDrafts, w.hasStatus = first.drafts != nil, first.status != nil
}

// reading is a server's counters at one time. One that it did not give is nil.
type reading struct {
	drafts *client.Drafts
	status *debug.Status
}

// answerWait is short, so that a server that has stopped does not hold up the report.
const answerWait = 2 * time.Second

func (w *watcher) read(ctx context.Context) (r reading) {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	if w.hasStatus {
		if status, err := w.client.Status(ctx); err == nil {
			r.status = &status
		}
	}
	if w.countsDrafts {
		if drafts, err := w.client.DraftTotals(ctx); err == nil {
			r.drafts = &drafts
		}
	}
	return r
}

// A round is disturbed if faults took over faultShare of its requests' time, or if others got over foreignShare as many tokens as it did.
const faultShare, foreignShare = 0.05, 0.25

// addChanges adds to a round's figures what the server has counted since a reading.
func (w *watcher) addChanges(ctx context.Context, before reading, f *report.Figures) {
	after := w.read(ctx)
	if f.DraftAcceptance == nil && before.drafts != nil && after.drafts != nil {
		f.DraftAcceptance = share(after.drafts.Accepted-before.drafts.Accepted, after.drafts.Proposed-before.drafts.Proposed)
	}
	// Behind a load balancer, the two readings may be of different servers.
	if before.status == nil || after.status == nil || !before.status.Started.Equal(after.status.Started) || f.Requests == 0 {
		return
	}
	var faults, total debug.Micros
	times := map[string]float64{}
	for cause, sum := range after.status.Time {
		took := sum - before.status.Time[cause]
		if took <= 0 {
			continue
		}
		times[cause.String()] = float64(took) / 1000 / float64(f.Requests)
		total += took
		if cause.IsDisturbance() {
			faults += took
		}
	}
	if total > 0 {
		f.Time = times
	}
	foreign := after.status.Totals.GeneratedTokens - before.status.Totals.GeneratedTokens - int64(f.OutputTokens)
	switch {
	case float64(faults) > faultShare*float64(total):
		f.Disturbed = fmt.Sprintf("the server was paused or recovering for %d%% of the requests' time", 100*faults/total)
	case f.Completed == f.Requests && float64(foreign) > foreignShare*float64(f.OutputTokens)+float64(f.Requests):
		f.Disturbed = fmt.Sprintf("the server generated %d tokens for other clients meanwhile", foreign)
	}
}

// newStalls asks even after Ctrl-C: a stall is the likeliest reason for pressing it.
func (w *watcher) newStalls(ctx context.Context) ([]report.Stall, error) {
	if w.seenStalls == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerWait)
	defer cancel()
	stalls, err := w.client.Stalls(ctx)
	return w.unseen(stalls), err
}

// unseen returns the stalls that were not there when it was last called.
func (w *watcher) unseen(stalls []client.Stall) (fresh []report.Stall) {
	fresh, w.earlyStalls = w.earlyStalls, nil
	for _, stall := range stalls {
		id := strings.Trim(string(stall.ID), `"`)
		if key := id + " " + stall.Time; !w.seenStalls[key] { // a server that restarts may number from one again
			w.seenStalls[key] = true
			fresh = append(fresh, report.Stall{
				ID: id, Time: stall.Time, Cause: stall.Cause, Rank: stall.Rank, Host: stall.Host, Verdict: cmp.Or(stall.Verdict, stall.Cause),
			})
		}
	}
	return fresh
}
