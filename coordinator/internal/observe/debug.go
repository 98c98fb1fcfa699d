package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/internal/report"
)

const defaultSteps = 64

// DebugRoutes serves /debug/. The loop owns what they show, so onLoop must run a function there, or say why it cannot.
// The describe function is called only that way.
func (o *Observer) DebugRoutes(onLoop func(func()) error, describe func() report.Status) http.Handler {
	replyFromLoop := func(w http.ResponseWriter, body any, fill func()) {
		if err := onLoop(fill); err != nil {
			replyError(w, http.StatusServiceUnavailable, err)
			return
		}
		reply(w, http.StatusOK, body)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/status", func(w http.ResponseWriter, _ *http.Request) {
		var status report.Status
		replyFromLoop(w, &status, func() { status = describe() })
	})
	mux.HandleFunc("GET /debug/steps", func(w http.ResponseWriter, r *http.Request) {
		query, err := parseStepQuery(r)
		if err != nil {
			replyError(w, http.StatusBadRequest, err)
			return
		}
		var steps report.Steps
		replyFromLoop(w, &steps, func() { steps = o.steps.find(query) })
	})
	// This one does not need the loop, which may be what has stalled.
	mux.HandleFunc("GET /debug/stalls", func(w http.ResponseWriter, r *http.Request) {
		stalls := o.stalls.List()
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
