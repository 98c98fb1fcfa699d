// Package api serves the HTTP routes. It has their table, and the checks of a caller's key and origin.
//
// The rest is in its subpackages. A protocol (openai, responses, anthropic or llama) turns a body into a typed request,
// with field and decode. Package generate runs that on the engine, and respond passes its output to the protocol's
// format. Package httpx reads and writes the connection. A further protocol needs a list of routes in table.go.
package api

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/anthropic"
	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/llama"
	"github.com/lockstep/lockstep/coordinator/internal/api/openai"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Config describes the model that is served and who may use it.
type Config struct {
	Engine request.Engine
	Memory *budget.Budget
	Cores  *budget.Cores
	// Without a Tokenizer, only prompts of token ids work, and text is empty.
	Tokenizer *tokenizer.Tokenizer
	// Without a Template, chat is refused.
	Template *chat.Template

	// Names has at least one. Replies use the first.
	Names []string
	// Root says where the model came from.
	Root        string
	MaxModelLen int
	// Longest returns how many tokens of a sequence the memory holds. If it is nil, that is MaxModelLen.
	Longest    func() int
	Vocab      int
	Generation checkpoint.Generation
	Defaults   Defaults
	// Embedder is nil unless the Model pools.
	Embedder *checkpoint.Embedder
	Model    arch.Config

	// IsResumable gives the events of streams ids, from which a client can go on at any coordinator.
	IsResumable bool
	// Responses is nil unless responses are stored.
	Responses *store.Store
	// Slots is how many sequences can run at once, and Busy returns how many do. If it is nil, none does.
	Slots int
	Busy  func() (int, error)

	// APIKeys lists the keys that are accepted. If it is empty, no key is required.
	APIKeys []string
	// AllowedOrigins lists the sites whose pages a browser may let call. The origin "*" is any.
	AllowedOrigins []string

	Version string
	Log     *slog.Logger
	// Ledgers gets a ledger for each request with a body, and logs it. It may be nil.
	Ledgers *ledger.Book
	// Answered, if it is not nil, is told the pattern of each request's route and the status.
	Answered func(route string, status int)

	// These are served at /metrics, under /debug/ and at exactly /. Each may be nil.
	Metrics, Debug, Page http.Handler
}

// Routes is the handler of every route.
type Routes struct {
	http.Handler
	// Vocabulary returns the one on which the grammars of its requests run.
	Vocabulary func() *grammar.Vocabulary
}

// New returns the routes.
func New(cfg Config) Routes {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	if cfg.Longest == nil {
		cfg.Longest = func() int { return cfg.MaxModelLen }
	}
	if cfg.Busy == nil {
		cfg.Busy = func() (int, error) { return 0, nil }
	}
	options := cfg.Defaults.options
	// NewDefaults has checked the overrides.
	defaults, _ := decode.ReadDefaults(options.GenerationOverrides, generate.DefaultRequest(cfg.Generation))
	if defaults.MaxNewTokens == 0 && cfg.Generation.MaxNewTokens != nil && cfg.Generation.IsOperators {
		defaults.MaxNewTokens = *cfg.Generation.MaxNewTokens
	}
	generator := generate.New(generate.Config{
		Refusal: generatingRefusal(&cfg),
		Engine:  cfg.Engine, Cores: cfg.Cores, Tokenizer: cfg.Tokenizer, Template: cfg.Template, Log: cfg.Log,
		Vocab: cfg.Vocab, MaxModelLen: cfg.MaxModelLen, Longest: cfg.Longest, EndTokens: cfg.Generation.EOS,
		MaxNewTokens: defaults.MaxNewTokens, Seed: options.Seed, Variables: cfg.Defaults.variables,
		ToolCallParser: options.ToolCallParser, ReasoningParser: options.ReasoningParser, ThinkingBudget: options.ThinkingBudget,
	})
	model := &decode.Model{
		Generator: generator, Names: cfg.Names, Root: cfg.Root, Defaults: defaults, KeepAlive: options.KeepAlive, IsResumable: cfg.IsResumable,
		Vocab: cfg.Vocab, MaxModelLen: cfg.MaxModelLen, MaxLogprobs: cmp.Or(options.MaxLogprobs, DefaultLogprobs),
	}
	openAI := openai.New(model, options.ReasoningContent)
	r := &router{guard: newGuard(cfg.APIKeys, cfg.AllowedOrigins), memory: cfg.Memory, cores: cfg.Cores, log: cfg.Log, ledgers: cfg.Ledgers, answered: cfg.Answered}
	addOpenAIRoutes(r, openAI, responses.New(model, cfg.Responses))
	addAnthropicRoutes(r, anthropic.New(model), openAI)
	addLlamaRoutes(r, openAI, llama.New(llama.Config{
		Model: model, Tokenizer: cfg.Tokenizer, Template: cfg.Template, Version: cfg.Version, Slots: cfg.Slots, Busy: cfg.Busy,
	}))
	r.add(openAI, embeddingRoutes(&cfg, model))
	// The server's own routes take their key and report their errors as OpenAI's do.
	r.add(openAI, []route{
		{"/health", get, open, health(cfg.Engine)},
		{"/v1/health", get, open, health(cfg.Engine)},
		{"/ping", slices.Concat(get, post), open, health(cfg.Engine)},
		{"/version", get, open, version(cfg.Version)},
		{"/metrics", get, open, mounted(cfg.Metrics)},
		{"/debug/", get, withKey, mounted(cfg.Debug)},
		{"/{$}", get, open, mounted(cfg.Page)},
		{"/", nil, open, unknownRoute},
	})
	return Routes{&r.mux, generator.MaskVocabulary}
}

// ErrorBody is the JSON with which a handler under /debug/ reports an error.
func ErrorBody(status int, err error) any { return openai.ErrorBody(httpx.Errorf(status, "%s", err)) }

// health does not fail for a full queue, or a supervisor would restart a server for being busy.
func health(engine request.Engine) func(*httpx.Exchange) error {
	return func(x *httpx.Exchange) error {
		err := engine.Health()
		if cause, ok := errors.AsType[*request.Unavailable](err); err == nil || ok && cause.Overloaded {
			return x.Send(http.StatusOK, map[string]string{"status": "ok"})
		}
		failed := httpx.ErrorOf(err)
		failed.Status = http.StatusServiceUnavailable
		return failed
	}
}

func version(name string) func(*httpx.Exchange) error {
	return func(x *httpx.Exchange) error { return x.Send(http.StatusOK, map[string]string{"version": name}) }
}
