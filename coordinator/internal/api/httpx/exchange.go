// Package httpx carries one HTTP request and its answer, whatever the protocol. Every read and write has a deadline,
// a body is charged to the memory budget from its first byte, and a long answer is written as it is encoded.
package httpx

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	"go.opentelemetry.io/otel/propagation"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/report"
)

// MaxLabelBytes is the longest that a request's id or a tool's name may be.
const MaxLabelBytes = 256

const requestIDHeader = "X-Request-Id"

// Exchange is one HTTP request and its answer. One goroutine uses it.
type Exchange struct {
	Request *http.Request
	Writer  http.ResponseWriter
	// Account pays for all that the request holds.
	Account *budget.Account

	identity Identity
	// isAssumed says that the identity is that of an earlier answer.
	isAssumed bool
	memory    *budget.Budget
	cores     *budget.Cores
	// bodyBytes is the part of the account that pays for the body and for what is decoded from it.
	bodyBytes int64
	answer    answer
}

// New starts an exchange, which must be closed.
func New(w http.ResponseWriter, req *http.Request, memory *budget.Budget, cores *budget.Cores) *Exchange {
	x := &Exchange{Request: req, Writer: w, Account: memory.Open(), memory: memory, cores: cores}
	x.answer.init(w, req, cores)
	identity := newIdentity()
	if name := req.Header.Get(requestIDHeader); IsLabel(name) {
		identity.Name = name
	}
	x.identify(identity)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	return x
}

// Close gives back all that the request holds.
func (x *Exchange) Close() {
	x.answer.endTurn()
	x.Account.Close()
}

// Context ends when the client leaves, and carries the client's trace.
func (x *Exchange) Context() context.Context {
	return propagation.TraceContext{}.Extract(x.Request.Context(), propagation.HeaderCarrier(x.Request.Header))
}

// ID is the client's name for the request, or else a random one.
func (x *Exchange) ID() string { return x.identity.ID() }

// Identity has the ids and the date of the answer.
func (x *Exchange) Identity() Identity { return x.identity }

// Assume makes the answer go on from an earlier one, with the same ids.
func (x *Exchange) Assume(earlier Identity) {
	x.isAssumed = true
	x.identify(earlier)
}

// SuggestID names the request, unless its header has done so.
func (x *Exchange) SuggestID(id string) {
	if IsLabel(id) && x.Request.Header.Get(requestIDHeader) == "" && !x.isAssumed {
		// Reports keep the id, and without the copy they would keep the whole body that it is a part of.
		x.identity.Name = strings.Clone(id)
		x.identify(x.identity)
	}
}

func (x *Exchange) identify(identity Identity) {
	x.identity = identity
	x.answer.ledger.Name(x.ID())
	x.Writer.Header().Set(requestIDHeader, x.ID())
}

// ReadJSON reads the whole body and calls decode on it. The body stays charged until ReleaseBody.
func (x *Exchange) ReadJSON(decode func(body string) error) error {
	head := headBytes(x.Request)
	x.answer.ledger.Begin(report.SlowClient)
	body, err := readBody(x.Writer, x.Request, x.memory, head)
	x.answer.ledger.End()
	if err != nil {
		return err
	}
	decoded := body.decodedBytes()
	if err := x.Account.Reserve(head+decoded, "its body"); err != nil {
		return err
	}
	x.bodyBytes = decoded
	return x.Decode(body.size, func() error { return decode(body.take()) })
}

// Decode runs work on so many bytes of JSON, which waits for a turn if they are many. The work must wait for nothing.
func (x *Exchange) Decode(bytes int64, work func() error) error {
	return x.cores.Spend(x.Request.Context(), x.Account, budget.Cost{IsSlow: bytes > quickBodyBytes}, work)
}

// ExtendBody charges for something that counts as a part of the body, until ReleaseBody.
func (x *Exchange) ExtendBody(bytes int64) error {
	err := x.Account.Reserve(bytes, "its body")
	if err == nil {
		x.bodyBytes += bytes
	}
	return err
}

// ReleaseBody says that nothing refers to the body or to a string from it any more.
func (x *Exchange) ReleaseBody() {
	x.Account.Release(x.bodyBytes)
	x.bodyBytes = 0
}

// Send answers with one JSON value, which may hold an Object or a List.
func (x *Exchange) Send(status int, value any) error { return x.answer.sendWhole(status, value) }

// Fail answers with an error's status and a protocol's body for it, unless an answer has begun.
func (x *Exchange) Fail(e *Error, body any) {
	if x.Answered() {
		return
	}
	if seconds := e.retryAfterSeconds(); seconds > 0 {
		x.Writer.Header().Set("Retry-After", strconv.Itoa(seconds))
	}
	err := x.Send(e.Status, body)
	// HTTP/2 ends an upload without breaking the connection.
	if err == nil && e.Status == http.StatusRequestEntityTooLarge && x.Request.ProtoMajor == 1 {
		linger(x.Writer, x.Request, x.memory)
	}
}

// Event queues a server-sent event, whose name may be empty. The next Flush reports any failure.
func (x *Exchange) Event(name string, value any) { x.answer.addEvent(name, value) }

// NumberEvents has a function called for each further event. It returns the event's id, or that the event is to be left out.
// With nil, events have no ids.
func (x *Exchange) NumberEvents(number func() (id string, isSkipped bool)) { x.answer.number = number }

// Comment queues a line that clients of a stream skip.
func (x *Exchange) Comment(text string) { x.answer.encoder.buffer.WriteString(": " + text + "\n\n") }

// Flush writes the events that are queued. The first of them sends the status.
func (x *Exchange) Flush() error { return x.answer.flush() }

// Answered reports whether the status has been sent.
func (x *Exchange) Answered() bool { return x.answer.hasBegun }

// BearerTokens returns the token of the header Authorization, if it has one.
func BearerTokens(header http.Header) []string {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	return []string{strings.TrimSpace(token)}
}

// IsLabel reports whether a client's text is fit for a header or a log.
func IsLabel(text string) bool {
	return text != "" && len(text) <= MaxLabelBytes && !strings.ContainsFunc(text, unicode.IsControl)
}
