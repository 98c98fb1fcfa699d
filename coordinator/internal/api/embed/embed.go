// Package embed serves the routes of models that pool: embeddings, reranking and scores. Their fields and answers are
// those of OpenAI, vLLM and llama-server. A route reads its texts, an encoder turns them into prompts that fit the
// model, and the engine gives a vector for each.
package embed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// Config describes the model that is served.
type Config struct {
	Engine request.Engine
	Cores  *budget.Cores
	// Without a Tokenizer, only inputs of token ids work.
	Tokenizer *tokenizer.Tokenizer
	// Served has the model's names and its limit on an input.
	Served *decode.Model

	Model arch.Config
	// Embedder is nil for a model that generates, and every route then says so.
	Embedder *checkpoint.Embedder
	// Longest returns how many tokens of a sequence the memory holds.
	Longest func() int
}

func (c *Config) isReranker() bool { return c.Model.Labels > 0 }

func (c *Config) name() string { return c.Served.Names[0] }

// Protocol serves the routes. It is safe for concurrent use.
type Protocol struct{ config Config }

// New returns the protocol.
func New(cfg Config) *Protocol { return &Protocol{cfg} }

// These are the live bytes of the parts of a request, in this package and in the engine together.
const (
	// A token has its id and its share of a page's key.
	tokenBytes    = 8
	sequenceBytes = 1536
	valueBytes    = 4
	// A vector is written as text, which passes through the answer's buffer.
	valueTextBytes    = 64
	answerBufferBytes = 128 << 10
)

// job is one request on its way through the engine.
type job struct {
	config  *Config
	x       *httpx.Exchange
	request request.Request
	fit     fit
	// tokens counts those of all prompts.
	tokens int
}

// read decodes the fields that all routes share, and leaves the others to readOwn.
func (p *Protocol) read(x *httpx.Exchange, readOwn func(*job, field.Object)) (*job, error) {
	c := &p.config
	j := &job{config: c, x: x}
	err := c.Served.ReadBody(x, func(body field.Object) error {
		if c.Embedder == nil {
			return httpx.Errorf(http.StatusNotFound, "%s generates text, and gives no embeddings or scores; "+
				"serve an embedding model or a reranker, or serve this one with --convert embed", c.name())
		}
		j.readShared(body)
		readOwn(j, body)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// This comes before any tokenizing, so that a refusal under overload costs little.
	return j, c.Engine.Admit()
}

// add queues one prompt, which must fit the model.
func (j *job) add(tokens []int32, pairStart int, pool wire.Pool) error {
	size := tokenBytes*len(tokens) + sequenceBytes + valueBytes*pool.Size
	if len(j.request.Sequences) == 0 {
		size += answerBufferBytes + valueTextBytes*pool.Size
	}
	if err := j.x.Account.Reserve(int64(size), "its inputs and their vectors"); err != nil {
		return err
	}
	j.tokens += len(tokens)
	j.request.Sequences = append(j.request.Sequences, request.Sequence{
		Prompt: tokens, Logprobs: wire.NoLogprobs, PromptLogprobs: wire.NoLogprobs,
		Pooled: &request.Pooled{Pool: pool, PairStart: pairStart, IsWhole: j.config.Model.NeedsWholeInputs()},
	})
	return nil
}

// run returns a vector for each prompt, in order.
func (j *job) run(ctx context.Context) ([][]float32, error) {
	j.request.ID = j.x.ID()
	stream, err := j.config.Engine.Submit(ctx, &j.request)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	vectors := make([][]float32, len(j.request.Sequences))
	for {
		events, err := stream.Next(ctx)
		if errors.Is(err, io.EOF) {
			return vectors, nil
		}
		if err != nil {
			return nil, err
		}
		for _, event := range events {
			if slices.ContainsFunc(event.Vector, isNotFinite) {
				return nil, fmt.Errorf("the model's output for input %d is not a number: its weights may be damaged", event.Index)
			}
			vectors[event.Index] = event.Vector
		}
	}
}

func isNotFinite(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }

// defaultPool is what the model's files and the operator ask for.
func (c *Config) defaultPool() wire.Pool {
	if c.isReranker() {
		return wire.Pool{Size: c.Model.Labels, Sigmoid: c.Embedder.Sigmoid}
	}
	return wire.Pool{Size: cmp.Or(c.Embedder.Dimensions, c.Model.Hidden), Normalize: c.Embedder.Normalize}
}

// answer starts an answer with what all routes tell.
func (j *job) answer(idPrefix string) httpx.Object {
	usage := httpx.NewObject().With("prompt_tokens", j.tokens).With("total_tokens", j.tokens)
	return httpx.NewObject().With("id", idPrefix+j.x.ID()).With("object", "list").With("created", time.Now().Unix()).
		With("model", j.config.name()).With("usage", usage)
}
