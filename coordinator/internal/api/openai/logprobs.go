package openai

import (
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/internal/wire"
)

// scorer writes logprobs. Its lists are made as they are written, because their JSON is many times the size of the scores.
type scorer struct {
	bytesOf     func(id int32) []byte
	tokensAsIDs bool
	// These count the candidates to report, or are wire.NoLogprobs.
	logprobs, promptLogprobs int
}

// tokenName spells a token that is not whole characters by its bytes, so that two such stay distinct as keys.
func (s *scorer) tokenName(id int32) string {
	raw := s.bytesOf(id)
	if s.tokensAsIDs || len(raw) == 0 {
		return "token_id:" + strconv.Itoa(int(id))
	}
	if utf8.Valid(raw) {
		return string(raw)
	}
	name := []byte("bytes:")
	for _, b := range raw {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return string(name)
}

// likeliest cuts a token's candidates to a count, since echo and prompt_logprobs may ask for different ones.
func likeliest(token wire.Token, count int) []wire.Candidate {
	return token.Top[:min(count, len(token.Top))]
}

// scoredText is the tokens of a completion, after those of its prompt if that is echoed.
type scoredText struct {
	choice *generate.Choice
	// echoed counts the prompt's tokens that come first.
	echoed int
}

// at returns a token and its offset in the text. An echoed prompt's first token has no score.
func (t scoredText) at(i int) (token wire.Token, offset int) {
	p := t.choice.Prompt
	if i >= t.echoed {
		if p.Echo != nil {
			offset = p.Echo.Runes
		}
		return t.choice.Tokens[i-t.echoed], offset + t.choice.Offsets[i-t.echoed]
	}
	if i == 0 {
		return wire.Token{ID: p.Tokens[0]}, 0
	}
	return p.Scores[i-1], p.Echo.Offsets[i]
}

func (t scoredText) column(value func(token wire.Token, offset int) any) httpx.List {
	return httpx.List{Len: t.echoed + len(t.choice.Tokens), Item: func(i int) any { return value(t.at(i)) }}
}

// scores is a column that has null for the token without a score.
func (t scoredText) scores(value func(wire.Token) any) httpx.List {
	return httpx.List{Len: t.echoed + len(t.choice.Tokens), Item: func(i int) any {
		if i == 0 && t.echoed > 0 {
			return nil
		}
		token, _ := t.at(i)
		return value(token)
	}}
}

// textScores has the completions route's shape.
func (s *scorer) textScores(c *generate.Choice, withEcho bool) any {
	if s.logprobs == wire.NoLogprobs {
		return nil
	}
	text := scoredText{choice: c}
	if withEcho {
		text.echoed = 1 + len(c.Prompt.Scores)
	}
	return httpx.NewObject().
		With("text_offset", text.column(func(_ wire.Token, offset int) any { return offset })).
		With("tokens", text.column(func(token wire.Token, _ int) any { return s.tokenName(token.ID) })).
		With("token_logprobs", text.scores(func(token wire.Token) any { return respond.Finite(token.Logprob) })).
		With("top_logprobs", text.scores(s.topByName))
}

func (s *scorer) topByName(token wire.Token) any {
	top := map[string]float32{s.tokenName(token.ID): respond.Finite(token.Logprob)}
	for _, candidate := range likeliest(token, s.logprobs) {
		// Two ids can spell the same text. The likelier one keeps the key.
		name := s.tokenName(candidate.ID)
		if known, ok := top[name]; !ok || candidate.Logprob > known {
			top[name] = respond.Finite(candidate.Logprob)
		}
	}
	return top
}

type chatLogprob struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	// Bytes holds numbers, because a []byte would be written as base64.
	Bytes []int         `json:"bytes"`
	Top   []chatLogprob `json:"top_logprobs,omitzero"`
}

// chatScores has the chat route's shape.
func (s *scorer) chatScores(c *generate.Choice) any {
	if s.logprobs == wire.NoLogprobs {
		return nil
	}
	return httpx.NewObject().With("content", httpx.List{Len: len(c.Tokens), Item: func(i int) any {
		token := c.Tokens[i]
		entry := s.chatLogprob(token.ID, token.Logprob)
		entry.Top = make([]chatLogprob, len(token.Top))
		for k, candidate := range token.Top {
			entry.Top[k] = s.chatLogprob(candidate.ID, candidate.Logprob)
		}
		return entry
	}})
}

func (s *scorer) chatLogprob(id int32, logprob float32) chatLogprob {
	return chatLogprob{Token: s.tokenName(id), Logprob: respond.Finite(logprob), Bytes: respond.Numbers(s.bytesOf(id))}
}

type promptLogprob struct {
	Logprob float32 `json:"logprob"`
	Rank    int32   `json:"rank"`
	Token   string  `json:"decoded_token"`
}

// promptScores has vLLM's shape, in which the first token has null.
func (s *scorer) promptScores(p *generate.Prompt) httpx.List {
	return httpx.List{Len: 1 + len(p.Scores), Item: func(i int) any {
		if i == 0 {
			return nil
		}
		token := p.Scores[i-1]
		entry := map[int32]promptLogprob{token.ID: {respond.Finite(token.Logprob), token.Rank, s.tokenName(token.ID)}}
		for k, candidate := range likeliest(token, s.promptLogprobs) {
			entry[candidate.ID] = promptLogprob{respond.Finite(candidate.Logprob), int32(k + 1), s.tokenName(candidate.ID)}
		}
		return entry
	}}
}
