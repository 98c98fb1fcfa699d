package client

import (
	"cmp"
	"time"
)

// messagesEvent is an event of Anthropic's Messages API.
type messagesEvent struct {
	Type    string
	Message struct{ Usage *messagesUsage }
	Usage   *messagesUsage
	Delta   struct {
		Text, Thinking string
		Arguments      string `json:"partial_json"`
		StopReason     string `json:"stop_reason"`
	}
}

// messagesUsage counts the prompt in three parts that do not overlap.
type messagesUsage struct {
	Input        int  `json:"input_tokens"`
	CacheWritten int  `json:"cache_creation_input_tokens"`
	CacheRead    *int `json:"cache_read_input_tokens"`
	Output       int  `json:"output_tokens"`
}

func readMessagesEvent(s *stream, data []byte, now time.Time) error {
	var e messagesEvent
	if err := decodeEvent(data, &e); err != nil {
		return err
	}
	switch {
	case e.Type == "error":
		return &Error{Kind: StreamError, Message: errorMessage(data)}
	case e.Type == "content_block_delta":
		s.output(e.Delta.Text+e.Delta.Arguments, e.Delta.Thinking, nil, now)
	case e.Delta.StopReason != "":
		s.finish(e.Delta.StopReason, now)
	}
	if u := cmp.Or(e.Usage, e.Message.Usage); u != nil {
		usage := &s.answer.Usage
		usage.Reported, usage.Output = true, u.Output
		// The last event need not repeat the prompt's counts.
		if prompt := u.Input + u.CacheWritten + *cmp.Or(u.CacheRead, new(0)); prompt > 0 {
			usage.Input, usage.Cached = prompt, u.CacheRead
		}
	}
	return nil
}
