// Package workload says what a load test sends: synthetic prompts, conversations from a file, or a recorded trace.
package workload

import (
	"encoding/json"
	"time"
)

// Workload is a numbered supply of conversations.
type Workload interface {
	// Conversation returns the i-th conversation. Generated text depends on seed, so another seed shares no prefix with it.
	Conversation(seed uint64, i int) Conversation
	// Len is the number of conversations, or zero if they never run out.
	Len() int
	String() string
}

// Conversation is requests that one client sends in order. Most have one turn.
type Conversation struct {
	At    time.Duration // arrival, in a trace
	Turns []Turn
}

// Turn is one request. Its prompt is one of Spans, IDs, Text and Messages.
type Turn struct {
	Spans []Span
	// More are the further inputs of a request for embeddings.
	More [][]Span
	IDs  []int32
	Text string
	// Messages are added to those of the turns before, unless Restarts is set.
	Messages []json.RawMessage
	Restarts bool
	// IsMessage says that the text of the Spans is the user's next message.
	IsMessage bool
	// Recorded is the reply that later turns see. If it is nil, they see the server's.
	Recorded []json.RawMessage

	// MaxTokens is zero if the workload does not say.
	MaxTokens int
	// Fields are more fields of the request's body.
	Fields map[string]any
	// A turn is sent Delay after the one before it has ended, and not before At.
	Delay, At time.Duration
}

// Span is a run of generated tokens. Equal spans give equal tokens; unequal serials differ within the first few.
type Span struct {
	Seed, Serial uint64
	Tokens       int
}
