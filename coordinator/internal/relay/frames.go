package relay

import (
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// Coordinators of different releases exchange these frames, so frames only gain keys, as those of package wire do.

func leaderSubject(term uint64) string  { return fmt.Sprintf("relay.%d", term) }
func echoSubject(term uint64) string    { return fmt.Sprintf("relay.%d.echo", term) }
func inspectSubject(term uint64) string { return fmt.Sprintf("relay.%d.inspect", term) }

func (l linkID) subject() string { return fmt.Sprintf("relayed.%s.%d", l.Standby, l.Serial) }

// linkID names one link between a standby and a leader. A standby's newer link has the higher serial.
type linkID struct {
	Standby string `json:"standby"`
	Serial  uint64 `json:"serial"`
}

// frame carries messages in one direction of a link. Frames are numbered from 1, and a gap ends the link.
type frame struct {
	Link     linkID    `json:"link"`
	Number   uint64    `json:"number"`
	Messages []message `json:"messages,omitempty"`
	// The first frame and each heartbeat say how their sender is.
	Standby *standbyState `json:"standby,omitempty"`
	Leader  *leaderState  `json:"leader,omitempty"`
}

type standbyState struct {
	Process report.Coordinator `json:"process"`
	// Proof is that of the cluster's token for the standby's id.
	Proof []byte `json:"proof"`
	// Abstains says that it would not take the lease.
	Abstains bool `json:"abstains,omitempty"`
}

type leaderState struct {
	Problem *failure `json:"problem,omitempty"`
	Longest int      `json:"longest"`
}

// message is about one request, which the standby has numbered.
type message struct {
	ID uint64 `json:"id"`

	Submit  *submission `json:"submit,omitempty"`
	Stop    *int        `json:"stop,omitempty"`
	Abandon bool        `json:"abandon,omitempty"`

	Admitted bool    `json:"admitted,omitempty"`
	Events   []event `json:"events,omitempty"`
	// A request that has Ended without a Failure is complete.
	Ended   bool     `json:"ended,omitempty"`
	Failure *failure `json:"failure,omitempty"`
}

type event struct {
	Index    int            `json:"index,omitempty"`
	Prompt   []wire.Token   `json:"prompt,omitempty"`
	Tokens   []wire.Token   `json:"tokens,omitempty"`
	Vector   wire.Float32s  `json:"vector,omitempty"`
	Finish   request.Finish `json:"finish,omitempty"`
	Cached   int            `json:"cached,omitempty"`
	Accepted int            `json:"accepted,omitempty"`
	Rejected int            `json:"rejected,omitempty"`
}

func packEvents(events []request.Event) []event {
	packed := make([]event, len(events))
	for i, e := range events {
		packed[i] = event{e.Index, e.Prompt, e.Tokens, e.Vector, e.Finish, e.CachedTokens, e.AcceptedDrafts, e.RejectedDrafts}
	}
	return packed
}

func (e *event) unpack() request.Event {
	return request.Event{
		Index: e.Index, Prompt: e.Prompt, Tokens: e.Tokens, Vector: e.Vector, Finish: e.Finish,
		CachedTokens: e.Cached, AcceptedDrafts: e.Accepted, RejectedDrafts: e.Rejected,
	}
}

// failure is an error with all that decides its HTTP status and its fields.
type failure struct {
	Message    string        `json:"message"`
	Fault      *fault.Error  `json:"fault,omitempty"`
	Overloaded bool          `json:"overloaded,omitempty"`
	RetryAfter time.Duration `json:"retry_after,omitempty"`
	// IsLost stands for ErrRouteLost.
	IsLost bool `json:"lost,omitempty"`
}

func packFailure(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Message: err.Error(), IsLost: errors.Is(err, ErrRouteLost)}
	f.Fault, _ = errors.AsType[*fault.Error](err)
	if cause, ok := errors.AsType[*request.Unavailable](err); ok {
		f.Overloaded, f.RetryAfter = cause.Overloaded, cause.RetryAfter
	}
	if refusal, ok := errors.AsType[*budget.Refusal](err); ok && !refusal.Never {
		f.Overloaded, f.RetryAfter = true, time.Second
	}
	return f
}

func (f *failure) unpack() error {
	if f == nil {
		return nil
	}
	return &request.Unavailable{Overloaded: f.Overloaded, RetryAfter: f.RetryAfter, Err: f}
}

func (f *failure) Error() string { return f.Message }

func (f *failure) Unwrap() error {
	switch {
	case f.IsLost:
		return ErrRouteLost
	case f.Fault != nil:
		return f.Fault
	}
	return nil
}

// inspection asks the leader for one of its routes under /debug/, and inspected is the answer.
type inspection struct {
	URI string `json:"uri"`
}

type inspected struct {
	Status int    `json:"status"`
	Body   []byte `json:"body"`
}
