package generate

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// A choice keeps up to this many parts or tokens as they came. Beyond it, they are merged or their room is freed.
const looseItems = 16

// Choice turns one sequence's tokens into text. It works a token at a time, so that nothing
// a client sees depends on how the engine grouped them.
type Choice struct {
	Index  int
	Prompt *Prompt

	// Finish is empty while the choice goes on.
	Finish request.Finish
	// StopReason is the stop string that was met, or the stop token unless it is the model's own, or nil.
	StopReason any
	Times      Times

	// Digest is a hash of the tokens so far.
	Digest uint32

	// HasBegun says that some output has been sent.
	HasBegun bool
	// Parts is the text that has not been sent.
	Parts []reply.Part
	// Tokens has not been sent either, and is kept only if the request asked for ids or logprobs.
	Tokens []wire.Token
	// Offsets says where each of those tokens starts in the text, in characters.
	Offsets []int

	job      *Job
	sequence *request.Sequence
	// decoder is nil without a tokenizer.
	decoder  *tokenizer.Decoder
	splitter *reply.Splitter
	lines    lineCutter

	hasStarted bool
	usage      Usage
	// runes counts the characters decoded so far.
	runes int
	// merged counts the leading parts that compact has been through.
	merged int
	// unsentBytes is the memory of the parts and tokens.
	unsentBytes int64
}

// Usage counts tokens.
type Usage struct {
	Prompt, Cached                 int
	Generated, Reasoned            int
	AcceptedDrafts, RejectedDrafts int
}

// TotalUsage counts each prompt once, however many choices it has.
func TotalUsage(choices []Choice) (total Usage) {
	for i := range choices {
		u := choices[i].Usage()
		if choices[i].isFirst() {
			total.Prompt += u.Prompt
			total.Cached += u.Cached
		}
		total.Generated += u.Generated
		total.Reasoned += u.Reasoned
		total.AcceptedDrafts += u.AcceptedDrafts
		total.RejectedDrafts += u.RejectedDrafts
	}
	return total
}

func newChoices(j *Job) []Choice {
	choices := make([]Choice, len(j.request.Sequences))
	perPrompt := len(choices) / len(j.prompts)
	for i := range choices {
		c := &choices[i]
		*c = Choice{
			Index: i, Prompt: &j.prompts[i/perPrompt], job: j, sequence: &j.request.Sequences[i],
			splitter: reply.NewSplitter(&j.syntax),
		}
		c.Times.Submitted = time.Now()
		if t := j.vocabulary.tokenizer; t != nil {
			c.decoder = t.NewDecoder(c.Prompt.Tokens, j.output.SkipsSpecialTokens)
		}
	}
	return choices
}

// Usage is the choice's own, with its prompt.
func (c *Choice) Usage() Usage {
	u := c.usage
	u.Prompt = len(c.Prompt.Tokens)
	u.Reasoned = c.splitter.Reasoned()
	// The splitter counts the thinking's tags too, but they are not charged to a budget.
	if budget := c.job.thinkingBudget; budget != nil {
		u.Reasoned = min(u.Reasoned, *budget)
	}
	// Each choice of a completion reports the prompt's scores, and so also what was cached when they were computed.
	if c.job.output.PromptLogprobs != wire.NoLogprobs && !c.job.isConversation {
		u.Cached = c.Prompt.cached
	}
	return u
}

// Calls counts the tool calls that have begun.
func (c *Choice) Calls() int { return c.splitter.Calls() }

// Text joins the unsent parts of one kind.
func (c *Choice) Text(kind reply.Kind) string { return joinParts(c.Parts, kind) }

func joinParts(parts []reply.Part, kind reply.Kind) string {
	if len(parts) == 1 && parts[0].Kind == kind {
		return parts[0].Text
	}
	var text strings.Builder
	for _, part := range parts {
		if part.Kind == kind {
			text.WriteString(part.Text)
		}
	}
	return text.String()
}

func (c *Choice) isFirst() bool { return c.sequence.Params.Choice == 0 }

