package generate

import (
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// These are the live bytes that the parts of a request take, in this package and in the engine together.
const (
	tokenIDBytes = 4
	// A prompt's token has its id and its share of a page's key. All choices share them.
	promptTokenBytes = 8
	sequenceBytes    = 1536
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

// admit reserves what a request takes from when it is submitted, beside its prompts' tokens.
func admit(account *budget.Account, r *Request, sequences []request.Sequence, cfg *Config) (replyMeter, error) {
	const leastAssuredBytes = 256 << 10
	expected := expectedReplyBytes(r, sequences)
	err := account.Reserve(queuedBytes(r, sequences, cfg.Vocab)+expected, "its sequences and its reply")
	assured := expected + leastAssuredBytes + usualTokenBytes*int64(cfg.MaxModelLen)
	return replyMeter{account: account, paid: expected, assured: assured}, err
}

// queuedBytes is the memory of a request's sequences and of its prompts' scores.
func queuedBytes(r *Request, sequences []request.Sequence, vocab int) int64 {
	size := biasBytes*int64(len(r.Params.Bias)) + tokenIDBytes*int64(len(r.StopTokens)) + int64(len(r.CacheSalt))
	for _, text := range r.StopTexts {
		size += stopByteBytes * int64(len(text))
	}
	for i := range sequences {
		q := &sequences[i]
		size += sequenceBytes + stopPlaceBytes*int64(len(r.StopTexts))
		if q.Grammar != nil {
			// One mask is in use while the next is made.
			size += 2 * int64(vocab) / 8
		}
		if q.PromptLogprobs != wire.NoLogprobs {
			size += int64(len(q.Prompt)) * scoreBytes(q.PromptLogprobs)
		}
	}
	if len(sequences) > 0 && sequences[0].Grammar != nil {
		size += int64(sequences[0].Grammar.Room(len(sequences)))
	}
	if r.Output.keepsTokens() || r.Output.PromptLogprobs != wire.NoLogprobs || len(sequences) > 1 {
		size += answerBufferBytes
	}
	return size
}

// expectedReplyBytes is what is reserved for the generated tokens before a job starts. Most replies end long before
// their limit, so only a whole answer that keeps every token, up to a limit of the client's, is counted in full.
// Tokens that the request forbids to end sooner are sure to come, and are counted too.
func expectedReplyBytes(r *Request, sequences []request.Sequence) (size int64) {
	keepsAll := r.Output.keepsTokens() && !r.Output.IsStreamed
	for i := range sequences {
		tokens := int64(sequences[i].MaxTokens)
		if !keepsAll || r.Fields.MaxTokens == "" {
			tokens = min(tokens, usualReplyTokens)
		}
		certain := int64(min(r.MinTokens, sequences[i].MaxTokens))
		if r.IgnoresEOS && r.Fields.MaxTokens != "" {
			certain = int64(sequences[i].MaxTokens)
		}
		size += tokens*usualTokenBytes + max(0, certain-tokens)*generatedTokenBytes
		if keepsAll {
			size += tokens * scoreBytes(r.Output.Logprobs)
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
	} else if err := m.account.Extend(more, "its reply"); err != nil {
		return err
	}
	m.paid += more
	return nil
}

// remove keeps what has been paid, because a client that was slow once is likely to be slow again.
func (m *replyMeter) remove(bytes int64) { m.used -= bytes }
