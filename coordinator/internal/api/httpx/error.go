package httpx

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
)

// Error is a failure with its HTTP status. Each protocol writes it in its own shape.
type Error struct {
	Status  int
	Message string
	// Field is the path of the request's field that is at fault, if one is.
	Field string
	// Fault names the rank that is at fault, if one is.
	Fault *fault.Error

	retryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error with a status.
func Errorf(status int, format string, args ...any) *Error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// invalid is a mistake in a request.
type invalid interface {
	error
	InvalidField() string
}

// ErrorOf is the one place that gives an error its status.
func ErrorOf(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	e := &Error{Status: http.StatusInternalServerError, Message: err.Error()}
	e.Fault, _ = errors.AsType[*fault.Error](err)
	mistake, isInvalid := errors.AsType[invalid](err)
	refusal, isRefused := errors.AsType[*budget.Refusal](err)
	cause, isUnavailable := errors.AsType[*request.Unavailable](err)
	if isUnavailable {
		e.retryAfter = cause.RetryAfter
	}
	switch {
	case isInvalid:
		e.Status = http.StatusBadRequest
		e.Field = mistake.InvalidField()
	case isRefused && refusal.Never:
		e.Status = http.StatusBadRequest
	case isRefused, isUnavailable && cause.Overloaded:
		e.Status = http.StatusTooManyRequests
	case e.retryAfter > 0, errors.Is(err, context.Canceled):
		e.Status = http.StatusServiceUnavailable
	}
	return e
}

// retryAfterSeconds is zero where a retry cannot help.
func (e *Error) retryAfterSeconds() int {
	if e.Status != http.StatusTooManyRequests && e.Status != http.StatusServiceUnavailable {
		return 0
	}
	return max(1, int((e.retryAfter+time.Second-1)/time.Second))
}
