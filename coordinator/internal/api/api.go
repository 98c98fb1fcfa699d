// Package api serves the OpenAI-compatible HTTP routes. It turns text into tokens for a request.Engine and
// tokens back into text, all in the request's own goroutine.
//
// A route reads its fields into a job (sampling.go, prompt.go, conversation.go), and generate.go runs the job.
// The route's format then shapes the answer, streamed or whole.
package api

import (
	"cmp"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Config describes the model that is served and who may use it.
type Config struct {
	Engine    request.Engine
	Memory    *budget.Budget
	Cores     *budget.Cores
	Tokenizer *tokenizer.Tokenizer // without one, only token-id prompts work and text is empty
	Template  *chat.Template       // without one, chat is refused

	Names       []string // at least one; replies use the first
	Root        string   // where the model came from
	MaxModelLen int
	Longest     func() int // tokens of a sequence that memory holds, if that can be below MaxModelLen
	Vocab       int
	Generation  checkpoint.Generation
	Defaults    Defaults

	APIKeys        []string // none leaves every route open
	AllowedOrigins []string // whose pages a browser may let call; "*" is any

	Version string
	Log     *slog.Logger

	// Each of these may be nil.
	Metrics http.Handler // at /metrics
	Debug   http.Handler // under /debug/, behind the key
	Page    http.Handler // at exactly /
}

type server struct {
	Config
	started    int64
	guard      guard
	dialect    dialect
	vocabulary *vocabulary
	unseeded   atomic.Uint64 // sequences that were given a seed
}

// New returns the handler of every route.
func New(cfg Config) http.Handler {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	cfg.Defaults.maxLogprobs = cmp.Or(cfg.Defaults.maxLogprobs, defaultLogprobs)
	if most := cfg.Defaults.maxNewTokens; most > 0 {
		cfg.Generation.MaxNewTokens = &most
	}
	if cfg.Longest == nil {
		cfg.Longest = func() int { return cfg.MaxModelLen }
	}
	s := &server{
		Config:     cfg,
		started:    time.Now().Unix(),
		guard:      newGuard(cfg.APIKeys, cfg.AllowedOrigins),
		dialect:    dialectOf(cfg.Template, cfg.Defaults.calls),
		vocabulary: newVocabulary(cfg),
	}
	if chosen := cfg.Defaults.calls; chosen != reply.NoCalls && chosen != s.dialect.calls {
		cfg.Log.Warn("--tool-call-parser has no effect: the chat template knows no tools, so they are described to the model in the hermes format")
	}
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, req *http.Request) { s.serve(r, w, req) })
	}
	return mux
}

type route struct {
	pattern string
	methods []string // nil is any
	open    bool     // needs no key
	handle  func(*httpx.Exchange) error
}

func (s *server) routes() []route {
	get, post := []string{http.MethodGet, http.MethodHead}, []string{http.MethodPost}
	return []route{
		{"/v1/completions", post, false, s.completions},
		{"/v1/chat/completions", post, false, s.chatCompletions},
		{"/v1/responses", post, false, s.responses},
		{"/v1/models", get, false, s.models},
		{"/v1/models/{name...}", get, false, s.model},
		{"/tokenize", post, false, s.tokenize},
		{"/detokenize", post, false, s.detokenize},
		{"/health", get, true, s.health},
		{"/ping", slices.Concat(get, post), true, s.health},
		{"/version", get, true, s.version},
		{"/metrics", get, true, mounted(s.Metrics)},
		{"/debug/", get, false, mounted(s.Debug)},
		{"/{$}", get, true, mounted(s.Page)},
		{"/", nil, true, unknownRoute},
	}
}

func (s *server) serve(r route, w http.ResponseWriter, req *http.Request) {
	x := httpx.New(w, req, s.Memory, s.Cores)
	defer x.Close()
	start := time.Now()
	status := 0
	if err := s.dispatch(r, x); err != nil {
		failed := httpx.ErrorOf(err)
		status = failed.Status
		x.Fail(failed, errorBody(failed))
	}
	// Neither the path nor the error's message is logged: both may hold the client's text.
	s.Log.LogAttrs(req.Context(), slog.LevelDebug, "request",
		slog.String("id", x.ID()), slog.String("route", r.pattern),
		slog.Int("error", status), slog.Duration("took", time.Since(start)))
}

func (s *server) dispatch(r route, x *httpx.Exchange) error {
	if preflight, err := s.guard.checkOrigin(x); preflight || err != nil {
		return err
	}
	if !r.open {
		if err := s.guard.checkKey(x); err != nil {
			return err
		}
	}
	if r.methods != nil && !slices.Contains(r.methods, x.Request.Method) {
		x.Writer.Header().Set("Allow", strings.Join(r.methods, ", "))
		return httpx.Errorf(http.StatusMethodNotAllowed, "%s takes %s, not %s",
			field.Shorten(x.Request.URL.Path), r.methods[0], field.Shorten(x.Request.Method))
	}
	return r.handle(x)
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
		"there is no route %s; text comes from /v1/chat/completions, /v1/completions and /v1/responses",
		field.Shorten(x.Request.URL.Path))
}
