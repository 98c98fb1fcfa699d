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
	"net/http"
	"strings"
	"time"
)

// Call is one request. All but those for embeddings are streamed.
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
	ID       string // The server's X-Request-Id, if it sends one.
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
	if call.Route != Embeddings {
		body["stream"] = true
	}
	if call.Route == Completions || call.Route == Chat {
		body["stream_options"] = map[string]bool{"include_usage": true}
	}

	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := stream{call: call, watchdog: time.AfterFunc(call.FirstWait, func() { cancel(errSilence) })}
	defer s.watchdog.Stop()

	resp, err := c.send(watched, call.Route, body)
	if err == nil {
		defer resp.Body.Close()
		err = s.readReply(resp)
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
	blanks   []time.Time
	text     strings.Builder
	answer   Answer
}

func (s *stream) readReply(resp *http.Response) error {
	s.answer.ID = resp.Header.Get("X-Request-Id")
	switch media := resp.Header.Get("Content-Type"); {
	case s.call.Route == Embeddings:
		return readEmbeddings(s, resp.Body)
	case !strings.HasPrefix(media, "text/event-stream"):
		return &Error{Kind: Broken, Message: fmt.Sprintf("the reply is %q, not an event stream", media)}
	}
	return s.read(resp.Body)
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
			if err := readers[s.call.Route](s, data, time.Now()); err != nil {
				return err
			}
			if events := len(s.answer.Arrivals) + len(s.blanks); s.call.MaxEvents > 0 && events > s.call.MaxEvents {
				return &Error{Kind: Broken, Message: "the stream ran far past max_tokens"}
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

// readers has, for each route that streams, the function that reads one of its events.
var readers = map[string]func(s *stream, data []byte, now time.Time) error{
	Completions: readChunk, Chat: readChunk, Messages: readMessagesEvent, Responses: readResponsesEvent,
}

func decodeEvent(data []byte, event any) error {
	if err := json.Unmarshal(data, event); err != nil {
		return &Error{Kind: Broken, Message: "a malformed event: " + err.Error()}
	}
	return nil
}

// output notes an event in the place of a token, which may be blank.
func (s *stream) output(text, reasoning string, ids []int32, now time.Time) {
	if text != "" || reasoning != "" || len(ids) > 0 {
		s.answer.Arrivals = append(s.answer.Arrivals, now)
		s.answer.TokenIDs = append(s.answer.TokenIDs, ids...)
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
}

// finish notes the end of the answer. One that had no text arrived with its end.
func (s *stream) finish(reason string, now time.Time) {
	s.answer.Finish, s.answer.End = reason, now
	if len(s.answer.Arrivals)+len(s.blanks) == 0 {
		s.blanks = append(s.blanks, now)
	}
}
