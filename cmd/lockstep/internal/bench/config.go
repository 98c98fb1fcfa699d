package bench

import (
	"cmp"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
)

// Target is a server to test. Only URL is needed.
type Target struct{ Name, URL, Key, Model string }

// Config describes a load test. Errors name the flag that sets a field.
type Config struct {
	Targets  []Target
	Header   http.Header
	Workload workload.Workload
	Repeat   bool // every level starts from the first prompt
	Seed     uint64

	Route       string
	TextPrompts bool            // never send token ids
	OutputLen   workload.Length // the zero value leaves it to the workload
	// Every request gets the Defaults, then the fields of its record, and then the Fields.
	Defaults, Fields map[string]any

	Axis     report.Axis
	Loads    []float64     // the levels; for a search, its lowest and highest
	Requests int           // per level and round; zero leaves it to Duration, or to the load
	Duration time.Duration // of sending
	Rounds   int
	Warmup   int
	// KneeTime is the most time for further rounds that narrow the knee's range.
	KneeTime time.Duration
	// Burstiness is the shape of the gamma distribution of the gaps between arrivals. Zero means 1, which is Poisson's.
	Burstiness float64
	// MaxConcurrency limits the open conversations of a schedule. Zero means MaxInFlight.
	MaxConcurrency int

	SLO    *report.SLO
	Search bool
	Verify int // answers to check per level and round

	QueueTimeout, StallTimeout time.Duration

	NoKeepAlive bool

	// Record gets each measured request as it ends, one call at a time. It may be nil.
	Record    func(report.Record)
	Progress  io.Writer
	Live      bool              // Progress is a terminal
	Transport http.RoundTripper // nil is the network
}

// Settings describes the test for its report.
func (c *Config) Settings() report.Settings {
	s := report.Settings{
		Workload: c.Workload.String(), OutputLen: c.OutputLen.Fixed(), Route: c.Route, Axis: c.Axis, Seed: c.Seed, Rounds: c.Rounds,
		Fields: map[string]any{}, Repeat: c.Repeat, SLO: c.SLO, Search: c.Search,
		MaxConcurrency: c.MaxConcurrency, Headers: slices.Sorted(maps.Keys(c.Header)),
	}
	maps.Copy(s.Fields, c.Defaults)
	maps.Copy(s.Fields, c.Fields)
	if s.OutputLen == 0 {
		s.OutputLens = c.OutputLen.String()
	}
	if synthetic, ok := c.Workload.(workload.Synthetic); ok {
		s.BatchSize = synthetic.Batch
	}
	if c.Burstiness != 0 {
		s.Burstiness = strconv.FormatFloat(c.Burstiness, 'g', -1, 64)
	}
	return s
}

// file is nil for a synthetic workload.
func (c *Config) file() *workload.File {
	file, _ := c.Workload.(*workload.File)
	return file
}

// defaultOutputLen is for a request that gets a limit from neither the flags nor its file.
const defaultOutputLen = 256

// outputLen is the limit of a turn of the conversation with the given index. Like a prompt's length, it does not depend on the seed.
func (c *Config) outputLen(turn workload.Turn, index, number int) int {
	drawn := c.OutputLen.Draw(rand.New(rand.NewPCG(uint64(index), uint64(number)+2)))
	return cmp.Or(drawn, turn.MaxTokens, defaultOutputLen)
}
