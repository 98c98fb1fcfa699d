// Package report holds the results of a load test, and writes them as a table, JSON, CSV or a page of plots.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// Version is the version of the JSON format. Adding a field does not change it.
const Version = 1

// Report is one run of the load tester.
type Report struct {
	Version     int       `json:"version"`
	Tester      string    `json:"tester,omitempty"` // The version of Lockstep that measured. The first release does not say.
	Started     time.Time `json:"started"`
	Settings    Settings  `json:"settings"`
	Interrupted bool      `json:"interrupted"`
	Notes       []string  `json:"notes,omitempty"`
	Servers     []Server  `json:"servers"`
	// Tolerance is the percentage by which a figure may be worse than its baseline's.
	Tolerance float64 `json:"tolerance_percent,omitempty"`
}

// Axis is the quantity that rises from level to level.
type Axis string

// The axes.
const (
	Concurrency Axis = "concurrency"
	RequestRate Axis = "request_rate"
	TraceSpeed  Axis = "trace_speed"
)

// Settings is what was asked for.
type Settings struct {
	Workload  string         `json:"workload"`
	OutputLen int            `json:"output_len,omitempty"`
	Route     string         `json:"route"`
	Axis      Axis           `json:"axis"`
	Seed      uint64         `json:"seed"`
	Rounds    int            `json:"rounds"`
	Fields    map[string]any `json:"fields,omitempty"`
	Repeat    bool           `json:"repeat_prompts"`
	SLO       *SLO           `json:"slo,omitempty"`
	Search    bool           `json:"search"`

	// OutputLens is the distribution of the answers' lengths, if they differ.
	OutputLens     string `json:"output_lens,omitempty"`
	BatchSize      int    `json:"batch_size,omitempty"`
	Burstiness     string `json:"burstiness,omitempty"`
	MaxConcurrency int    `json:"max_concurrency,omitempty"`
	// Headers has only their names, since a value may be a secret.
	Headers []string `json:"headers,omitempty"`
}

// SLO holds limits on one request, in milliseconds; zero is no limit. A level meets it when Percent of its requests keep them all.
type SLO struct {
	TTFT    float64 `json:"ttft_ms,omitempty"`
	TPOT    float64 `json:"tpot_ms,omitempty"`
	ITL     float64 `json:"itl_ms,omitempty"`
	Latency float64 `json:"latency_ms,omitempty"`
	Percent float64 `json:"percent"`
}

// Server is the sweep of one URL. Its levels are in order of load.
type Server struct {
	Name  string `json:"name"`
	URL   string `json:"url"`
	Model string `json:"model"`
	// Version and Settings are what the server says of itself.
	Version  string            `json:"server_version,omitempty"`
	Settings map[string]string `json:"server_settings,omitempty"`
	// Baseline is the name of the earlier run that this one is judged against.
	Baseline string `json:"baseline,omitempty"`
	// Unfinished says why the sweep did not get to its highest load.
	Unfinished string `json:"unfinished,omitempty"`

	Conclusions
	Levels []Level `json:"levels"`
}

// Level is one load. Over several rounds, counts are sums, rates and percentiles are medians, and a max is the max.
type Level struct {
	Load float64 `json:"load"`
	Figures
	MeetsSLO *bool     `json:"meets_slo,omitempty"`
	Rounds   []Figures `json:"rounds,omitempty"` // if there were several
}

// Figures is what was measured. Tokens and latencies are those of completed requests; a nil figure had no samples.
type Figures struct {
	Seconds      float64 `json:"seconds"`
	Requests     int     `json:"requests"`
	Completed    int     `json:"completed"`
	Good         int     `json:"good"` // completed within the SLO
	InputTokens  int     `json:"input_tokens"`
	OutputTokens int     `json:"output_tokens"`

	RequestRate float64 `json:"requests_per_s"`
	Goodput     float64 `json:"good_requests_per_s"`
	InputRate   float64 `json:"input_tokens_per_s"`
	OutputRate  float64 `json:"output_tokens_per_s"`

	TTFT    *Spread `json:"ttft_ms,omitempty"`
	TPOT    *Spread `json:"tpot_ms,omitempty"`
	ITL     *Spread `json:"itl_ms,omitempty"`
	Latency *Spread `json:"latency_ms,omitempty"`
	SendLag *Spread `json:"send_lag_ms,omitempty"`
	Refusal *Spread `json:"refusal_ms,omitempty"`

	CacheHits       *float64 `json:"cache_hit_rate,omitempty"`
	DraftAcceptance *float64 `json:"draft_acceptance_rate,omitempty"`

	Failures   []Failure `json:"failures,omitempty"`
	Stalls     []Stall   `json:"server_stalls,omitempty"`
	Verified   int       `json:"verified,omitempty"`
	Mismatches []string  `json:"mismatches,omitempty"`
	CutShort   string    `json:"cut_short,omitempty"` // why not all requests were sent
	// Disturbed says why the figures do not show what the server can do.
	Disturbed string `json:"disturbed,omitempty"`
	// Time is a request's mean time by cause, in milliseconds, from Lockstep's ledgers.
	Time map[string]float64 `json:"server_time_ms,omitempty"`
}

// Spread is a distribution of times, in milliseconds.
type Spread struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
}

// Failure counts the requests that failed in one way.
type Failure struct {
	Kind    client.Kind `json:"kind"`
	Count   int         `json:"count"`
	Example string      `json:"example"`
}

// Stall is a stall that the server itself recorded.
type Stall struct {
	ID      string `json:"id"`
	Time    string `json:"time"`
	Cause   string `json:"cause"`
	Rank    int    `json:"rank"`
	Host    string `json:"host"`
	Verdict string `json:"verdict"`
}

// WriteJSON writes the form that Read reads.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// Read reads a report written by WriteJSON.
func Read(data []byte) (*Report, error) {
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil || head.Version < 1 {
		return nil, errors.New("not a report written by `lockstep bench --json`")
	}
	if head.Version > Version {
		return nil, fmt.Errorf("the report has version %d and this lockstep reads up to %d; upgrade it", head.Version, Version)
	}
	var r Report
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("the report is damaged: %w", err)
	}
	for _, server := range r.Servers {
		for _, level := range server.Levels {
			if level.Load <= 0 {
				return nil, fmt.Errorf("the report is damaged: a level has a load of %g", level.Load)
			}
		}
	}
	if r.Tester == "" {
		r.reconsider()
	}
	return &r, nil
}

// reconsider draws today's conclusions from a report of the first release, which took disturbed levels for proof.
func (r *Report) reconsider() {
	for i := range r.Servers {
		s := &r.Servers[i]
		for j, old := range s.Levels {
			s.Levels[j] = NewLevel(old.Load, old.rounds(), r.Settings.SLO)
		}
		if r.Interrupted {
			s.Unfinished = "the test was interrupted"
		}
		s.Conclude()
	}
}
