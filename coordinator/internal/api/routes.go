package api

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
)

// protocol is what differs between families of routes, besides their handlers.
type protocol interface {
	// Keys returns the API keys that a request bears. One good one is enough.
	Keys(request http.Header) []string
	// DemandKey sets the answer's headers for a request without a good key, and says how to send one.
	DemandKey(answer http.Header) (how string)
	// ErrorBody is the JSON that reports an error.
	ErrorBody(e *httpx.Error) any
}

// statusClientLeft is only ever logged. The number is the one that nginx uses.
const statusClientLeft = 499

type access bool

const (
	open    access = false
	withKey access = true
)

type route struct {
	pattern string
	// methods is nil if any is allowed.
	methods []string
	access  access
	handle  func(*httpx.Exchange) error
}

// router holds what every route goes through: the guard, the budget and the log.
type router struct {
	mux     http.ServeMux
	guard   guard
	memory  *budget.Budget
	cores   *budget.Cores
	log     *slog.Logger
	ledgers *ledger.Book
	// answered may be nil.
	answered func(route string, status int)
}

func (r *router) add(p protocol, routes []route) {
	for _, route := range routes {
		r.mux.HandleFunc(route.pattern, func(w http.ResponseWriter, req *http.Request) { r.serve(p, route, w, req) })
	}
}

func (r *router) serve(p protocol, route route, w http.ResponseWriter, req *http.Request) {
	var account *ledger.Ledger
	if req.Method == http.MethodPost && route.access == withKey {
		account = r.ledgers.Open(req.Context(), route.pattern)
		req = req.WithContext(ledger.NewContext(req.Context(), account))
	}
	x := httpx.New(w, req, r.memory, r.cores)
	defer x.Close()
	start := time.Now()
	status := http.StatusOK
	defer func() { account.Close(status) }()
	if err := r.dispatch(p, route, x); err != nil {
		failed := httpx.ErrorOf(err)
		status = failed.Status
		if req.Context().Err() != nil {
			status = statusClientLeft
		}
		x.Fail(failed, p.ErrorBody(failed))
	}
	if r.answered != nil {
		r.answered(route.pattern, status)
	}
	if account == nil {
		// Neither the path nor the error's message is logged: both may hold the client's text.
		r.log.LogAttrs(req.Context(), slog.LevelDebug, "request",
			slog.String("id", x.ID()), slog.String("route", route.pattern),
			slog.Int("status", status), slog.Duration("took", time.Since(start)))
	}
}

func (r *router) dispatch(p protocol, route route, x *httpx.Exchange) error {
	if preflight, err := r.guard.checkOrigin(x); preflight || err != nil {
		return err
	}
	if route.access == withKey {
		if err := r.guard.checkKey(p, x); err != nil {
			return err
		}
	}
	if route.methods != nil && !slices.Contains(route.methods, x.Request.Method) {
		x.Writer.Header().Set("Allow", strings.Join(route.methods, ", "))
		return httpx.Errorf(http.StatusMethodNotAllowed, "%s takes %s, not %s",
			field.Shorten(x.Request.URL.Path), route.methods[0], field.Shorten(x.Request.Method))
	}
	return route.handle(x)
}

func mounted(handler http.Handler) func(*httpx.Exchange) error {
	if handler == nil {
		return unknownRoute
	}
	return func(x *httpx.Exchange) error {
		handler.ServeHTTP(x.Writer, x.Request)
		return nil
	}
}

func unknownRoute(x *httpx.Exchange) error {
	return httpx.Errorf(http.StatusNotFound,
		"there is no route %s; text comes from /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages, "+
			"and vectors and scores from /v1/embeddings, /v1/rerank and /score",
		field.Shorten(x.Request.URL.Path))
}
