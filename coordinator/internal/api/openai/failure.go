package openai

import (
	"net/http"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/internal/fault"
)

// Failure is OpenAI's error object. As in vLLM, its code is the HTTP status.
type Failure struct {
	Message string       `json:"message"`
	Type    string       `json:"type"`
	Param   *string      `json:"param"`
	Code    int          `json:"code"`
	Fault   *fault.Error `json:"fault,omitempty"`
}

var failureTypes = map[int]string{
	http.StatusBadRequest:            "BadRequestError",
	http.StatusUnauthorized:          "AuthenticationError",
	http.StatusForbidden:             "PermissionDeniedError",
	http.StatusNotFound:              "NotFoundError",
	http.StatusMethodNotAllowed:      "MethodNotAllowedError",
	http.StatusRequestTimeout:        "RequestTimeoutError",
	http.StatusRequestEntityTooLarge: "RequestTooLargeError",
	http.StatusTooManyRequests:       "RateLimitError",
	http.StatusInternalServerError:   "InternalServerError",
	http.StatusServiceUnavailable:    "ServiceUnavailableError",
}

// FailureOf describes an error.
func FailureOf(e *httpx.Error) *Failure {
	f := &Failure{Message: e.Message, Type: failureTypes[e.Status], Code: e.Status, Fault: e.Fault}
	if e.Field != "" {
		f.Param = &e.Field
	}
	return f
}

// ErrorBody is the JSON that reports an error.
func ErrorBody(e *httpx.Error) any { return map[string]*Failure{"error": FailureOf(e)} }
