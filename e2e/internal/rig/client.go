package rig

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

// Request is the body of a completion request.
type Request map[string]any

// With is a copy with more fields.
func (r Request) With(more Request) Request {
	joined := maps.Clone(r)
	maps.Copy(joined, more)
	return joined
}

// Tokens is a prompt of n token ids that every test model has, the same for the same seed.
func Tokens(seed, n int) []int {
	random, ids := rand.New(rand.NewPCG(uint64(seed), 0)), make([]int, n)
	for i := range ids {
		ids[i] = 32 + random.IntN(95)
	}
	return ids
}

// Output is all that must be the same bits however a request was computed.
type Output struct {
	Text             string
	Tokens           []int
	Logprobs         []float64
	Top              []map[string]float64
	PromptLogprobs   string // as JSON
	Finish           string
	CompletionTokens int
}

// Answer is what a request with one choice got.
type Answer struct {
	Output
	Err        error // a refusal, an error event or a broken stream
	Status     int
	RetryAfter string
	Cached     int
	Accepted   int // draft tokens
	Rejected   int
	LongestGap time.Duration // between the request and its events
	Ended      time.Time
}

// Post sends a body, as it is if it is a string.
func (s *Server) Post(ctx context.Context, path string, body any, headers ...string) (*http.Response, error) {
	text, isText := body.(string)
	if !isText {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		text = string(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+path, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return s.Client.Do(request)
}

// Stream sends a completion request, with token ids and logprobs, and reads it to its end.
// Each event calls onEvent, if that is not nil. It may be called from any goroutine.
func (s *Server) Stream(ctx context.Context, r Request, onEvent func(), headers ...string) (a Answer) {
	ctx, cancel := context.WithTimeout(ctx, 3*Patience)
	defer cancel()
	defer func() { a.Ended = time.Now() }()
	last := time.Now()
	response, err := s.Post(ctx, "/v1/completions", Request{
		"model": ModelName, "stream": true, "stream_options": Request{"include_usage": true}, "return_token_ids": true, "logprobs": 2,
	}.With(r), headers...)
	if err != nil {
		return Answer{Err: err}
	}
	defer response.Body.Close()
	if a.Status, a.RetryAfter = response.StatusCode, response.Header.Get("Retry-After"); a.Status != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		a.Err = fmt.Errorf("%d %s", a.Status, body)
		return a
	}
	if r["stream"] == false {
		body, err := io.ReadAll(response.Body)
		if a.Err = err; err == nil {
			a.Err = a.add(body)
		}
		return a
	}
	for lines := bufio.NewReader(response.Body); a.Err == nil; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			a.Err = fmt.Errorf("the stream broke off: %w", err)
		} else if data, isData := bytes.CutPrefix(bytes.TrimSpace(line), []byte("data: ")); string(data) == "[DONE]" {
			// The body ends only when the server has also counted the request and closed its ledger.
			_, _ = io.Copy(io.Discard, lines)
			break
		} else if isData {
			a.LongestGap, last = max(a.LongestGap, time.Since(last)), time.Now()
			if a.Err = a.add(data); onEvent != nil {
				onEvent()
			}
		}
	}
	return a
}

func (a *Answer) add(data []byte) error {
	var event struct {
		Error   *struct{ Message string }
		Choices []struct {
			Text           string
			Finish         string          `json:"finish_reason"`
			Tokens         []int           `json:"token_ids"`
			PromptLogprobs json.RawMessage `json:"prompt_logprobs"`
			Logprobs       struct {
				Chosen []float64            `json:"token_logprobs"`
				Top    []map[string]float64 `json:"top_logprobs"`
			}
		}
		Usage *struct {
			Completion int `json:"completion_tokens"`
			Prompt     struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
			Drafts struct {
				Accepted int `json:"accepted_prediction_tokens"`
				Rejected int `json:"rejected_prediction_tokens"`
			} `json:"completion_tokens_details"`
		}
	}
	if err := json.Unmarshal(data, &event); err != nil {
		return err
	} else if event.Error != nil {
		return errors.New("error event: " + event.Error.Message)
	}
	for _, c := range event.Choices {
		a.Text, a.Finish, a.Tokens = a.Text+c.Text, a.Finish+c.Finish, append(a.Tokens, c.Tokens...)
		a.Logprobs, a.Top = append(a.Logprobs, c.Logprobs.Chosen...), append(a.Top, c.Logprobs.Top...)
		a.PromptLogprobs += strings.TrimPrefix(string(c.PromptLogprobs), "null")
	}
	if u := event.Usage; u != nil {
		a.CompletionTokens, a.Cached, a.Accepted, a.Rejected = u.Completion, u.Prompt.Cached, u.Drafts.Accepted, u.Drafts.Rejected
	}
	return nil
}

// InTurn sends each request alone. All must succeed.
func (s *Server) InTurn(requests ...Request) (answers []Answer) {
	s.T.Helper()
	for _, r := range requests {
		a := s.Stream(s.T.Context(), r, nil)
		if a.Err != nil || a.Finish == "" {
			s.T.Fatalf("%.200v: %v, finish reason %q", r, a.Err, a.Finish)
		}
		answers = append(answers, a)
	}
	return answers
}

// Together sends the requests at once.
func (s *Server) Together(requests ...Request) []Answer {
	_, answers := s.Background(requests...)
	return answers()
}

// ThroughFault is Together for a server with a drill, which may fire before every request has arrived. A request that
// arrives during the recovery is told to come back, and is sent again. One that had been taken must not be.
func (s *Server) ThroughFault(requests ...Request) []Answer {
	s.T.Helper()
	refusedBefore := s.Status().Totals.Refused
	answers := s.Together(requests...)
	var late int64
	for i, a := range answers {
		if a.Status == http.StatusServiceUnavailable && a.RetryAfter != "" {
			late++
			s.AwaitReady()
			answers[i] = s.Stream(s.T.Context(), requests[i], nil)
		}
	}
	if refused := s.Status().Totals.Refused - refusedBefore; refused != late {
		s.T.Errorf("%d requests were told to come back, but %d were refused as they arrived", late, refused)
	}
	return answers
}

// Background sends the requests at once and returns. Calling flowing waits until each has had an event or has ended.
func (s *Server) Background(requests ...Request) (flowing func(), answers func() []Answer) {
	var started, ended sync.WaitGroup
	all := make([]Answer, len(requests))
	started.Add(len(requests))
	for i, r := range requests {
		ended.Go(func() {
			start := sync.OnceFunc(started.Done)
			defer start()
			all[i] = s.Stream(s.T.Context(), r, start)
		})
	}
	return started.Wait, func() []Answer {
		ended.Wait()
		return all
	}
}

// Same fails the test unless each answer is a success with the same bits as the one wanted.
func Same(t testing.TB, got, want []Answer) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d answers, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i].Err != nil {
			t.Errorf("answer %d: %v", i, got[i].Err)
		} else if !reflect.DeepEqual(got[i].Output, want[i].Output) {
			t.Errorf("answer %d differs:\n got %.600s\nwant %.600s", i, fmt.Sprintf("%+v", got[i].Output), fmt.Sprintf("%+v", want[i].Output))
		}
	}
}

// Reference are the flags of the server with which others are compared: one worker, no cache, no speculation.
const Reference = `--no-enable-prefix-caching ` + NoSpeculation

// NoSpeculation is the flag that turns speculation off.
const NoSpeculation = `--speculative-config {"method":"none"}`

// SteadyDrafts follows any other flag of speculation in a test that counts drafts. Without it, a busy moment of the
// machine can make the server draft nothing, and rightly so.
const SteadyDrafts = " -sc.ignore_cost true "
