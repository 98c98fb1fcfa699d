package httpx

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	// A client has writeTimeout to take each writeBytes of an answer.
	writeTimeout = 30 * time.Second
	writeBytes   = 256 << 10
	// Once this much has been encoded in one go, the rest is encoded in turns.
	quickAnswerBytes = 1 << 20
)

// answer writes a JSON value or a stream of events.
type answer struct {
	w       http.ResponseWriter
	req     *http.Request
	control *http.ResponseController
	cores   *budget.Cores
	ledger  *ledger.Ledger
	encoder encoder

	// status is zero for a stream of events.
	status   int
	hasBegun bool
	// written counts the bytes since the last flush.
	written int
	hasTurn bool
	// number is as for Exchange.NumberEvents.
	number func() (id string, isSkipped bool)
}

func (a *answer) init(w http.ResponseWriter, req *http.Request, cores *budget.Cores) {
	*a = answer{w: w, req: req, control: http.NewResponseController(w), cores: cores, ledger: ledger.From(req.Context())}
	a.encoder.init(a.spill)
}

func (a *answer) sendWhole(status int, value any) error {
	a.status = status
	a.encoder.reset()
	a.encoder.encode(value)
	if a.encoder.err != nil {
		return fmt.Errorf("writing the answer: %w", a.encoder.err)
	}
	a.encoder.buffer.WriteByte('\n')
	if !a.hasBegun {
		a.w.Header().Set("Content-Length", strconv.Itoa(a.encoder.buffer.Len()))
	}
	return a.flush()
}

func (a *answer) addEvent(name string, value any) {
	out := &a.encoder.buffer
	if a.number != nil {
		id, isSkipped := a.number()
		if isSkipped {
			return
		}
		out.WriteString("id: " + id + "\n")
	}
	if name != "" {
		out.WriteString("event: ")
		out.WriteString(name)
		out.WriteByte('\n')
	}
	out.WriteString("data: ")
	a.encoder.encode(value)
	out.WriteString("\n\n")
}

// spill writes a part of a long answer. The turn is given up meanwhile, because the client may be slow.
func (a *answer) spill() error {
	a.endTurn()
	if err := a.write(); err != nil {
		return err
	}
	if a.written < quickAnswerBytes {
		return nil
	}
	// The wait for a turn must not count against the client.
	_ = a.control.SetWriteDeadline(time.Time{})
	err := a.cores.Acquire(a.req.Context())
	a.hasTurn = err == nil
	return err
}

func (a *answer) endTurn() {
	if a.hasTurn {
		a.hasTurn = false
		a.cores.Release()
	}
}

func (a *answer) flush() error {
	a.endTurn()
	if a.encoder.err != nil || a.encoder.buffer.Len() == 0 {
		return a.encoder.err
	}
	err := a.write()
	if err == nil {
		a.ledger.Begin(report.SlowClient)
		err = a.control.Flush()
		a.ledger.End()
	}
	if err == nil && a.req.ProtoMajor > 1 {
		// HTTP/2 resets a stream at its deadline even if no write is waiting.
		_ = a.control.SetWriteDeadline(time.Time{})
	}
	a.written = 0
	a.encoder.err = err
	return err
}

func (a *answer) write() error {
	if !a.hasBegun {
		a.begin()
	}
	defer a.encoder.reset()
	a.ledger.Begin(report.SlowClient)
	defer a.ledger.End()
	for piece := range slices.Chunk(a.encoder.buffer.Bytes(), writeBytes) {
		_ = a.control.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := a.w.Write(piece); err != nil {
			return err
		}
		a.written += len(piece)
	}
	return nil
}

func (a *answer) begin() {
	a.hasBegun = true
	header := a.w.Header()
	if a.status != 0 {
		header.Set("Content-Type", "application/json")
		a.w.WriteHeader(a.status)
		return
	}
	header.Set("Content-Type", "text/event-stream; charset=utf-8")
	header.Set("Cache-Control", "no-cache")
	// Without this, nginx would hold the events back.
	header.Set("X-Accel-Buffering", "no")
}
