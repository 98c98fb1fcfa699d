// Package benchtest is an OpenAI-compatible server whose delays are known, to test clients against.
package benchtest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// Server streams Prefill after it admits a request, and then an event every Step. A word is a token, after one BOS.
type Server struct {
	Prefill, Step time.Duration
	PerEvent      int // tokens in each event after the first; the extra ones count as accepted drafts
	Slots         int // requests served at once; zero is any number
	Vocabulary    int // ids from this up are rejected; zero is no limit
	Key           string

	NoIDs, NoTokenizer, NoUsage bool
	EarlyRole                   bool // an empty event goes out before the prefill

	// Intercept runs before the given token of each answer, with the reply still untouched at token zero.
	// Returning true ends the reply.
	Intercept func(w http.ResponseWriter, r *Request, token int) bool
	// Word may replace the text of a token.
	Word func(r *Request, token int) string

	once     sync.Once
	slots    chan struct{}
	mu       sync.Mutex
	requests []*Request
	stalls   []map[string]any
}

// Request is a generation request as the server got it.
type Request struct {
	Context context.Context `json:"-"`
	Header  http.Header     `json:"-"`
	Number  int             `json:"-"` // from zero, in order of arrival
	Arrived time.Time       `json:"-"`
	Fields  map[string]any  `json:"-"`
	Tokens  []int           `json:"-"`

	Prompt              json.RawMessage
	Messages            []struct{ Role, Content string }
	MaxTokens           int  `json:"max_tokens"`
	MaxCompletionTokens int  `json:"max_completion_tokens"`
	ReturnTokenIDs      bool `json:"return_token_ids"`
}

// Requests returns every generation request so far.
func (s *Server) Requests() []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

// AddStall adds an entry to /debug/stalls.
func (s *Server) AddStall(verdict string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stalls = append(s.stalls, map[string]any{"id": len(s.stalls) + 1, "time": time.Now(), "verdict": verdict, "cause": "frozen", "rank": 1})
}

// Fail replies with an error in OpenAI's shape.
func Fail(w http.ResponseWriter, status int, message string) {
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	reply(w, map[string]any{"error": map[string]any{"message": message, "code": status}})
}

func reply(w http.ResponseWriter, body any) { _ = json.NewEncoder(w).Encode(body) }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case s.Key != "" && r.Header.Get("Authorization") != "Bearer "+s.Key:
		Fail(w, http.StatusUnauthorized, "wrong key")
	case path == "/v1/models":
		reply(w, map[string]any{"data": []any{map[string]any{"id": "clockwork", "max_model_len": 4096}}})
	case path == "/tokenize" && !s.NoTokenizer:
		var body struct{ Prompt string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		reply(w, map[string]any{"tokens": tokenize(body.Prompt)})
	case path == "/debug/stalls":
		s.mu.Lock()
		stalls := s.stalls
		s.mu.Unlock()
		reply(w, map[string]any{"stalls": stalls})
	case strings.HasSuffix(path, "/completions"):
		if request := s.admit(w, r); request != nil {
			s.generate(w, request)
		}
	default:
		Fail(w, http.StatusNotFound, "no such route")
	}
}

// tokenize gives a long word two tokens, so that a client that assumes one for each word miscounts.
func tokenize(text string) (ids []int) {
	for word := range strings.FieldsSeq(text) {
		if ids = append(ids, int(crc32.ChecksumIEEE([]byte(word))%30000)); len(word) > 5 {
			ids = append(ids, 7)
		}
	}
	return ids
}

