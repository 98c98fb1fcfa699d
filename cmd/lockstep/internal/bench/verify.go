package bench

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// checks picks the answers to verify: the one that paused longest, which may have lived through a recovery,
// and a uniform sample of the others.
type checks struct {
	size    int
	random  *rand.Rand
	slowest []exchange // none or one
	sample  []exchange
	seen    int
}

func (c *checks) offer(ex exchange) {
	switch {
	case c.size == 0:
		return
	case c.slowest == nil:
		c.slowest = []exchange{ex}
		return
	case ex.longestPause > c.slowest[0].longestPause:
		ex, c.slowest[0] = c.slowest[0], ex
	}
	if c.seen++; len(c.sample) < c.size-1 {
		c.sample = append(c.sample, ex)
	} else if i := c.random.IntN(c.seen); i < len(c.sample) {
		c.sample[i] = ex
	}
}

func (c *checks) all() []exchange { return slices.Concat(c.slowest, c.sample) }

// makeRepeatable gives a request a seed, unless its record did, and asks for token ids where the protocol has them.
func makeRepeatable(call client.Call, seed uint64) {
	if call.Route != client.Embeddings && call.Body["seed"] == nil {
		call.Body["seed"] = seed
	}
	if call.Route == client.Completions || call.Route == client.Chat {
		call.Body["return_token_ids"] = true
	}
}

// verify sends requests again, alone and off the clock, so that checking changes no figure.
func verify(ctx context.Context, s *server, exchanges []exchange, figures *report.Figures) {
	for _, ex := range exchanges {
		// Cached pages would carry whatever the load did to them into the second answer.
		if s.Route != client.Embeddings {
			ex.call.Body["cache_salt"] = cryptorand.Text()
		}
		if s.model.IsLlamaCpp() {
			ex.call.Body["cache_prompt"] = false
		}
		alone, err := s.client.Stream(ctx, ex.call)
		if failure := failureOf(err); failure != nil {
			figures.Requests++
			figures.AddFailure(report.Failure{Kind: failure.Kind, Count: 1, Example: "while verifying: " + failure.Error()})
		}
		if err != nil {
			return
		}
		if alone.Text == "" && ex.answer.Text == "" && len(alone.TokenIDs) == 0 {
			s.notes.add("%s gave answers with neither text nor token ids, which cannot be verified", s.result.Name)
			continue
		}
		figures.Verified++
		if text := difference(ex.answer, alone); text != "" {
			figures.Mismatches = append(figures.Mismatches, fmt.Sprintf("prompt %d, turn %d: %s", ex.record.Prompt, ex.record.Turn, text))
		}
	}
}

func difference(loaded, alone client.Answer) string {
	const shown = 24
	if loaded.Text != alone.Text {
		a, b := []rune(loaded.Text), []rune(alone.Text)
		i := commonPrefix(a, b)
		return fmt.Sprintf("after %d characters it went on %q under load and %q alone", i, string(a[i:min(i+shown, len(a))]), string(b[i:min(i+shown, len(b))]))
	}
	if !slices.Equal(loaded.TokenIDs, alone.TokenIDs) {
		return fmt.Sprintf("token %d differs between load and alone", commonPrefix(loaded.TokenIDs, alone.TokenIDs)+1)
	}
	return ""
}

func commonPrefix(a, b []int32) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
