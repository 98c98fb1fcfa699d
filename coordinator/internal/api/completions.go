package api

import (
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/wire"
)

const defaultCompletionTokens = 16

func (s *server) completions(x *httpx.Exchange) error {
	j, err := s.readJob(x)
	if err != nil {
		return err
	}
	j.refuseHere("use /v1/chat/completions", "tools", "top_logprobs")
	echo := j.body.Get("echo").Bool(false)
	j.sequence.Logprobs = j.body.Get("logprobs").Int(wire.NoLogprobs, 0, s.Defaults.maxLogprobs)
	leastTokens := 1
	if echo {
		leastTokens = 0
		j.sequence.PromptLogprobs = max(j.sequence.Logprobs, j.promptLogprobs)
	}
	s.readMaxTokens(j, j.body.Get("max_tokens").Or(j.body.Get("max_completion_tokens")), defaultCompletionTokens, leastTokens)
	s.readPrompts(j)
	j.showTags = s.constrain(j, &toolSet{}, j.body.Get("response_format"))
	if err := s.plan(j, true); err != nil {
		return err
	}
	j.sharesScores = j.sequence.PromptLogprobs != wire.NoLogprobs
	for i := 0; echo && i < len(j.prompts); i++ {
		j.shared[i].Echo = s.echoOf(&j.prompts[i])
		j.expenses.reserve(int64(2*len(j.shared[i].Echo.Text)+8*len(j.prompts[i].ids)), "its echo")
		if j.expenses.err != nil {
			return j.expenses.err
		}
	}
	return s.generate(x, j, &textFormat{newEnvelope("cmpl-"+x.ID(), "text_completion", s.Names[0], s.reportingOf(j))})
}

// Echo is a prompt as it comes before its completions.
type Echo struct {
	Text  string
	Runes int
	// Offsets says where each token starts, in characters.
	Offsets []int
}

func (s *server) echoOf(p *prompt) *Echo {
	e := &Echo{Text: p.text, Offsets: make([]int, len(p.ids))}
	if s.Tokenizer == nil {
		return e
	}
	if !p.isText || p.truncated {
		e.Text = s.Tokenizer.Decode(p.ids, false)
	}
	e.Runes = utf8.RuneCountInString(e.Text)
	decoder := s.Tokenizer.NewDecoder(nil, false)
	rest, offset := e.Text, 0
	for i, id := range p.ids {
		e.Offsets[i] = min(offset, e.Runes)
		piece := decoder.Add(id)
		// A special token that the tokenizer added takes no room in the text.
		if strings.HasPrefix(rest, piece) || !s.Tokenizer.IsSpecial(id) {
			rest, offset = rest[min(len(piece), len(rest)):], offset+utf8.RuneCountInString(piece)
		}
	}
	return e
}

type textFormat struct{ envelope }

func (f *textFormat) sendChunk(x *httpx.Exchange, c *Choice) { x.Event("", f.chunk(c, f.render(c))) }

func (f *textFormat) whole(choices []Choice) any { return f.wrapWhole(f.chunkType, choices, f.render) }

func (f *textFormat) render(c *Choice) httpx.Object {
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
