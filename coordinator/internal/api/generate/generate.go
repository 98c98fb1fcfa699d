// Package generate runs a request, whichever protocol it came by. It turns text into tokens for a request.Engine and
// tokens back into text, in the caller's goroutine, and charges the request's account for each stage.
//
// A protocol decodes a body into a Request. Generator.Prepare renders, constrains and tokenizes that into a Job, and
// Job.Run gives its Choices. Nothing here knows HTTP, or any protocol's fields.
package generate

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// Config describes the model and the operator's choices.
type Config struct {
	Engine request.Engine
	Cores  *budget.Cores
	// Without a Tokenizer, only prompts of token ids work, and text is empty.
	Tokenizer *tokenizer.Tokenizer
	// Without a Template, conversations are refused.
	Template *chat.Template
	Log      *slog.Logger
	// Refusal is the answer to every request to generate, unless it is nil.
	Refusal error

	Vocab, MaxModelLen int
	// Longest returns how many tokens of a sequence the memory holds.
	Longest   func() int
	EndTokens []int32

	// MaxNewTokens caps every reply, unless it is zero.
	MaxNewTokens int
	// Seed, if it is not nil, makes the seeds of requests that have none.
	Seed *int64
	// Variables are the template's, where a request does not give them.
	Variables []Variable
	// These are among ToolCallParsers and ReasoningParsers, or empty for the formats that the template shows.
	ToolCallParser, ReasoningParser string
	// ThinkingBudget is for conversations that have none. Zero is no limit.
	ThinkingBudget int
}

// Generator serves one model. It is safe for concurrent use.
type Generator struct {
	config     Config
	vocabulary *vocabulary
	renderer   renderer
	headers    headers
	// unseeded counts the prompts that were given a seed.
	unseeded atomic.Uint64
}

// New returns a generator.
func New(cfg Config) *Generator {
	r := newRenderer(&cfg)
	if named := namedCallFormat(cfg.ToolCallParser, r.dialect.calls); named != nil && named != r.dialect.calls {
		cfg.Log.Warn("--tool-call-parser has no effect: the chat template does not write that format, so tools are described to the model in the hermes format")
	}
	return &Generator{config: cfg, vocabulary: newVocabulary(&cfg, &r.dialect), renderer: r, headers: headersOf(r, cfg.Tokenizer)}
}

// Prepare does all of a request's work that comes before the engine's. The job keeps none of the request's strings.
func (g *Generator) Prepare(ctx context.Context, account *budget.Account, r *Request) (*Job, error) {
	if g.config.Refusal != nil {
		return nil, g.config.Refusal
	}
	// This comes first, so that a refusal under overload costs little.
	if err := g.config.Engine.Admit(); err != nil {
		return nil, err
	}
	shared, err := g.sharedSequence(r)
	if err != nil {
		return nil, err
	}
	p := &prompter{
		payer: payer{ctx, account, g.config.Cores}, vocabulary: g.vocabulary, request: r, newSeed: g.newSeed,
		maxModelLen: g.config.MaxModelLen, longest: g.config.Longest(), maxNewTokens: g.config.MaxNewTokens,
	}
	c := &compiler{payer: p.payer, vocabulary: g.vocabulary}
	j := &Job{engine: g.config.Engine, vocabulary: g.vocabulary, output: r.Output, isConversation: r.Input.Conversation != nil, isSeeded: r.IsSeeded}
	if j.isConversation {
		shared.Grammar, err = g.prepareConversation(j, p, c)
	} else {
		j.showsTags = r.Format != nil
		shared.Grammar, err = c.start(r, &shape{format: r.Format, tools: &Tools{}})
		if err == nil {
			j.prompts, err = p.prompts(r.Input.Prompts)
		}
	}
	if err != nil {
		return nil, err
	}
	for i := range j.prompts {
		j.prompts[i].forks = g.headers.forks(j.prompts[i].Tokens, r.Input.Conversation)
	}
	j.request = request.Request{
		ID: r.ID, Priority: r.Priority, CacheSalt: strings.Clone(r.CacheSalt), Sequences: sequencesOf(r, shared, j.prompts), Memory: account,
	}
	if j.meter, err = admit(account, r, j.request.Sequences, &g.config); err != nil {
		return nil, err
	}
	setStops(&j.syntax, r)
	return j, nil
}

