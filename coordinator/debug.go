package coordinator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
)

const defaultSteps = 64

func (l *loop) debugRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/status", func(w http.ResponseWriter, _ *http.Request) {
		var status report.Status
		l.replyFromLoop(w, &status, func() { status = l.status() })
	})
	mux.HandleFunc("GET /debug/steps", func(w http.ResponseWriter, r *http.Request) {
		query, err := parseStepQuery(r)
		if err != nil {
			replyError(w, http.StatusBadRequest, err)
			return
		}
		var steps report.Steps
		l.replyFromLoop(w, &steps, func() { steps = l.findSteps(query) })
	})
	// This one does not need the loop, which may be what has stalled.
	mux.HandleFunc("GET /debug/stalls", func(w http.ResponseWriter, r *http.Request) {
		stalls := l.stalls.List()
		if id := r.URL.Query().Get("id"); id != "" {
			stalls = slices.DeleteFunc(stalls, func(s report.Stall) bool { return s.ID != id })
		}
		if r.URL.Query().Has("brief") {
			for i := range stalls {
				stalls[i].Requests, stalls[i].Ranks, stalls[i].Steps, stalls[i].Stacks = nil, nil, nil, ""
			}
		}
		reply(w, http.StatusOK, report.Stalls{Stalls: stalls})
	})
	mux.HandleFunc("/debug/", func(w http.ResponseWriter, _ *http.Request) {
		replyError(w, http.StatusNotFound, errors.New("the debug routes are GET /debug/status, /debug/steps and /debug/stalls"))
	})
	return mux
}

func (l *loop) replyFromLoop(w http.ResponseWriter, body any, fill func()) {
	if wedged := l.wedged.Load(); wedged != nil {
		replyError(w, http.StatusServiceUnavailable, wedged)
	} else if err := l.call(fill); err != nil {
		replyError(w, http.StatusServiceUnavailable, err)
	} else {
		reply(w, http.StatusOK, body)
	}
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only when the client has left
}

func replyError(w http.ResponseWriter, status int, err error) {
	reply(w, status, api.ErrorBody(status, err))
}

// stepQuery selects recorded steps. Each count is per group.
type stepQuery struct {
	last, slowest, step int
	request             string
	brief               bool // without the requests' ids
}

func parseStepQuery(r *http.Request) (query stepQuery, err error) {
	query = stepQuery{last: defaultSteps, request: r.URL.Query().Get("request"), brief: r.URL.Query().Has("brief")}
	for name, value := range map[string]*int{"last": &query.last, "slowest": &query.slowest, "step": &query.step} {
		if text := r.URL.Query().Get(name); text != "" {
			if *value, err = strconv.Atoi(text); err != nil || *value < 1 {
				return query, fmt.Errorf("%s must be a whole number from 1 up", name)
			}
		}
	}
	return query, nil
}

func (l *loop) findSteps(query stepQuery) report.Steps {
	found := report.Steps{Now: report.At(time.Now()), Steps: []report.Step{}}
	for _, g := range l.groups {
		if query.slowest > 0 {
			found.Steps = append(found.Steps, g.recorder.Slowest(query.slowest)...)
			continue
		}
		found.Steps = append(found.Steps, g.recorder.Last(query.last, func(step *report.Step) bool {
			return (query.step == 0 || step.Number == uint64(query.step)) && (query.request == "" || step.Serves(query.request))
		})...)
	}
	if query.brief {
		for i := range found.Steps {
			found.Steps[i].Requests = nil
		}
	}
	slices.SortStableFunc(found.Steps, func(a, b report.Step) int { return cmp.Compare(a.Sent, b.Sent) })
	return found
}

func (l *loop) status() report.Status {
	status := report.Status{
		Version: host.Version(), Model: l.cfg.ServedNames[0], Started: l.started, Now: report.At(time.Now()), Healthy: true,
		JoinCommand: l.bus.joinCommand, Spares: []report.Worker{}, Refusals: append([]report.Refusal{}, l.refusals...),
		Waiting: len(l.parked) + len(l.handovers), MaxQueue: l.cfg.MaxQueue, Totals: l.totals,
	}
	status.Totals.Refused, status.Totals.Goroutines = l.metrics.refusedOverall.Load(), runtime.NumGoroutine()
	if l.cache != nil {
		for _, tier := range l.cache.Status() {
			status.Tiers = append(status.Tiers, report.Tier(tier))
		}
	}
	if l.policy != nil {
		status.Speculation = l.policy.Totals()
	}
	if problem := l.health(); problem != nil && !problem.Overloaded {
		status.Healthy, status.Problem = false, problem.Error()
	}
	for _, g := range l.groups {
		group := l.groupStatus(g)
		status.Groups = append(status.Groups, group)
		status.Running, status.Waiting = status.Running+group.Running, status.Waiting+group.Waiting
	}
	for _, m := range l.members {
		if m.assigned == nil {
			status.Spares = append(status.Spares, l.workerStatus(m))
		}
	}
	return status
}

func (l *loop) groupStatus(g *group) report.Group {
	group := report.Group{
		Group: g.index, Prefill: g.prefill, Epoch: g.epoch, State: g.state, Breaker: g.breaker.State().String(),
		Layout: g.full.String(), WantedRanks: g.full.Ranks(), Ranks: []report.Rank{}, Pages: g.pages,
	}
	if g.fault != nil {
		group.LastFault = g.fault.Error()
	}
	for rank, m := range g.ranks {
		group.Layout = g.layout.String()
		at := position(&m.Beat, m.clockOffset)
		if len(g.inFlight) == 0 && m.HeardAt.Before(g.answeredAt) { // the heartbeat is from a step that is over
			at.Site, at.WaitingFor = fault.Site{Layer: fault.NoLayer}, fault.NoRank
		}
		group.Ranks = append(group.Ranks, report.Rank{Rank: rank, Worker: l.workerStatus(m), Position: at, Straggler: g.stragglers.Ratio(rank)})
	}
	if g.sched != nil {
		load := g.sched.Load()
		group.Running, group.Waiting, group.PagesInUse = load.Running, load.Waiting, load.PagesInUse
		if g.direct {
			group.Collectives = collectivesDirect
		} else if len(g.ranks) > 1 {
			group.Collectives = collectivesNATS
		}
	}
	return group
}

func (l *loop) workerStatus(m *member) report.Worker {
	h := &m.hello
	return report.Worker{
		ID: h.Worker, Host: h.Host, PID: h.PID, Local: m.child != nil, CPU: h.CPU, ISA: h.ISA, Threads: h.Threads, FreeBytes: h.FreeBytes,
		HeardAgo: report.Micros(l.now.Sub(m.HeardAt).Microseconds()), ClockOffset: m.clockOffset,
		BackoffLeft: report.Micros(max(0, m.notBefore.Sub(l.now)).Microseconds()),
	}
}
