package api

import (
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/wire"
)

// lowestLogprob stands for minus infinity, which JSON cannot write.
const lowestLogprob = -9999

func finite(logprob float32) float32 {
	if logprob > lowestLogprob && logprob < -lowestLogprob {
		return logprob
	}
	return lowestLogprob
}

// tokenName spells a token that is not whole characters by its bytes, so that two such stay distinct as keys.
func (c *choice) tokenName(id int32) string {
	raw := c.vocabulary.bytes(id)
	if c.job.tokensAsIDs || len(raw) == 0 {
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

// textLogprobs is the completions route's shape. An echoed prompt's first token has nulls.
type textLogprobs struct {
	TextOffset    []int                `json:"text_offset"`
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []*float32           `json:"token_logprobs"`
	TopLogprobs   []map[string]float32 `json:"top_logprobs"`
}

func newTextLogprobs() *textLogprobs {
	return &textLogprobs{[]int{}, []string{}, []*float32{}, []map[string]float32{}}
}

func (l *textLogprobs) addUnscored(c *choice, id int32, offset int) {
	l.TextOffset, l.Tokens = append(l.TextOffset, offset), append(l.Tokens, c.tokenName(id))
	l.TokenLogprobs, l.TopLogprobs = append(l.TokenLogprobs, nil), append(l.TopLogprobs, nil)
}

func (l *textLogprobs) add(c *choice, token wire.Token, offset int) {
	name, logprob := c.tokenName(token.ID), finite(token.Logprob)
	top := map[string]float32{name: logprob}
	for _, candidate := range likeliest(token, c.sequence.Logprobs) {
		// Two ids can spell the same text. The likelier one keeps the key.
		other := c.tokenName(candidate.ID)
		if known, ok := top[other]; !ok || candidate.Logprob > known {
			top[other] = finite(candidate.Logprob)
		}
	}
	l.TextOffset, l.Tokens = append(l.TextOffset, offset), append(l.Tokens, name)
	l.TokenLogprobs, l.TopLogprobs = append(l.TokenLogprobs, &logprob), append(l.TopLogprobs, top)
}

type chatLogprobs struct {
	Content []chatLogprob `json:"content"`
}

type chatLogprob struct {
	Token   string        `json:"token"`
	Logprob float32       `json:"logprob"`
	Bytes   []int         `json:"bytes"` // a []byte would be written as base64
	Top     []chatLogprob `json:"top_logprobs,omitzero"`
}

func (c *choice) chatLogprobs() *chatLogprobs {
	if c.sequence.Logprobs == wire.NoLogprobs {
		return nil
	}
	content := make([]chatLogprob, len(c.tokens))
	for i, token := range c.tokens {
		content[i] = c.chatLogprob(token.ID, token.Logprob)
		content[i].Top = make([]chatLogprob, len(token.Top))
		for k, candidate := range token.Top {
			content[i].Top[k] = c.chatLogprob(candidate.ID, candidate.Logprob)
		}
	}
	return &chatLogprobs{content}
}

func (c *choice) chatLogprob(id int32, logprob float32) chatLogprob {
	raw := c.vocabulary.bytes(id)
	numbers := make([]int, len(raw))
	for i, b := range raw {
		numbers[i] = int(b)
	}
	return chatLogprob{Token: c.tokenName(id), Logprob: finite(logprob), Bytes: numbers}
}

// promptReport is what vLLM tells of the prompt: within each choice of a completion, and once for a chat.
type promptReport struct {
	PromptTokenIDs []int32                   `json:"prompt_token_ids,omitempty"`
	PromptLogprobs []map[int32]promptLogprob `json:"prompt_logprobs,omitempty"`
}

type promptLogprob struct {
	Logprob float32 `json:"logprob"`
	Rank    int32   `json:"rank"`
	Token   string  `json:"decoded_token"`
}

func (c *choice) promptReport() (report promptReport) {
	if c.begun {
		return report
	}
	if c.job.tokenIDs {
		report.PromptTokenIDs = c.sequence.Prompt
	}
	if c.job.promptLogprobs == wire.NoLogprobs {
		return report
	}
	report.PromptLogprobs = make([]map[int32]promptLogprob, 1, len(c.sequence.Prompt))
	for _, token := range c.promptScores {
		entry := map[int32]promptLogprob{token.ID: {finite(token.Logprob), token.Rank, c.tokenName(token.ID)}}
		for i, candidate := range likeliest(token, c.job.promptLogprobs) {
			entry[candidate.ID] = promptLogprob{finite(candidate.Logprob), int32(i + 1), c.tokenName(candidate.ID)}
		}
		report.PromptLogprobs = append(report.PromptLogprobs, entry)
	}
	return report
}
