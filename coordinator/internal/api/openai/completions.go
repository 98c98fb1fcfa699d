package openai

import (
	"math"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
)

const defaultCompletionTokens = 16

func decodeCompletion(d *decoder) (respond.Format, error) {
	body, r := d.body, d.request
	refuseHere(body, "use /v1/chat/completions", "tools", "top_logprobs")
	r.Output.HasEcho = body.Get("echo").Bool(false)
	r.Output.Logprobs = d.readLogprobs(body.Get("logprobs"))
	leastTokens := 1
	if r.Output.HasEcho {
		leastTokens = 0
		r.Output.PromptLogprobs = max(r.Output.Logprobs, r.Output.PromptLogprobs)
	}
	d.readMaxTokens(body.Get("max_tokens").Or(body.Get("max_completion_tokens")), defaultCompletionTokens, leastTokens)
	for _, item := range listPrompts(body.Get("prompt").Required(), r.Choices) {
		source, err := readPrompt(d, item)
		if err != nil {
			return nil, err
		}
		r.Input.Prompts = append(r.Input.Prompts, source)
	}
	r.Format = readFormat(body, body.Get("response_format"))
	r.Input.AddsSpecialTokens = body.Get("add_special_tokens").Bool(true)
	return &textFormat{d.envelope("cmpl-", "text_completion")}, nil
}

// listPrompts takes a string, a list of token ids, or a list of either.
func listPrompts(v field.Value, choices int) []field.Value {
	items := []field.Value{v}
	if v.IsList() && !v.IsNumberList() && !v.IsEmpty() {
		items = v.List(maxSequences)
	}
	if len(items)*choices > maxSequences {
		v.Refuse("times n makes %d sequences, over the limit of %d", len(items)*choices, maxSequences)
	}
	return items
}

func readPrompt(d *decoder, v field.Value) (generate.Source, error) {
	source := generate.Source{Field: nameOf(v), IsText: v.IsString()}
	if source.IsText {
		source.Text = v.Text()
		return source, nil
	}
	if !v.IsList() {
		v.Refuse("must be a string or a list of token ids")
		return source, v.Err()
	}
	if d.request.KeepLast == 0 {
		if err := d.config.Generator.CheckLength(source.Field, v.Len()); err != nil {
			return source, err
		}
	}
	source.Tokens = v.Tokens(d.config.Vocab, math.MaxInt)
	return source, nil
}

type textFormat struct{ envelope }

func (f *textFormat) SendChunk(x *httpx.Exchange, c *generate.Choice) {
	x.Event("", f.chunk(c, f.render(c)))
}

func (f *textFormat) Whole(choices []generate.Choice) any {
	return f.wrapWhole(f.chunkType, choices, f.render)
}

func (f *textFormat) render(c *generate.Choice) httpx.Object {
	text := c.Text(reply.Content)
	withEcho := c.Prompt.Echo != nil && !c.HasBegun
	if withEcho {
		text = c.Prompt.Echo.Text + text
	}
	body := httpx.NewObject().With("index", c.Index).With("text", text).With("logprobs", f.textScores(c, withEcho))
	body = f.withOutcome(body, c)
	if c.HasBegun {
		return body
	}
	return f.withPrompt(body, c.Prompt)
}
