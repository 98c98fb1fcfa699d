// Package spec guesses the next tokens of a language model's response, so that the model can check a whole draft in
// one step.
//
// A [Suffix] does suffix decoding: it finds where the latest tokens occurred before, in the request itself and in
// earlier responses, and drafts what most often came next. A [Policy] chooses for each step among such drafts and
// those of other drafters. What a policy has learned can be stored as records, which another policy can Learn.
//
// Every call does a small, bounded amount of work, apart from copying the tokens that it is given, so a scheduler
// can make it between two steps. Tokens are not negative.
package spec

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
)

// Config limits a Suffix. Fields may be added; zero always means the default.
type Config struct {
	// MaxDepth bounds the length of a match and its draft together. The default is 64.
	MaxDepth int
	// A match of m tokens earns a draft of at most m·MaxSpecFactor + MaxSpecOffset. The defaults are 4 and 0.
	MaxSpecFactor, MaxSpecOffset float64
	// MinTokenProb ends a draft where less than this share of the earlier occurrences went on as it does.
	// The default is 0.1, and a negative value means no limit.
	MinTokenProb float64
	// MaxCachedRequests bounds the responses in the corpus. By default only MaxBytes does,
	// and a negative value means no corpus.
	MaxCachedRequests int
	// MaxBytes bounds the memory of the corpus, over all salts. A token takes 80 bytes of it.
	// The default is 128 MiB, and the least is 1 MiB. An open Sequence has memory of its own.
	MaxBytes int64
}

const (
	maxDepth = 4096
	minBytes = 1 << 20

	// The most tokens that one call indexes, at a few hundred nanoseconds each.
	sequenceCatchUp = 4096
	corpusCatchUp   = 1024
	// leadTokens of the prompt are kept before a response, so that its first tokens can be drafted too.
	leadTokens = 16
)

// Suffix is a suffix speculator: a corpus of responses, from which the oldest are evicted.
// It and its sequences are for one goroutine at a time.
type Suffix struct {
	corpus *corpus
	voter  voter
}

// NewSuffix returns a speculator with an empty corpus.
func NewSuffix(cfg Config) (*Suffix, error) {
	cfg.MaxDepth = cmp.Or(cfg.MaxDepth, 64)
	cfg.MaxSpecFactor = cmp.Or(cfg.MaxSpecFactor, 4)
	cfg.MinTokenProb = cmp.Or(cfg.MinTokenProb, 0.1)
	cfg.MaxCachedRequests = cmp.Or(cfg.MaxCachedRequests, math.MaxInt)
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, 128<<20)
	switch {
	case cfg.MaxDepth < 2 || cfg.MaxDepth > maxDepth:
		return nil, fmt.Errorf("spec: MaxDepth is %d; use 2 to %d", cfg.MaxDepth, maxDepth)
	case !(cfg.MaxSpecFactor > 0 && cfg.MaxSpecFactor <= maxDepth):
		return nil, fmt.Errorf("spec: MaxSpecFactor is %v; use more than 0 and at most %d", cfg.MaxSpecFactor, maxDepth)
	case !(math.Abs(cfg.MaxSpecOffset) <= maxDepth):
		return nil, fmt.Errorf("spec: MaxSpecOffset is %v; use %d to %d", cfg.MaxSpecOffset, -maxDepth, maxDepth)
	case !(cfg.MinTokenProb <= 1):
		return nil, fmt.Errorf("spec: MinTokenProb is %v; use at most 1", cfg.MinTokenProb)
	case cfg.MaxBytes < minBytes:
		return nil, fmt.Errorf("spec: MaxBytes is %d; use at least %d", cfg.MaxBytes, minBytes)
	}
	return &Suffix{corpus: newCorpus(cfg.MaxBytes, cfg.MaxCachedRequests), voter: newVoter(cfg)}, nil
}

// Len counts the responses in the corpus and the tokens that it holds for them.
func (s *Suffix) Len() (responses, tokens int) { return len(s.corpus.responses), s.corpus.tokens }

// Sequence is a prompt and the response to it so far. One that is dropped without Finish leaves no trace.
type Sequence struct {
	suffix    *Suffix
	salt      saltDigest
	tokens    []int32
	promptLen int
	index     *index // of a prefix of tokens; nil until the first draft
	draft     []int32
	probs     []float32
}

// Start opens a sequence with a copy of prompt. It draws on, and adds to, only the responses with the same salt.
func (s *Suffix) Start(salt string, prompt []int32) *Sequence {
	tokens := append(make([]int32, 0, len(prompt)+256), prompt...)
	return &Sequence{suffix: s, salt: sha256.Sum256([]byte(salt)), tokens: tokens, promptLen: len(prompt)}
}

// Append adds tokens that the model produced.
func (q *Sequence) Append(tokens ...int32) {
	q.tokens = append(q.tokens, tokens...)
	q.suffix.corpus.catchUp(min(len(tokens), corpusCatchUp))
}

// Draft guesses at most limit next tokens. probs[i] estimates the probability that tokens[:i+1] are all right.
// The draft ends before that falls below minProb, and a high minProb also saves looking for short matches.
// Both slices are valid until the sequence's next Draft.
//
// The first drafts after a long prompt each take in a few thousand more of its tokens, oldest first.
func (q *Sequence) Draft(limit int, minProb float32) (tokens []int32, probs []float32) {
	q.suffix.corpus.catchUp(corpusCatchUp)
	return q.draftAfterIndexing(min(q.unindexed(), sequenceCatchUp), limit, minProb)
}

func (q *Sequence) unindexed() int {
	if q.index == nil {
		return len(q.tokens)
	}
	return len(q.tokens) - int(q.index.live.end)
}

func (q *Sequence) draftAfterIndexing(indexed, limit int, minProb float32) (tokens []int32, probs []float32) {
	if q.index == nil {
		q.index = newIndex(math.MaxInt)
	}
	q.index.extend(0, q.tokens[q.index.live.end:][:indexed])
	corpus, v := q.suffix.corpus, &q.suffix.voter

	v.begin(q.tokens, minProb)
	v.own = source{index: q.index, weight: 1, whole: q.unindexed() == 0}
	v.gather(&v.own)
	if id, known := corpus.tenantIDs[q.salt]; known {
		// The larger a text, the more of its matches are chance.
		weight := math.Sqrt(float64(len(q.tokens)) / float64(corpus.tenants[id].tokens))
		v.corpus = source{index: corpus.index, tenant: id, weight: float32(weight)}
		v.gather(&v.corpus)
	}
	q.draft, q.probs = v.vote(limit, q.draft[:0], q.probs[:0])
	return slices.Clip(q.draft), slices.Clip(q.probs)
}

// Finish adds the response to the corpus and empties the sequence.
func (q *Sequence) Finish() {
	if len(q.tokens) > q.promptLen {
		q.suffix.corpus.add(q.salt, q.tokens[max(0, q.promptLen-leadTokens):])
		q.suffix.corpus.catchUp(corpusCatchUp)
	}
	*q = Sequence{suffix: q.suffix, salt: q.salt}
}
