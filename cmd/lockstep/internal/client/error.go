package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
)

// Kind says how a request failed. Its value is its name in reports.
type Kind string

// The kinds.
const (
	Refused     Kind = "refused"      // 429
	Unavailable Kind = "unavailable"  // 503
	Rejected    Kind = "rejected"     // any other status below 500
	ServerError Kind = "server_error" // any other status from 500 up
	Connection  Kind = "connection"   // no HTTP reply
	Queued      Kind = "queued"       // no first token in time
	Stalled     Kind = "stalled"      // silence after the first token
	StreamError Kind = "stream_error" // an error event after a 200
	Broken      Kind = "broken"       // a stream that is cut short, malformed or endless
)

// Kinds lists every kind.
var Kinds = []Kind{Refused, Unavailable, Rejected, ServerError, Connection, Queued, Stalled, StreamError, Broken}

// IsOverload reports whether a healthy server fails this way when it is given too much.
func (k Kind) IsOverload() bool { return k == Refused || k == Unavailable || k == Queued }

// Error is a failed request.
type Error struct {
	Kind       Kind
	Status     int // zero unless the HTTP status was the failure
	Message    string
	RetryAfter time.Duration
}

func (e *Error) Error() string {
	if e.Status != 0 {
		return fmt.Sprintf("HTTP %d: %s", e.Status, plain.Line(e.Message))
	}
	return plain.Line(e.Message)
}

func (e *Error) deniesAccess() bool {
	return e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden
}

// DislikesBody reports whether err may be the server's answer to the request's content, so that another form is worth a try.
// Some servers answer a prompt of the wrong type with a 500.
func DislikesBody(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && !failure.deniesAccess() && (failure.Kind == Rejected || failure.Kind == ServerError)
}

func statusError(resp *http.Response) *Error {
	failure := &Error{Kind: Rejected, Status: resp.StatusCode}
	switch {
	case resp.StatusCode == http.StatusTooManyRequests:
		failure.Kind = Refused
	case resp.StatusCode == http.StatusServiceUnavailable:
		failure.Kind = Unavailable
	case resp.StatusCode >= http.StatusInternalServerError:
		failure.Kind = ServerError
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		failure.RetryAfter = time.Duration(seconds) * time.Second
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status says enough if the body is cut
	failure.Message = cmp.Or(errorMessage(body), http.StatusText(resp.StatusCode))
	if target := resp.Header.Get("Location"); target != "" {
		failure.Message = "moved to " + target
	}
	return failure
}

// errorMessage finds the sentence in {"error":{"message":…}}, {"error":"…"} or {"message":…}; any other body is its own message.
func errorMessage(body []byte) string {
	var sentence string
	if json.Unmarshal(body, &sentence) == nil {
		return sentence
	}
	var shaped struct {
		Error   json.RawMessage
		Message string
	}
	if json.Unmarshal(body, &shaped) == nil && shaped.Error != nil {
		return cmp.Or(shaped.Message, errorMessage(shaped.Error))
	}
	return cmp.Or(shaped.Message, string(body))
}
