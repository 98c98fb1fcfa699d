package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// server is a target and what has been learnt about it.
type server struct {
	client     *client.Client
	model      client.Model
	vocabulary workload.Vocabulary
	result     report.Server
	down       bool // a whole round got no answer

	seenStalls   map[string]bool // nil if it has no /debug/stalls
	earlyStalls  []report.Stall  // of the warm-up, until the first level takes them
	countsDrafts bool            // in /metrics
}

// connect finds every server before it warms any, so that a wrong address fails at once.
func (r *run) connect(ctx context.Context) error {
	for _, target := range r.Targets {
		c, err := client.New(target.URL, target.Key, r.Transport)
		if err != nil {
			return err
		}
		c.NoKeepAlive = r.NoKeepAlive
		s := &server{client: c}
		r.servers = append(r.servers, s)
		if s.model, err = c.FindModel(ctx, target.Model); err == nil {
			err = r.checkTraceFits(s.model.MaxLen)
		}
		if err != nil {
			return c.Explain(err)
		}
		_, address, _ := strings.Cut(c.URL(), "://")
		s.result = report.Server{Name: cmp.Or(target.Name, address), URL: c.URL(), Model: s.model.ID, Levels: []report.Level{}}
		for _, other := range r.servers[:len(r.servers)-1] {
			if other.result.URL == s.result.URL && other.model.ID == s.model.ID {
				return fmt.Errorf("--url %s is given twice, so its cache would answer the second; use --rounds to repeat", s.result.URL)
			}
		}
	}
	for _, s := range r.servers {
		if err := r.prepare(ctx, s); err != nil {
			return s.client.Explain(err)
		}
	}
	return nil
}

func (r *run) prepare(ctx context.Context, s *server) error {
	if stalls, err := s.client.Stalls(ctx); err == nil {
		s.seenStalls = map[string]bool{}
		s.unseen(stalls)
	}
	if err := r.chooseVocabulary(ctx, s); err != nil {
		return err
	}
	if err := r.warmUp(ctx, s); err != nil {
		return fmt.Errorf("warm-up failed: %w", err)
	}
	if stalls, err := s.client.Stalls(ctx); err == nil && s.seenStalls != nil {
		s.earlyStalls = s.unseen(stalls)
		for i := range s.earlyStalls {
			s.earlyStalls[i].Verdict += "; that was in the warm-up"
		}
	}
	_, err := s.client.DraftTotals(ctx)
	s.countsDrafts = err == nil
	return nil
}

// warmUp sends prompts that no level sends. They have the workload's shape and shared prefix if it is synthetic.
func (r *run) warmUp(ctx context.Context, s *server) error {
	const firstSerial = 1 << 30
	shape, synthetic := r.Workload.(workload.Synthetic)
	if !synthetic {
		shape = workload.Synthetic{Input: 16}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i := range r.Warmup {
		group.Go(func() error {
			turn := shape.Conversation(r.Seed, firstSerial+i).Turns[0]
			limit := r.outputLen(turn)
			if !synthetic {
				limit = min(limit, 16)
			}
			_, err := s.client.Stream(ctx, r.call(s, s.vocabulary.Prompt(turn.Spans), nil, limit))
			return err
		})
	}
	return group.Wait()
}

// call is a request for a prompt (ids or text) or, on the chat route, for messages.
func (r *run) call(s *server, prompt any, messages []json.RawMessage, maxTokens int) client.Call {
	body := map[string]any{"model": s.model.ID, "max_tokens": maxTokens}
	switch {
	case r.Route == client.Completions:
		body["prompt"] = prompt
	case messages != nil:
		body["messages"] = messages
	default:
		body["messages"] = []json.RawMessage{client.Message("user", prompt.(string))}
	}
	maps.Copy(body, r.Fields)
	return client.Call{Route: r.Route, Body: body, FirstWait: r.QueueTimeout, NextWait: r.StallTimeout, MaxEvents: 4*maxTokens + 64}
}

const probeTokens = 4

// probe sends a tiny prompt, and returns how many tokens the server counted beyond those meant.
func (r *run) probe(ctx context.Context, s *server, prompt any) (int, error) {
	answer, err := s.client.Stream(ctx, r.call(s, prompt, nil, 1))
	if err != nil || !answer.Usage.Reported {
		return 0, err
	}
	return answer.Usage.Input - probeTokens, nil
}

// chooseVocabulary finds a way to give this server prompts of an exact length: ids, or else words of one token each.
func (r *run) chooseVocabulary(ctx context.Context, s *server) error {
	_, realText := r.Workload.(*workload.Dataset)
	var idsErr error
	if !realText && !r.TextPrompts && r.Route == client.Completions {
		for _, ids := range idPools(ctx, s) {
			var extra int
			if extra, idsErr = r.probe(ctx, s, ids[len(ids)-probeTokens:]); idsErr == nil && extra == 0 {
				s.vocabulary = workload.Vocabulary{IDs: ids}
				return nil
			} else if idsErr != nil && !client.DislikesBody(idsErr) {
				return idsErr
			}
		}
	}
	s.vocabulary = workload.Vocabulary{Words: workload.Words}
	if !realText {
		if words := singleTokenWords(ctx, s); len(words) >= minPool {
			s.vocabulary.Words = words
		} else {
			r.note("%s got a word for each token, as no /tokenize confirmed words of one token; input_tokens in the JSON has its own count", s.result.Name)
		}
	}
	extra, err := r.probe(ctx, s, strings.Join(s.vocabulary.Words[:probeTokens], " "))
	if err != nil && idsErr != nil && err.Error() != idsErr.Error() {
		return fmt.Errorf("%w (and with token ids: %s)", err, idsErr.Error())
	}
	if r.Route == client.Completions && extra > 0 && extra <= 2 { // BOS, EOS; a chat template is not part of the length
		s.vocabulary.Overhead = extra
	}
	return err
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

// unseen returns the stalls that were not there when it was last called.
func (s *server) unseen(stalls []client.Stall) (fresh []report.Stall) {
	fresh, s.earlyStalls = s.earlyStalls, nil
	for _, stall := range stalls {
		id := strings.Trim(string(stall.ID), `"`)
		if key := id + " " + stall.Time; !s.seenStalls[key] { // a server that restarts may number from one again
			s.seenStalls[key] = true
			fresh = append(fresh, report.Stall{
				ID: id, Time: stall.Time, Cause: stall.Cause, Rank: stall.Rank, Host: stall.Host, Verdict: cmp.Or(stall.Verdict, stall.Cause),
			})
		}
	}
	return fresh
}

// failureOf is nil for success, and for a request that ended because the run did.
func failureOf(err error) *client.Error {
	failure, _ := errors.AsType[*client.Error](err)
	return failure
}
