package api

import (
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// These are the live bytes that the parts of a request take, in this package and in the engine together.
const (
	// A prompt's token has its id and its share of a page's key. All choices share them.
	promptTokenBytes = 8
	sequenceBytes    = 1536
	// A sequence under a grammar has a state of its own, beside its masks.
	grammarStateBytes = 4 << 10
	// A stop string has a table with an entry for each byte, and each sequence has its place in that.
	stopByteBytes  = 9
	stopPlaceBytes = 8
	biasBytes      = 8
	// The engine keeps a generated token's id, for replay and for drafting.
	generatedTokenBytes = 16
	// A token that is reported has its score, its offset, and then its candidates.
	scoredTokenBytes = 96
	candidateBytes   = 10
	// A reply's text is held in pieces, joined, and encoded.
	textCopies = 4
	// An event waits in a list that grows by doubling.
	eventBytes = 192
	// The answer to a request with many choices or with scores is encoded into a buffer of this size.
	answerBufferBytes = 128 << 10

	// These size what is reserved for a reply whose length is not known.
	usualReplyTokens = 256
	usualTokenBytes  = generatedTokenBytes + 4*textCopies
)

func scoreBytes(candidates int) int64 {
	return scoredTokenBytes + candidateBytes*int64(max(0, candidates))
}

// backlogBytes is the memory of an event that waits to be sent. The prompt's scores have been reserved already.
func backlogBytes(event *request.Event) int64 {
	size := int64(eventBytes)
	for _, token := range event.Tokens {
		size += scoreBytes(len(token.Top))
	}
	return size
}

// queuedBytes is the memory of a job from when it is submitted, without its prompts' tokens and its reply.
func (j *job) queuedBytes(vocab int) int64 {
	each := int64(sequenceBytes + stopPlaceBytes*len(j.stopTexts))
	if j.sequence.Grammar != nil {
		// One mask is in use while the next is made.
		each += int64(grammarStateBytes + 2*vocab/8)
	}
	size := each*int64(len(j.sequences)) + biasBytes*int64(len(j.sequence.Params.Bias))
	for _, text := range j.stopTexts {
		size += stopByteBytes * int64(len(text))
	}
	if j.keepsTokens() || j.sequence.PromptLogprobs != wire.NoLogprobs || len(j.sequences) > 1 {
		size += answerBufferBytes
	}
	return size
}

// promptScoreBytes is the memory of the prompts' logprobs, which a prompt's choices share.
func (j *job) promptScoreBytes() (size int64) {
	for i := range j.sequences {
		if q := &j.sequences[i]; q.PromptLogprobs != wire.NoLogprobs {
			size += int64(len(q.Prompt)) * scoreBytes(q.PromptLogprobs)
		}
	}
	return size
}

// expectedReplyBytes is what is reserved for the generated tokens before the job starts. Most replies end long before
// their limit, so only a whole answer that keeps every token, up to a limit of the client's, is counted in full.
func (j *job) expectedReplyBytes() (size int64) {
	keepsAll := j.keepsTokens() && !j.stream
	for i := range j.sequences {
		tokens := int64(j.sequences[i].MaxTokens)
		if !keepsAll || j.maxTokens == unlimited {
			tokens = min(tokens, usualReplyTokens)
		}
		size += tokens * usualTokenBytes
		if keepsAll {
			size += tokens * scoreBytes(j.sequence.Logprobs)
		}
	}
	return size
}

// replyMeter charges an account for a reply as it grows.
type replyMeter struct {
	account *budget.Account
	// used is what the reply takes, and paid is what the account holds for it.
	used, paid int64
	// Up to assured, the reply grows even if the budget is full, so an ordinary answer that has begun always ends.
	assured int64
}

// newReplyMeter takes over bytes that the account has reserved.
func newReplyMeter(account *budget.Account, reserved int64, maxModelLen int) replyMeter {
	const leastAssuredBytes = 256 << 10
	return replyMeter{account: account, paid: reserved, assured: reserved + leastAssuredBytes + usualTokenBytes*int64(maxModelLen)}
}

// add returns a refusal if the reply has outgrown what is assured, and there is no room for it.
func (m *replyMeter) add(bytes int64) error {
	// Paying in steps keeps the budget's lock out of most tokens' way.
	const stepBytes = 16 << 10
	m.used += bytes
	if m.used <= m.paid {
		return nil
	}
	more := m.used - m.paid + stepBytes
	if m.used <= m.assured {
		m.account.Grow(more)
	} else if err := m.account.Reserve(more, "its reply"); err != nil {
		return err
	}
	m.paid += more
	return nil
}

// remove keeps what has been paid, because a client that was slow once is likely to be slow again.
func (m *replyMeter) remove(bytes int64) { m.used -= bytes }