// add returns the memory that the event's tokens take from now on.
func (c *Choice) add(event *request.Event) (grownBytes int64) {
	c.hasStarted = true
	c.Times.note(time.Now())
	c.usage.Cached = event.CachedTokens
	c.usage.AcceptedDrafts = event.AcceptedDrafts
	c.usage.RejectedDrafts = event.RejectedDrafts
	if c.isFirst() && c.Prompt.awaitsScores {
		c.Prompt.Scores = event.Prompt
		c.Prompt.cached = event.CachedTokens
		c.Prompt.awaitsScores = false
	}
	before := c.unsentBytes
	for i := 0; i < len(event.Tokens) && c.Finish == ""; i++ {
		c.addToken(event.Tokens[i])
	}
	if c.Finish == "" && event.Finish != "" {
		c.end(event.Finish, false)
	}
	return c.unsentBytes - before + generatedTokenBytes*int64(len(event.Tokens))
}

func (c *Choice) addToken(token wire.Token) {
	c.usage.Generated++
	c.Digest = crc32.Update(c.Digest, crc32.IEEETable, binary.LittleEndian.AppendUint32(make([]byte, 0, 4), uint32(token.ID)))
	if c.job.output.keepsTokens() {
		c.Tokens = append(c.Tokens, token)
		c.Offsets = append(c.Offsets, c.runes)
		c.unsentBytes += scoreBytes(len(token.Top))
	}
	_, stops := slices.BinarySearch(c.sequence.StopTokens, token.ID)
	if !stops || c.job.output.KeepsStopText {
		c.addText(c.lines.cut(c.decode(token.ID), c.job.output.Lines, &c.Times))
	}
	if stops && c.Finish == "" {
		isOwn := slices.Contains(c.job.vocabulary.endTokens, token.ID)
		if !isOwn {
			c.StopReason = token.ID
		}
		c.end(request.Stopped, isOwn)
	}
	if c.lines.isOver && c.Finish == "" {
		c.end(request.Length, false)
	}
}

func (c *Choice) decode(id int32) string {
	if c.decoder == nil {
		return ""
	}
	text := c.decoder.Add(id)
	if c.job.output.SkipsSpecialTokens && c.job.showsTags {
		text += c.job.vocabulary.tags[id]
	}
	return text
}

func (c *Choice) addText(piece string) {
	c.count(piece)
	c.Parts = c.splitter.Add(c.Parts, piece, c.mayStop())
	if c.splitter.Ended() {
		c.finish("", request.Stopped, false)
	}
}

func (c *Choice) count(piece string) {
	c.runes += utf8.RuneCountInString(piece)
	c.unsentBytes += textCopies * int64(len(piece))
}

func (c *Choice) mayStop() bool { return c.usage.Generated > c.sequence.MinTokens }

// end releases all that was held back: half a character, half a stop string, half a tag.
// isComplete says that the model ended the reply itself.
func (c *Choice) end(reason request.Finish, isComplete bool) {
	last := ""
	if c.decoder != nil {
		last = c.decoder.Flush()
		c.count(last)
	}
	c.finish(last, reason, isComplete)
}

func (c *Choice) finish(last string, reason request.Finish, isComplete bool) {
	c.Parts = c.splitter.Flush(c.Parts, last, c.mayStop(), isComplete)
	c.Finish = reason
	if met := c.splitter.Met(); met != "" {
		c.StopReason = met
		c.Finish = request.Stopped
	}
}

// compact merges runs of parts of one kind, since a part takes several times the memory of a token's text.
func (c *Choice) compact() {
	loose := c.Parts[c.merged:]
	if len(loose) < looseItems {
		return
	}
	c.Parts = c.Parts[:c.merged]
	for len(loose) > 0 {
		kind := loose[0].Kind
		count := 1
		// Each call is a part of its own.
		for kind != reply.Call && count < len(loose) && loose[count].Kind == kind {
			count++
		}
		c.Parts = append(c.Parts, reply.Part{Kind: kind, Text: joinParts(loose[:count], kind)})
		loose = loose[count:]
	}
	c.merged = len(c.Parts)
}

// markSent forgets the unsent output, and returns the memory that this frees.
func (c *Choice) markSent() (freedBytes int64) {
	c.HasBegun = true
	c.Parts = emptied(c.Parts)
	c.Tokens = emptied(c.Tokens)
	c.Offsets = emptied(c.Offsets)
	if c.job.output.IsRepeated {
		return 0
	}
	freedBytes = c.unsentBytes
	c.unsentBytes = 0
	return freedBytes
}

func emptied[T any](items []T) []T {
	if cap(items) > looseItems {
		return nil
	}
	return items[:0]
}