// sharedSequence has what is the same for all of a request's sequences, except for the grammar.
func (g *Generator) sharedSequence(r *Request) (q request.Sequence, err error) {
	stopTokens := slices.Clone(r.StopTokens)
	if !r.IgnoresEOS {
		stopTokens = append(stopTokens, g.vocabulary.endTokens...)
	}
	if prompts := r.Input.Prompts; !r.IgnoresEOS && len(prompts) > 0 && prompts[0].Infill != nil {
		stopTokens = append(stopTokens, g.vocabulary.infill.ends...)
	}
	slices.Sort(stopTokens)
	stopTokens = slices.Compact(stopTokens)
	if r.MinTokens > 0 && len(stopTokens) >= g.config.Vocab {
		return q, r.Fields.MinTokens.errorf("cannot be met, since every token is a stop token")
	}
	if len(r.StopTexts) > 0 {
		err = g.vocabulary.need(r.Fields.StopTexts)
	}
	return request.Sequence{Params: r.Params, MinTokens: r.MinTokens, StopTokens: stopTokens, Logprobs: r.Output.Logprobs}, err
}

// sequencesOf lists the choices prompt by prompt. They share a prompt's tokens, and only the first has them scored.
func sequencesOf(r *Request, q request.Sequence, prompts []Prompt) []request.Sequence {
	sequences := make([]request.Sequence, 0, len(prompts)*r.Choices)
	for _, prompt := range prompts {
		q.Prompt = prompt.Tokens
		q.Forks = prompt.forks
		q.MaxTokens = prompt.maxTokens
		q.PromptLogprobs = r.Output.PromptLogprobs
		q.Params.Seed = prompt.seed
		for choice := range r.Choices {
			q.Params.Choice = choice
			sequences = append(sequences, q)
			q.PromptLogprobs = wire.NoLogprobs
		}
	}
	return sequences
}

// newSeed is for a prompt whose request has none. With a seed of the server's, a run can be repeated.
func (g *Generator) newSeed() uint64 {
	if g.config.Seed == nil {
		return rand.Uint64()
	}
	return rand.NewPCG(uint64(*g.config.Seed), g.unseeded.Add(1)).Uint64()
}

// Tokenize returns the tokens of a conversation or of one text, whatever their number, and leaves them charged.
func (g *Generator) Tokenize(ctx context.Context, account *budget.Account, input *Input) ([]int32, error) {
	p := payer{ctx, account, g.config.Cores}
	text, err := g.textOf(p, input)
	if err != nil {
		return nil, err
	}
	t := g.config.Tokenizer
	if input.IsPlain {
		t = t.Plain()
	}
	tokens, err := tokenize(p, t, text, input.AddsSpecialTokens, len(text))
	if err != nil {
		return nil, err
	}
	return tokens, account.Reserve(tokenIDBytes*int64(cap(tokens)), "its reply")
}

// Render returns the prompt of a conversation, and leaves it charged.
func (g *Generator) Render(ctx context.Context, account *budget.Account, c *Conversation) (string, error) {
	return g.textOf(payer{ctx, account, g.config.Cores}, &Input{Conversation: c})
}

func (g *Generator) textOf(p payer, input *Input) (string, error) {
	if input.Conversation == nil {
		return input.Prompts[0].Text, g.vocabulary.need(input.Prompts[0].Field)
	}
	if err := g.vocabulary.need(input.Conversation.Field); err != nil {
		return "", err
	}
	return g.renderer.render(p, input.Conversation)
}

// Detokenize returns the text of a source's tokens, and leaves it charged.
func (g *Generator) Detokenize(ctx context.Context, account *budget.Account, source *Source) (text string, err error) {
	const purpose = "its reply"
	if err := g.vocabulary.need(source.Field); err != nil {
		return "", err
	}
	size := g.vocabulary.decodedBytes(source.Tokens)
	if err := account.Reserve(int64(size), purpose); err != nil {
		return "", err
	}
	err = g.config.Cores.Spend(ctx, account, textCost(purpose, size, 2*size), func() error {
		text = g.config.Tokenizer.Decode(source.Tokens, false)
		return nil
	})
	return text, err
}

// CheckLength lets a decoder refuse a list of token ids that is longer than the context, without reading it.
func (g *Generator) CheckLength(f Field, tokens int) error {
	if tokens > g.config.MaxModelLen {
		return tooLong(f, strconv.Itoa(tokens), g.config.MaxModelLen)
	}
	return nil
}

// MaskVocabulary is the one on which grammars run. The model must have a tokenizer.
func (g *Generator) MaskVocabulary() *grammar.Vocabulary { return g.vocabulary.forMasks() }

// Bytes is what a token stands for, or nothing if that is not known. The caller must not change it.
func (g *Generator) Bytes(id int32) []byte { return g.vocabulary.bytes(id) }

// Piece is a token as its tokenizer spells it. The model must have a tokenizer.
func (g *Generator) Piece(id int32) string { return g.config.Tokenizer.Piece(id) }

func cloneAll(texts []string) []string {
	clones := make([]string, len(texts))
	for i, text := range texts {
		clones[i] = strings.Clone(text)
	}
	return clones
}
