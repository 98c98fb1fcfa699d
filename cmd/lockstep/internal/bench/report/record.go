package report

import (
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// RecordVersion is the version of a line of --records. Adding a field does not change it.
const RecordVersion = 1

// Record is one measured request. Its times count from when it was due, and it holds no text.
type Record struct {
	Version int     `json:"version"`
	Server  string  `json:"server"`
	Load    float64 `json:"load"`
	// Round, Prompt and Turn count from one.
	Round  int `json:"round"`
	Prompt int `json:"prompt"`
	Turn   int `json:"turn"`
	// ID is the server's, for `lockstep trace --request`.
	ID string `json:"id,omitempty"`

	Sent    time.Time `json:"sent"`
	SendLag float64   `json:"send_lag_ms"`
	TTFT    *float64  `json:"ttft_ms,omitempty"`
	TPOT    *float64  `json:"tpot_ms,omitempty"`
	Latency float64   `json:"latency_ms"`
	Gaps    []float64 `json:"itl_ms,omitempty"`

	MaxTokens    int    `json:"max_tokens,omitempty"`
	InputTokens  int    `json:"input_tokens"`
	CachedTokens *int   `json:"cached_tokens,omitempty"`
	OutputTokens int    `json:"output_tokens"`
	Finish       string `json:"finish_reason,omitempty"`

	Failure client.Kind `json:"failure,omitempty"`
	Error   string      `json:"error,omitempty"`
}
