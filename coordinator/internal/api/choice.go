package api

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// choice turns one sequence's tokens into text. It works a token at a time, so that nothing
// a client sees depends on how the engine grouped them.
type choice struct {
	job        *job
	vocabulary *vocabulary
	index      int
	sequence   *request.Sequence

	decoder  *tokenizer.Decoder // nil without a tokenizer
	stopper  reply.Stopper
	splitter reply.Splitter
	runes    int // decoded so far

	generated, reasoned        int
	cached, accepted, rejected int
	finish                     request.Finish
	stopReason                 any // the stop string, or the stop token unless it is the model's own

	// Output not yet sent.
	begun        bool // some has been sent
	parts        []reply.Part
	tokens       []wire.Token // only if asked for
	offsets      []int        // of those tokens in the text, in characters
	promptScores []wire.Token
}

func newChoice(j *job, v *vocabulary, index int, sequence *request.Sequence) choice {
	c := choice{
		job: j, vocabulary: v, index: index, sequence: sequence,
		stopper: j.stops.NewStopper(), splitter: reply.NewSplitter(&j.syntax),
	}
	if v.tokenizer != nil {
		c.decoder = v.tokenizer.NewDecoder(sequence.Prompt, j.skipSpecial)
	}
	return c
}

func (c *choice) add(event *request.Event) {
	c.cached, c.accepted, c.rejected = event.CachedTokens, event.AcceptedDrafts, event.RejectedDrafts
	c.promptScores = append(c.promptScores, event.Prompt...)
	for _, token := range event.Tokens {
		if c.addToken(token); c.finish != "" {
			return
		}
	}
	if event.Finish != "" {
		c.end(event.Finish)
	}
}

func (c *choice) addToken(token wire.Token) {
	c.generated++
	if c.job.tokenIDs || c.sequence.Logprobs != wire.NoLogprobs {
		c.tokens, c.offsets = append(c.tokens, token), append(c.offsets, c.runes)
	}
	_, stops := slices.BinarySearch(c.sequence.StopTokens, token.ID)
	if !stops || c.job.keepStop {
		wasThinking := c.splitter.Thinking()
		c.addText(c.decode(token.ID))
		if wasThinking || c.splitter.Thinking() {
			c.reasoned++
		}
	}
	if stops && c.finish == "" {
		if !slices.Contains(c.vocabulary.endTokens, token.ID) {
			c.stopReason = token.ID
		}
		c.end(request.Stopped)
	}
}

func (c *choice) decode(id int32) string {
	if c.decoder == nil {
		return ""
	}
	text := c.decoder.Add(id)
	if c.job.skipSpecial && c.job.showTags {
		text += c.vocabulary.tags[id]
	}
	return text
}

func (c *choice) addText(piece string) {
	c.runes += utf8.RuneCountInString(piece)
	text, met := c.stopper.Add(piece, c.generated > c.sequence.MinTokens)
	c.parts = c.splitter.Add(c.parts, text)
	if met != "" {
		c.stopReason = met
	}
	if met != "" || c.splitter.Ended() {
		c.parts, c.finish = c.splitter.Flush(c.parts), request.Stopped
	}
}

// end releases all that was held back: half a character, half a stop string, half a tag.
func (c *choice) end(reason request.Finish) {
	if c.decoder != nil {
		c.addText(c.decoder.Flush())
	}
	if c.finish == "" {
		c.parts = c.splitter.Flush(c.splitter.Add(c.parts, c.stopper.Flush()))
		c.finish = reason
	}
}

func (c *choice) markSent() {
	c.begun = true
	c.parts, c.tokens, c.offsets, c.promptScores = c.parts[:0], c.tokens[:0], c.offsets[:0], nil
}

// text joins the unsent parts of one kind.
func (c *choice) text(kind reply.Kind) string {
	if len(c.parts) == 1 && c.parts[0].Kind == kind {
		return c.parts[0].Text
	}
	var text strings.Builder
	for _, part := range c.parts {
		if part.Kind == kind {
			text.WriteString(part.Text)
		}
	}
	return text.String()
}

// outcome is how the choices of both completion routes end.
type outcome struct {
	FinishReason *string `json:"finish_reason"`
	StopReason   any     `json:"stop_reason"`
	TokenIDs     []int32 `json:"token_ids,omitzero"`
}

func (c *choice) outcome() (o outcome) {
	if c.finish != "" {
		o.FinishReason, o.StopReason = new(string(c.finish)), c.stopReason
		if c.finish == request.Stopped && c.splitter.Calls() > 0 {
			*o.FinishReason = "tool_calls"
		}
	}
	if c.job.tokenIDs {
		o.TokenIDs = make([]int32, len(c.tokens))
		for i, token := range c.tokens {
			o.TokenIDs[i] = token.ID
		}
	}
	return o
}
