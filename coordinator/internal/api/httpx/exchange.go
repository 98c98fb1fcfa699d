// Package httpx carries one HTTP request and its answer, whatever the protocol. Every read and write has a deadline,
// a body is charged to the memory budget from its first byte, and a long answer is written as it is encoded.
package httpx

import (
	"context"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"unicode"

	"go.opentelemetry.io/otel/propagation"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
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

	id     string
	memory *budget.Budget
	cores  *budget.Cores
	// bodyBytes is the part of the account that pays for the body and for what is decoded from it.
	bodyBytes int64
	answer    answer
}

// New starts an exchange, which must be closed.
func New(w http.ResponseWriter, req *http.Request, memory *budget.Budget, cores *budget.Cores) *Exchange {
	x := &Exchange{Request: req, Writer: w, Account: memory.Open(), memory: memory, cores: cores}
	x.answer.init(w, req, cores)
	id := req.Header.Get(requestIDHeader)
	if !IsLabel(id) {
		id = RandomID()
	}
	x.setID(id)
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
func (x *Exchange) ID() string { return x.id }

// SuggestID names the request, unless its header has done so.
func (x *Exchange) SuggestID(id string) {
	if IsLabel(id) && x.Request.Header.Get(requestIDHeader) == "" {
		// Reports keep the id, and without the copy they would keep the whole body that it is a part of.
		x.setID(strings.Clone(id))
	}
}

func (x *Exchange) setID(id string) {
	x.id = id
	x.Writer.Header().Set(requestIDHeader, id)
}

// ReadJSON reads the whole body and calls decode on it. The body stays charged until ReleaseBody.
func (x *Exchange) ReadJSON(decode func(body string) error) error {
	head := headBytes(x.Request)
	body, err := readBody(x.Writer, x.Request, x.memory, head)
	if err != nil {
		return err
	}
	decoded := body.decodedBytes()
	if err := x.Account.Reserve(head+decoded, "its body"); err != nil {
		return err
	}
	x.bodyBytes = decoded
	cost := budget.Cost{IsSlow: body.size > quickBodyBytes}
	return x.cores.Spend(x.Request.Context(), x.Account, cost, func() error { return decode(body.take()) })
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
	_ = x.Send(e.Status, body) // There is nobody left to tell.
}

// Event queues a server-sent event, whose name may be empty. The next Flush reports any failure.
func (x *Exchange) Event(name string, value any) { x.answer.addEvent(name, value) }

// Flush writes the events that are queued. The first of them sends the status.
func (x *Exchange) Flush() error { return x.answer.flush() }

// Answered reports whether the status has been sent.
func (x *Exchange) Answered() bool { return x.answer.hasBegun }

// IsLabel reports whether a client's text is fit for a header or a log.
func IsLabel(text string) bool {
	return text != "" && len(text) <= MaxLabelBytes && !strings.ContainsFunc(text, unicode.IsControl)
}

// RandomID returns 32 hexadecimal digits.
func RandomID() string {
	var id [16]byte
	for i := range id {
		id[i] = byte(rand.Uint32())
	}
	return hex.EncodeToString(id[:])
}
