package spec

import (
	"crypto/sha256"
	"slices"
)

const (
	// One Choose indexes no more than this many tokens of prompts, however many streams have just started.
	indexedPerChoose = 16 << 10
	// A stream may always index this many, which covers what one step adds to it.
	indexedPerStream = 64
	// An indexed token takes about 80 bytes. Once open streams hold this many, a new one draws only on the end of its
	// prompt. At twice as many, no stream's own index grows.
	maxOpenTokens = 512 << 10
	promptEnd     = 256
)

// lookups runs suffix decoding for a policy's streams, within bounds on the work of a step and on memory.
type lookups struct {
	suffix     *Suffix
	openTokens int
	// allowance is how many more tokens the current Choose may index.
	allowance int
}

func (l *lookups) beginStep() {
	l.allowance = indexedPerChoose
	l.suffix.corpus.catchUp(sequenceCatchUp)
}

// guess is empty for a new stream whose turn to be indexed has not come.
func (l *lookups) guess(q *Stream, limit int) guess {
	if q.suffix == nil {
		if l.allowance <= 0 {
			return guess{}
		}
		l.open(q)
	}
	indexed := min(q.suffix.unindexed(), sequenceCatchUp, max(l.allowance, indexedPerStream))
	if l.openTokens > 2*maxOpenTokens {
		indexed = 0
	}
	l.allowance -= indexed
	tokens, stated := q.suffix.draftAfterIndexing(indexed, limit, leastChance)
	return guess{tokens, stated}
}

func (l *lookups) open(q *Stream) {
	prompt := q.prompt
	if l.openTokens+len(prompt) > maxOpenTokens {
		prompt = prompt[max(0, len(prompt)-promptEnd):]
	}
	q.suffix = l.suffix.Start(string(q.tenant[:]), prompt)
	q.suffix.tokens = append(q.suffix.tokens, q.response...)
	l.openTokens += len(q.suffix.tokens)
}

func (l *lookups) extend(q *Stream, tokens []int32) {
	q.response = append(q.response, tokens...)
	if q.suffix != nil {
		q.suffix.Append(tokens...)
		l.openTokens += len(tokens)
	}
}

// finish only queues the response. Later steps index it, a part at a time.
func (l *lookups) finish(q *Stream) {
	if q.suffix != nil {
		l.openTokens -= len(q.suffix.tokens)
		q.suffix = nil
	}
	if len(q.response) > 0 {
		l.suffix.corpus.add(sha256.Sum256(q.tenant[:]), slices.Concat(q.lead(), q.response))
	}
}

// lead is the end of the prompt, which is kept before a response so that its first tokens can be drafted too.
func (q *Stream) lead() []int32 { return q.prompt[max(0, len(q.prompt)-leadTokens):] }
