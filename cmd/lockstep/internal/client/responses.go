package client

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
)

// responsesEvent is an event of OpenAI's Responses API.
type responsesEvent struct {
	Type     string
	Delta    string
	Response struct {
		Status string
		Error  json.RawMessage
		Usage  *struct {
			Input   int `json:"input_tokens"`
			Output  int `json:"output_tokens"`
			Details struct {
				Cached *int `json:"cached_tokens"`
			} `json:"input_tokens_details"`
		}
	}
}

func readResponsesEvent(s *stream, data []byte, now time.Time) error {
	var e responsesEvent
	if err := decodeEvent(data, &e); err != nil {
		return err
	}
	isDelta := strings.HasSuffix(e.Type, ".delta")
	switch {
	case e.Type == "error":
		return &Error{Kind: StreamError, Message: errorMessage(data)}
	case e.Type == "response.failed":
		return &Error{Kind: StreamError, Message: errorMessage(e.Response.Error)}
	case isDelta && strings.HasPrefix(e.Type, "response.reasoning"):
		s.output("", e.Delta, nil, now)
	case isDelta:
		s.output(e.Delta, "", nil, now)
	case e.Type == "response.completed" || e.Type == "response.incomplete":
		s.finish(cmp.Or(e.Response.Status, e.Type), now)
		if u := e.Response.Usage; u != nil {
			s.answer.Usage = Usage{Reported: true, Input: u.Input, Output: u.Output, Cached: u.Details.Cached}
		}
	}
	return nil
}
