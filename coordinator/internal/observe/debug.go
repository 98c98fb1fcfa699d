package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/report"
)

// A route lists this many steps or requests, unless it is asked for another number.
const defaultCount = 64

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
	mux.Handle("GET /debug/requests", ledgersRoute(o.ledgers, onLoop))
	// This one does not need the loop, which may be what has stalled.
	mux.Handle("GET /debug/stalls", stallsRoute(o.stalls))
	mux.HandleFunc("/debug/", func(w http.ResponseWriter, _ *http.Request) {
		replyError(w, http.StatusNotFound, errors.New("the debug routes are GET /debug/status, /debug/requests, /debug/steps and /debug/stalls"))
	})
	return mux
}

func ledgersRoute(book *ledger.Book, onLoop func(func()) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := ledger.Query{ID: r.URL.Query().Get("id"), Last: defaultCount}
		if err := parseCounts(r, map[string]*int{"last": &query.Last, "slowest": &query.Slowest}); err != nil {
			replyError(w, http.StatusBadRequest, err)
			return
		}
		found, err := book.Find(query, onLoop)
		if err != nil {
			replyError(w, http.StatusServiceUnavailable, err)
			return
		}
		reply(w, http.StatusOK, found)
	}
}

func stallsRoute(archive *stall.Archive) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		stalls := []report.Stall{}
		switch {
		case query.Get("id") != "":
			if s := archive.Find(query.Get("id")); s != nil {
				stalls = append(stalls, *s)
			}
		case query.Has("all"):
			stalls = archive.All()
		default:
			stalls = archive.List()
		}
		if query.Has("brief") {
			for i := range stalls {
				stalls[i] = stalls[i].Brief()
			}
		}
		reply(w, http.StatusOK, report.Stalls{Stalls: stalls})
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

func parseStepQuery(r *http.Request) (stepQuery, error) {
	query := stepQuery{last: defaultCount, request: r.URL.Query().Get("request"), brief: r.URL.Query().Has("brief")}
	err := parseCounts(r, map[string]*int{"last": &query.last, "slowest": &query.slowest, "step": &query.step})
	return query, err
}

// parseCounts sets the values whose names the query has.
func parseCounts(r *http.Request, values map[string]*int) (err error) {
	for name, value := range values {
		if text := r.URL.Query().Get(name); text != "" {
			if *value, err = strconv.Atoi(text); err != nil || *value < 1 {
				return fmt.Errorf("%s must be a whole number from 1 up", name)
			}
		}
	}
	return nil
}
