package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"
)

// The routes that generate.
const (
	Completions = "/v1/completions"
	Chat        = "/v1/chat/completions"
)

// Call is one streamed request.
type Call struct {
	Route     string
	Body      map[string]any
	FirstWait time.Duration // for the first token; longer is Queued
	NextWait  time.Duration // for each later one; longer is Stalled
	MaxEvents int           // more is Broken; zero is no limit
	OnOutput  func(text, reasoning string)
}

// Answer is what a stream delivered, and when.
type Answer struct {
	Text     string
	TokenIDs []int32 // if the body asked for them
	Finish   string
	Arrivals []time.Time // of the events that carried output
	End      time.Time   // of the event that carried Finish
	Usage    Usage
}

// Usage holds the server's own counts.
type Usage struct {
	Reported      bool
	Input, Output int
	Cached        *int
	Drafts        Drafts
}

// Message is a chat message of plain text.
func Message(role, content string) json.RawMessage {
	message, _ := json.Marshal(map[string]string{"role": role, "content": content}) // strings always marshal
	return message
}

var errSilence = errors.New("silence")

// Stream runs a call to its end. The error is an *Error, or the context's cause; the answer holds what came before it.
func (c *Client) Stream(ctx context.Context, call Call) (Answer, error) {
	body := maps.Clone(call.Body)
	body["stream"], body["stream_options"] = true, map[string]bool{"include_usage": true}

	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := stream{call: call, watchdog: time.AfterFunc(call.FirstWait, func() { cancel(errSilence) })}
	defer s.watchdog.Stop()

	resp, err := c.send(watched, call.Route, body)
	if err == nil {
		defer resp.Body.Close()
		if media := resp.Header.Get("Content-Type"); strings.HasPrefix(media, "text/event-stream") {
			err = s.read(resp.Body)
		} else {
			err = &Error{Kind: Broken, Message: fmt.Sprintf("the reply is %q, not an event stream", media)}
		}
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case watched.Err() != nil && s.started:
		err = &Error{Kind: Stalled, Message: fmt.Sprintf("the stream fell silent for %v", call.NextWait)}
	case watched.Err() != nil:
		err = &Error{Kind: Queued, Message: fmt.Sprintf("no first token in %v", call.FirstWait)}
	}
	s.answer.Text = s.text.String()
	if len(s.answer.Arrivals) == 0 { // a server with no tokenizer streams tokens that have no text
		s.answer.Arrivals = s.blanks
	}
	return s.answer, err
}

type stream struct {
	call     Call
	watchdog *time.Timer
	started  bool
	events   int
	blanks   []time.Time
	text     strings.Builder
	answer   Answer
}

func (s *stream) read(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReplyBytes)
	var data []byte
	failed := false
	for more := true; more; {
		more = lines.Scan()
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		value = bytes.TrimSpace(value)
		switch {
		case string(field) == "data":
			data = append(append(data, value...), '\n')
		case string(field) == "event":
			failed = string(value) == "error"
		case string(field) == "error": // older llama-server
			return &Error{Kind: StreamError, Message: errorMessage(value)}
		case len(lines.Bytes()) > 0 || len(data) == 0: // a comment keeps the connection alive, but is no progress
		case failed:
			return &Error{Kind: StreamError, Message: errorMessage(data)}
		case string(data) == "[DONE]\n":
			s.watchdog.Reset(time.Second)
			_, _ = io.CopyN(io.Discard, body, 1<<10) // only a body read to its end frees the connection for reuse
			return s.checkEnd(nil)
		default:
			if err := s.take(data); err != nil {
				return err
			}
			data = data[:0]
		}
	}
	return s.checkEnd(lines.Err())
}

func (s *stream) checkEnd(readErr error) error {
	switch {
	case readErr != nil:
		return &Error{Kind: Broken, Message: "the stream was cut: " + readErr.Error()}
	case s.answer.Finish == "":
		return &Error{Kind: Broken, Message: "the stream ended without a finish_reason"}
	}
	return nil
}

type event struct {
	Choices []choice `json:"choices"`
	Usage   *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
		Prompt           struct {
			Cached *int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
		Completion struct {
			Accepted int `json:"accepted_prediction_tokens"`
			Rejected int `json:"rejected_prediction_tokens"`
		} `json:"completion_tokens_details"`
	} `json:"usage"`
	Timings *struct { // llama-server's
		Cached   *int `json:"cache_n"`
		Proposed int  `json:"draft_n"`
		Accepted int  `json:"draft_n_accepted"`
	} `json:"timings"`
	Error any `json:"error"`
}

type choice struct {
	Text  string `json:"text"`
	Delta struct {
		Content          string `json:"content"`
		Reasoning        string `json:"reasoning"`
		ReasoningContent string `json:"reasoning_content"`
		ToolCalls        []struct {
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	} `json:"delta"`
	TokenIDs []int32 `json:"token_ids"`
	Finish   string  `json:"finish_reason"`
}

func (s *stream) take(data []byte) error {
	now := time.Now()
	var e event
	if err := json.Unmarshal(data, &e); err != nil {
		return &Error{Kind: Broken, Message: "a malformed event: " + err.Error()}
	}
	if e.Error != nil {
		return &Error{Kind: StreamError, Message: errorMessage(data)}
	}
	if s.events++; s.call.MaxEvents > 0 && s.events > s.call.MaxEvents {
		return &Error{Kind: Broken, Message: "the stream ran far past max_tokens"}
	}
	if len(e.Choices) > 0 {
		s.takeChoice(&e.Choices[0], now)
	}
	usage := &s.answer.Usage
	if u := e.Usage; u != nil {
		drafts := Drafts{u.Completion.Accepted + u.Completion.Rejected, u.Completion.Accepted}
		*usage = Usage{true, u.PromptTokens, u.CompletionTokens, u.Prompt.Cached, drafts}
	}
	if t := e.Timings; t != nil {
		usage.Drafts = Drafts{t.Proposed, t.Accepted}
		if usage.Cached == nil {
			usage.Cached = t.Cached
		}
	}
	return nil
}

func (s *stream) takeChoice(c *choice, now time.Time) {
	text, reasoning := c.Text+c.Delta.Content, c.Delta.Reasoning
	if reasoning == "" { // vLLM sends both spellings
		reasoning = c.Delta.ReasoningContent
	}
	for _, tool := range c.Delta.ToolCalls {
		text += tool.Function.Name + tool.Function.Arguments
	}
	if text != "" || reasoning != "" || len(c.TokenIDs) > 0 {
		s.answer.Arrivals = append(s.answer.Arrivals, now)
		s.answer.TokenIDs = append(s.answer.TokenIDs, c.TokenIDs...)
		s.text.WriteString(text)
	} else {
		s.blanks = append(s.blanks, now)
	}
	// One blank event may be a role sent ahead of the prefill, so it does not end the time in the queue.
	if s.started = len(s.answer.Arrivals) > 0 || len(s.blanks) > 1; s.started {
		if s.call.OnOutput != nil {
			s.call.OnOutput(text, reasoning)
		}
		s.watchdog.Reset(s.call.NextWait)
	}
	if c.Finish != "" {
		s.answer.Finish, s.answer.End = c.Finish, now
	}
}
