package survival

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// The generating routes.
const (
	completions = "/v1/completions"
	chat        = "/v1/chat/completions"
	responses   = "/v1/responses"
	messages    = "/v1/messages"
	native      = "/completion"
	infill      = "/infill"
)

// counting has the routes that take a generating route's body, and only render it or count its tokens.
var counting = map[string][]string{
	chat: {chat + "/input_tokens", "/apply-template"}, responses: {responses + "/input_tokens"}, messages: {messages + "/count_tokens"},
}

// outcome is how a request ended.
type outcome string

const (
	served    outcome = "served"
	busy      outcome = "busy"      // It got a 429 with Retry-After.
	tooLarge  outcome = "too-large" // It got a 400, which says that it can never fit the memory for requests.
	abandoned outcome = "abandoned" // Its client left.
	failed    outcome = "failed"    // Anything else happened, which no legal request deserves.
)

// send posts a body and reads the reply without keeping it. The error says why a request was not served.
func send(ctx context.Context, s *rig.Server, route, body string) (outcome, error) {
	response, err := s.Post(ctx, route, body)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return refusal(ctx, response)
		}
		err = readReply(response)
	}
	switch {
	case err == nil:
		return served, nil
	case ctx.Err() != nil:
		return abandoned, err
	}
	return failed, err
}

// storedKey stands in a request's ids for those of a response that is stored just before it is sent.
const storedKey = "KEY-OF-THE-STORED-RESPONSE"

// afterStoring stores the response that a request builds on, if there is one, and returns the request's body.
func afterStoring(ctx context.Context, s *rig.Server, r costlyRequest) (body string, result outcome, err error) {
	if r.earlier == "" {
		return r.body, served, nil
	}
	response, err := s.Post(ctx, responses, r.earlier)
	var stored struct{ ID string }
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			result, err = refusal(ctx, response)
			return "", result, err
		}
		err = json.NewDecoder(response.Body).Decode(&stored)
	}
	switch {
	case err == nil:
		return strings.ReplaceAll(r.body, storedKey, strings.TrimPrefix(stored.ID, "resp_")), served, nil
	case ctx.Err() != nil:
		return "", abandoned, err
	}
	return "", failed, err
}

func refusal(ctx context.Context, response *http.Response) (outcome, error) {
	text, readErr := io.ReadAll(response.Body)
	err := fmt.Errorf("%d %.500s", response.StatusCode, text)
	switch {
	case response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "":
		return busy, err
	case response.StatusCode == http.StatusBadRequest && bytes.Contains(text, []byte("--request-memory-bytes")):
		return tooLarge, err
	case readErr != nil && ctx.Err() != nil:
		return abandoned, err
	}
	return failed, err
}

// readReply returns an error if a reply breaks off, or if a stream reports a failure.
func readReply(response *http.Response) error {
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		_, err := io.Copy(io.Discard, response.Body)
		return err
	}
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 1<<30)
	isComplete := false
	for lines.Scan() {
		start := string(lines.Bytes()[:min(len(lines.Bytes()), 40)])
		switch {
		case strings.HasPrefix(start, `data: {"error"`), start == "event: response.failed", start == "event: error":
			failure := lines.Text()
			lines.Scan()
			return fmt.Errorf("the stream failed: %.500s %.2000s", failure, lines.Bytes())
		case start == "data: [DONE]", start == "event: response.completed", start == "event: response.incomplete",
			start == "event: message_stop", strings.HasPrefix(start, `data: {"stop":true`):
			isComplete = true
		}
	}
	if lines.Err() == nil && !isComplete {
		return errors.New("the stream ended before its last event")
	}
	return lines.Err()
}

// crowd is clients that send in the background, and a count of how their requests ended.
type crowd struct {
	server  *rig.Server
	present context.Context
	cancel  context.CancelFunc
	clients sync.WaitGroup

	mu       sync.Mutex
	outcomes map[outcome]int
}

func newCrowd(s *rig.Server) *crowd {
	c := &crowd{server: s, outcomes: map[outcome]int{}}
	c.present, c.cancel = context.WithCancel(s.T.Context())
	s.T.Cleanup(c.leave)
	return c
}

// start sends a completion request in the background.
func (c *crowd) start(body string) {
	c.clients.Go(func() { c.send(c.present, "a completion request", completions, body) })
}

// send counts the outcome of a request, and fails the test if that is a failure.
func (c *crowd) send(ctx context.Context, name, route, body string) outcome {
	result, err := send(ctx, c.server, route, body)
	if result == failed {
		c.server.T.Errorf("%s: %v", name, err)
	}
	c.note(result)
	return result
}

func (c *crowd) note(result outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcomes[result]++
}

// count is the number of requests that have ended in one of these ways.
func (c *crowd) count(results ...outcome) (sum int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, result := range results {
		sum += c.outcomes[result]
	}
	return sum
}

func (c *crowd) ended() int { return c.count(served, busy, tooLarge, abandoned, failed) }

// leave closes the requests that are open, and waits for their clients.
func (c *crowd) leave() {
	c.cancel()
	c.clients.Wait()
}

func (c *crowd) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprint(c.outcomes)
}
