package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

const probeTokens = 4

// probe sends a tiny prompt, and returns how many tokens the server counted beyond those meant.
func probe(ctx context.Context, s *server, prompt any) (int, error) {
	limit := 1
	if s.Route == client.Responses {
		limit = 16 // OpenAI takes no fewer.
	}
	answer, err := s.client.Stream(ctx, s.composer.call(content{prompt: prompt, maxTokens: limit}))
	if err != nil || !answer.Usage.Reported {
		return 0, err
	}
	return answer.Usage.Input - probeTokens, nil
}

// chooseVocabulary finds a way to give this server prompts of an exact length: ids, or else words of one token each.
func chooseVocabulary(ctx context.Context, s *server) (workload.Vocabulary, error) {
	generates := s.file() == nil || s.file().HasLengths
	var idsErr error
	if generates && !s.TextPrompts && s.Route == client.Completions {
		for _, ids := range idPools(ctx, s) {
			var extra int
			if extra, idsErr = probe(ctx, s, ids[len(ids)-probeTokens:]); idsErr == nil && extra == 0 {
				return workload.Vocabulary{IDs: ids}, nil
			} else if idsErr != nil && !client.DislikesBody(idsErr) {
				return workload.Vocabulary{}, idsErr
			}
		}
	}
	vocabulary := workload.Vocabulary{Words: workload.Words}
	if generates {
		if words := singleTokenWords(ctx, s); len(words) >= minPool {
			vocabulary.Words = words
		} else {
			s.notes.add("%s got a word for each token, as no /tokenize confirmed words of one token; input_tokens in the JSON has its own count", s.result.Name)
		}
	}
	extra, err := probe(ctx, s, strings.Join(vocabulary.Words[:probeTokens], " "))
	if err != nil && idsErr != nil && err.Error() != idsErr.Error() {
		return vocabulary, fmt.Errorf("%w (and with token ids: %s)", err, idsErr.Error())
	}
	if !TakesMessages(s.Route) && extra > 0 && extra <= 2 { // BOS, EOS; a chat template is not part of the length
		vocabulary.Overhead = extra
	}
	return vocabulary, err
}

// minPool is the fewest distinct tokens from which prompts are made.
const minPool = 16

// idPools lists sets of ids to try, each in rising order: those of plain words, or else guesses at the vocabulary's size.
func idPools(ctx context.Context, s *server) [][]int32 {
	ids, err := s.client.Tokenize(ctx, s.model, strings.Join(workload.Words, " "), false)
	if ids = slices.Compact(slices.Sorted(slices.Values(ids))); err == nil && len(ids) >= minPool {
		return [][]int32{ids}
	}
	span := func(from, to int32) (ids []int32) {
		for id := from; id < to; id++ {
			ids = append(ids, id)
		}
		return ids
	}
	return [][]int32{span(1000, 8000), span(32, 127), span(4, 32)} // special tokens sit at either end of a vocabulary
}

// singleTokenWords keeps the words that are one token both at the start of a text and after a space.
func singleTokenWords(ctx context.Context, s *server) (words []string) {
	for _, word := range workload.Words {
		ids, err := s.client.Tokenize(ctx, s.model, word+" "+word, false)
		if err != nil {
			return nil
		}
		if len(ids) == 2 {
			words = append(words, word)
		}
	}
	return words
}