func (s *Server) admit(w http.ResponseWriter, r *http.Request) *Request {
	request := &Request{Context: r.Context(), Header: r.Header, Arrived: time.Now()}
	var body json.RawMessage
	if cmp.Or(json.NewDecoder(r.Body).Decode(&body), json.Unmarshal(body, request), json.Unmarshal(body, &request.Fields)) != nil {
		Fail(w, http.StatusBadRequest, "malformed request")
		return nil
	}
	if json.Unmarshal(request.Prompt, &request.Tokens) == nil {
		for _, id := range request.Tokens {
			if s.NoIDs || s.Vocabulary > 0 && id >= s.Vocabulary {
				Fail(w, http.StatusBadRequest, "bad token id")
				return nil
			}
		}
	} else {
		var text string
		_ = json.Unmarshal(request.Prompt, &text) // a chat has none
		for _, message := range request.Messages {
			text += " " + message.Content
		}
		request.Tokens = append([]int{1}, tokenize(text)...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	request.Number = len(s.requests)
	s.requests = append(s.requests, request)
	return request
}

func (s *Server) generate(w http.ResponseWriter, r *Request) {
	if s.Slots > 0 {
		s.once.Do(func() { s.slots = make(chan struct{}, s.Slots) })
		select {
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
		case <-r.Context.Done():
			return
		}
	}
	if s.EarlyRole {
		r.send(w, "", nil, nil)
	}
	// Deadlines are absolute, so that a real clock's overshoot does not add up.
	due, limit, events := time.Now().Add(s.Prefill), cmp.Or(r.MaxTokens, r.MaxCompletionTokens, 8), 0
	for token := 0; token < limit; due, events = due.Add(s.Step), events+1 {
		if s.Intercept != nil {
			began := time.Now()
			if s.Intercept(w, r, token) {
				return
			}
			due = due.Add(time.Since(began))
		}
		select {
		case <-time.After(time.Until(due)):
		case <-r.Context.Done():
			return
		}
		var text string
		var ids []int
		for end := min(limit, token+max(1, min(token*s.PerEvent, s.PerEvent))); token < end; token++ {
			text, ids = text+s.word(r, token), append(ids, token)
		}
		if token == limit {
			r.send(w, text, ids, "length")
		} else {
			r.send(w, text, ids, nil)
		}
	}
	if !s.NoUsage {
		r.event(w, map[string]any{"choices": []any{}, "usage": map[string]any{
			"prompt_tokens": len(r.Tokens), "completion_tokens": limit,
			"prompt_tokens_details":     map[string]int{"cached_tokens": len(r.Tokens) / 4},
			"completion_tokens_details": map[string]int{"accepted_prediction_tokens": limit - events, "rejected_prediction_tokens": limit - events},
		}})
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func (s *Server) word(r *Request, token int) string {
	if s.Word != nil {
		return s.Word(r, token)
	}
	return []string{" one", " two", " three"}[(r.Tokens[len(r.Tokens)-1]+token)%3]
}

func (r *Request) send(w http.ResponseWriter, text string, ids []int, finish any) {
	choice := map[string]any{"index": 0, "finish_reason": finish}
	if r.Messages != nil {
		choice["delta"] = map[string]string{"role": "assistant", "content": text}
	} else {
		choice["text"] = text
	}
	if r.ReturnTokenIDs {
		choice["token_ids"] = ids
	}
	r.event(w, map[string]any{"choices": []any{choice}})
}

func (r *Request) event(w http.ResponseWriter, event map[string]any) {
	if event["object"] = "text_completion"; r.Messages != nil {
		event["object"] = "chat.completion.chunk"
	}
	data, _ := json.Marshal(event)
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: %s\n\n", data)
	w.(http.Flusher).Flush()
}

// InMemory serves real HTTP over pipes, so that a test can run on testing/synctest's clock. Every host leads to handler.
func InMemory(t *testing.T, handler http.Handler) http.RoundTripper {
	listener := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: handler}
	go server.Serve(listener) //nolint:errcheck // it ends with ErrServerClosed
	transport := &http.Transport{DialContext: listener.dial, MaxIdleConnsPerHost: 1 << 10}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		server.Close()
	})
	return transport
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { close(l.closed); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "memory", Net: "pipe"} }
