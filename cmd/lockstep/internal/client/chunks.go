package client

import (
	"cmp"
	"time"
)

// chunk is an event of the routes for completions and chat.
type chunk struct {
	Choices []choice `json:"choices"`
	Usage   *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
		Prompt           struct {
			Cached *int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
		Completion struct {
			Accepted int `json:"accepted_prediction_tokens"`
			Rejected int `json:"rejected_prediction_tokens"`
		} `json:"completion_tokens_details"`
	} `json:"usage"`
	Timings *struct { // llama-server's
		Cached   *int `json:"cache_n"`
		Proposed int  `json:"draft_n"`
		Accepted int  `json:"draft_n_accepted"`
	} `json:"timings"`
	Error any `json:"error"`
}

type choice struct {
	Text  string `json:"text"`
	Delta struct {
		Content          string `json:"content"`
		Reasoning        string `json:"reasoning"`
		ReasoningContent string `json:"reasoning_content"`
		ToolCalls        []struct {
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	} `json:"delta"`
	TokenIDs []int32 `json:"token_ids"`
	Finish   string  `json:"finish_reason"`
}

func readChunk(s *stream, data []byte, now time.Time) error {
	var e chunk
	if err := decodeEvent(data, &e); err != nil {
		return err
	}
	if e.Error != nil {
		return &Error{Kind: StreamError, Message: errorMessage(data)}
	}
	if len(e.Choices) > 0 {
		readChoice(s, &e.Choices[0], now)
	}
	usage := &s.answer.Usage
	if u := e.Usage; u != nil {
		drafts := Drafts{u.Completion.Accepted + u.Completion.Rejected, u.Completion.Accepted}
		*usage = Usage{true, u.PromptTokens, u.CompletionTokens, u.Prompt.Cached, drafts}
	}
	if t := e.Timings; t != nil {
		usage.Drafts = Drafts{t.Proposed, t.Accepted}
		usage.Cached = cmp.Or(usage.Cached, t.Cached)
	}
	return nil
}

func readChoice(s *stream, c *choice, now time.Time) {
	text := c.Text + c.Delta.Content
	for _, tool := range c.Delta.ToolCalls {
		text += tool.Function.Name + tool.Function.Arguments
	}
	// vLLM sends the reasoning under both names.
	s.output(text, cmp.Or(c.Delta.Reasoning, c.Delta.ReasoningContent), c.TokenIDs, now)
	if c.Finish != "" {
		s.finish(c.Finish, now)
	}
}
