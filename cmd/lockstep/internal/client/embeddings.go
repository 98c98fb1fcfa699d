package client

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// readEmbeddings gives the answer a digest of the vectors as its text, so that two answers can be compared.
func readEmbeddings(s *stream, body io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(body, maxReplyBytes))
	if err != nil {
		return &Error{Kind: Broken, Message: "the reply was cut: " + err.Error()}
	}
	now := time.Now()
	var reply struct {
		Data  []struct{ Embedding json.RawMessage }
		Usage *struct {
			Input int `json:"prompt_tokens"`
		}
	}
	if err := json.Unmarshal(data, &reply); err != nil {
		return &Error{Kind: Broken, Message: "a malformed reply: " + err.Error()}
	}
	inputs, _ := s.call.Body["input"].([]any)
	if len(reply.Data) != max(1, len(inputs)) {
		return &Error{Kind: Broken, Message: fmt.Sprintf("the reply has %d vectors for %d inputs", len(reply.Data), max(1, len(inputs)))}
	}
	digest := sha256.New()
	for _, vector := range reply.Data {
		digest.Write(vector.Embedding)
	}
	s.output(hex.EncodeToString(digest.Sum(nil)), "", nil, now)
	s.finish("stop", now)
	if reply.Usage != nil {
		s.answer.Usage = Usage{Reported: true, Input: reply.Usage.Input}
	}
	return nil
}
