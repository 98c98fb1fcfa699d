package respond

import (
	"time"
	"unicode/utf8"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

// Finite replaces a logprob of minus infinity, which JSON cannot write.
func Finite(logprob float32) float32 {
	const lowest = -9999
	if logprob > lowest && logprob < -lowest {
		return logprob
	}
	return lowest
}

// Numbers returns bytes as numbers, because JSON would have a []byte as base64.
func Numbers(raw []byte) []int {
	numbers := make([]int, len(raw))
	for i, b := range raw {
		numbers[i] = int(b)
	}
	return numbers
}

// TextOrBytes is a token's text if that is whole characters, and else its bytes.
func TextOrBytes(raw []byte) any {
	if utf8.Valid(raw) {
		return string(raw)
	}
	return Numbers(raw)
}

// Timings is llama-server's report of a choice's speed so far. The prompt's time includes any wait in the queue.
func Timings(c *generate.Choice) httpx.Object {
	u := c.Usage()
	timings := httpx.NewObject().With("cache_n", u.Cached)
	timings = withPhase(timings, "prompt", u.Prompt-u.Cached, c.Times.First.Sub(c.Times.Submitted))
	timings = withPhase(timings, "predicted", u.Generated, c.Times.Latest.Sub(c.Times.First))
	if drafted := u.AcceptedDrafts + u.RejectedDrafts; drafted > 0 {
		timings = timings.With("draft_n", drafted).With("draft_n_accepted", u.AcceptedDrafts)
	}
	return timings
}

func withPhase(timings httpx.Object, name string, tokens int, took time.Duration) httpx.Object {
	milliseconds := 1000 * took.Seconds()
	var perToken, perSecond float64
	if tokens > 0 && took > 0 {
		perToken = milliseconds / float64(tokens)
		perSecond = float64(tokens) / took.Seconds()
	}
	return timings.With(name+"_n", tokens).With(name+"_ms", milliseconds).With(name+"_per_token_ms", perToken).With(name+"_per_second", perSecond)
}
