package api

import (
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/wire"
)

const defaultCompletionTokens = 16

func (s *server) completions(x *exchange) error {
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
	sequences, err := s.plan(j, true)
	if err != nil {
		return err
	}
	f := &textFormat{envelope: newEnvelope[textChoice]("cmpl-"+x.id, "text_completion", s.Names[0])}
	if echo {
		for i := range j.prompts {
			f.echoes = append(f.echoes, s.echoOf(&j.prompts[i]))
		}
	}
	return s.generate(x, j, sequences, f)
}

// echo is a prompt as it comes before its completions.
type echo struct {
	text    string
	runes   int
	offsets []int // of each token, in characters
}

func (s *server) echoOf(p *prompt) echo {
	e := echo{text: p.text, offsets: make([]int, len(p.ids))}
	if s.Tokenizer == nil {
		return e
	}
	if !p.isText || p.truncated {
		e.text = s.Tokenizer.Decode(p.ids, false)
	}
	e.runes = utf8.RuneCountInString(e.text)
	decoder := s.Tokenizer.NewDecoder(nil, false)
	rest, offset := e.text, 0
	for i, id := range p.ids {
		e.offsets[i] = min(offset, e.runes)
		piece := decoder.Add(id)
		// A special token that the tokenizer added takes no room in the text.
		if strings.HasPrefix(rest, piece) || !s.Tokenizer.IsSpecial(id) {
			rest, offset = rest[min(len(piece), len(rest)):], offset+utf8.RuneCountInString(piece)
		}
	}
	return e
}

type textChoice struct {
	Index    int           `json:"index"`
	Text     string        `json:"text"`
	Logprobs *textLogprobs `json:"logprobs"`
	outcome
	promptReport
}

type textFormat struct {
	envelope[textChoice]
	echoes []echo // by prompt, if asked for
}

func (f *textFormat) sendChunk(x *exchange, c *choice) { f.sendChoice(x, c, f.render(c)) }

func (f *textFormat) whole(choices []choice) any {
	for i := range choices {
		f.Choices = append(f.Choices, f.render(&choices[i]))
	}
	f.Usage = usageOf(choices)
	return &f.envelope
}

func (f *textFormat) render(c *choice) textChoice {
	out := textChoice{Index: c.index, Text: c.text(reply.Content), outcome: c.outcome(), promptReport: c.promptReport()}
	var before echo
	if f.echoes != nil {
		before = f.echoes[c.index/c.job.n]
	}
	echoing := f.echoes != nil && !c.begun
	if echoing {
		out.Text = before.text + out.Text
	}
	if c.sequence.Logprobs == wire.NoLogprobs {
		return out
	}
	out.Logprobs = newTextLogprobs()
	if echoing {
		out.Logprobs.addUnscored(c, c.sequence.Prompt[0], 0)
		for i, token := range c.promptScores {
			out.Logprobs.add(c, token, before.offsets[i+1])
		}
	}
	for i, token := range c.tokens {
		out.Logprobs.add(c, token, before.runes+c.offsets[i])
	}
	return out
}
