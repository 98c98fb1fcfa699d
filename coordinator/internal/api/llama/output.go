package llama

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/openai"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// noSlot is the slot of every reply, since a sequence has no fixed place.
const noSlot = -1

// completionFormat writes each choice as an object of its own.
type completionFormat struct {
	model    string
	settings httpx.Object
	bytesOf  func(id int32) []byte
	// fields are the paths of the members that a finished choice has. If it is nil, it has all.
	fields                          []string
	hasTokens, hasProbs, hasTimings bool

	// hasNewLine marks the choices whose text so far has a line break.
	hasNewLine map[int]bool
}

func (f *completionFormat) SendChunk(x *httpx.Exchange, c *generate.Choice) {
	if len(c.Parts)+len(c.Tokens) > 0 {
		chunk := f.withOutput(f.start(c, false), c)
		if f.hasTimings {
			chunk = chunk.With("timings", respond.Timings(c))
		}
		x.Event("", chunk)
	}
	if c.Finish != "" {
		x.Event("", f.finish(f.start(c, true).With("content", "").With("tokens", httpx.List{}), c))
	}
}

func (*completionFormat) SendEnd(*httpx.Exchange, []generate.Choice) {}

func (*completionFormat) SendFailure(x *httpx.Exchange, cause *httpx.Error) {
	x.Event("", openai.ErrorBody(cause))
}

// Whole is a list only if there are several choices.
func (f *completionFormat) Whole(choices []generate.Choice) any {
	render := func(i int) any { return f.finish(f.withOutput(f.start(&choices[i], true), &choices[i]), &choices[i]) }
	if len(choices) == 1 {
		return render(0)
	}
	return httpx.List{Len: len(choices), Item: render}
}

func (*completionFormat) start(c *generate.Choice, isLast bool) httpx.Object {
	u := c.Usage()
	o := httpx.NewObject().With("stop", isLast).With("index", c.Index).With("id_slot", noSlot)
	return o.With("tokens_predicted", u.Generated).With("tokens_evaluated", u.Prompt)
}

// withOutput adds a choice's unsent output.
func (f *completionFormat) withOutput(o httpx.Object, c *generate.Choice) httpx.Object {
	text := c.Text(reply.Content)
	if strings.Contains(text, "\n") {
		f.hasNewLine[c.Index] = true
	}
	var tokens httpx.List
	if f.hasTokens {
		tokens = httpx.List{Len: len(c.Tokens), Item: func(i int) any { return c.Tokens[i].ID }}
	}
	o = o.With("content", text).With("tokens", tokens)
	if f.hasProbs {
		return o.With("completion_probabilities", httpx.List{Len: len(c.Tokens), Item: func(i int) any { return f.scored(c.Tokens[i]) }})
	}
	return o
}

func (f *completionFormat) scored(token wire.Token) httpx.Object {
	top := httpx.List{Len: len(token.Top), Item: func(i int) any { return f.candidate(token.Top[i].ID, token.Top[i].Logprob) }}
	return f.candidate(token.ID, token.Logprob).With("top_logprobs", top)
}

func (f *completionFormat) candidate(id int32, logprob float32) httpx.Object {
	raw := f.bytesOf(id)
	o := httpx.NewObject().With("id", id).With("token", strings.ToValidUTF8(string(raw), ""))
	return o.With("bytes", respond.Numbers(raw)).With("logprob", respond.Finite(logprob))
}

// finish adds what is told of a choice that has ended.
func (f *completionFormat) finish(o httpx.Object, c *generate.Choice) httpx.Object {
	word, isWord := c.StopReason.(string)
	stopType := "eos"
	if isWord {
		stopType = "word"
	} else if c.Finish == request.Length {
		stopType = "limit"
	}
	if c.Prompt.Echo != nil {
		o = o.With("prompt", c.Prompt.Echo.Text)
	}
	u := c.Usage()
	o = o.With("model", f.model).With("generation_settings", f.settings).With("has_new_line", f.hasNewLine[c.Index])
	o = o.With("truncated", c.Prompt.IsCut).With("stop_type", stopType).With("stopping_word", word)
	o = o.With("tokens_cached", u.Prompt+max(0, u.Generated-1)).With("timings", respond.Timings(c))
	if f.fields == nil {
		return o
	}
	return pick(o, f.fields)
}

// pick keeps the members at some paths, such as timings/prompt_n, each under its whole path. It skips unknown ones.
func pick(o httpx.Object, paths []string) httpx.Object {
	picked := httpx.NewObject()
	for _, path := range paths {
		var value any = o
		for name := range strings.SplitSeq(path, "/") {
			parent, _ := value.(httpx.Object)
			value = parent.Get(name)
		}
		// A path that was found is made of our own names, so it needs no escapes.
		if value != nil {
			picked = picked.With(path, value)
		}
	}
	return picked
}
