package openai

import (
	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	defaultCompletionTokens = 16
	// Each prompt has its own copy of the suffix, and together they may be as long as a body.
	maxSuffixBytes = 8 << 20
)

func decodeCompletion(d *decode.Decoder) (respond.Format, error) {
	body, r := d.Body, d.Request
	r.Output.HasEcho = body.Get("echo").Bool(false)
	r.Output.Logprobs = d.ReadLogprobs(body.Get("logprobs"))
	if count := d.ReadProbs(body.Get("n_probs")); count != wire.NoLogprobs {
		r.Output.Logprobs = count
	}
	e := newEnvelope(d, "cmpl-", "text_completion")
	leastTokens := 1
	if r.Output.HasEcho {
		leastTokens = 0
		r.Output.PromptLogprobs = max(r.Output.Logprobs, r.Output.PromptLogprobs)
	}
	d.ReadMaxTokens(body.Get("max_tokens").Or(body.Get("max_completion_tokens")), defaultCompletionTokens, leastTokens)
	prompts, err := decode.ReadPrompts(d, body.Get("prompt"))
	if err != nil {
		return nil, err
	}
	readSuffix(d, prompts)
	decode.SetPrompts(d, prompts)
	return &textFormat{e}, nil
}

// readSuffix asks for the text between each prompt and the suffix. An empty suffix leaves a plain completion.
func readSuffix(d *decode.Decoder, prompts []generate.Source) {
	v := d.Body.Get("suffix")
	if v.IsEmpty() {
		return
	}
	if d.Request.Output.HasEcho {
		v.Refuse("cannot come with echo")
	}
	infill := &generate.Infill{Field: decode.NameOf(v), Suffix: v.Text()}
	if len(prompts)*len(infill.Suffix) > maxSuffixBytes {
		v.Refuse("times the number of prompts is over the limit of %d MiB", maxSuffixBytes>>20)
	}
	for i := range prompts {
		if !prompts[i].IsText {
			v.Refuse("needs a prompt that is text")
		}
		prompts[i].Infill = infill
	}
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
