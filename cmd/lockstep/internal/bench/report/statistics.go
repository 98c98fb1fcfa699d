package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/internal/host"
)

// NewSpread sorts the samples and describes them. It is nil if there are none.
func NewSpread(ms []float64) *Spread {
	if len(ms) == 0 {
		return nil
	}
	slices.Sort(ms)
	sum := 0.0
	for _, sample := range ms {
		sum += sample
	}
	return &Spread{sum / float64(len(ms)), quantile(ms, 0.5), quantile(ms, 0.9), quantile(ms, 0.99), ms[len(ms)-1]}
}

// quantile interpolates between ranks as NumPy does, so that figures compare with vLLM's and aiperf's.
func quantile(sorted []float64, q float64) float64 {
	rank := q * float64(len(sorted)-1)
	below := int(rank)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (rank-float64(below))*(sorted[above]-sorted[below])
}

func median[T any](items []T, figure func(T) float64) float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = figure(item)
	}
	slices.Sort(values)
	return quantile(values, 0.5)
}

// present collects a figure from the rounds that have it.
func present[T any](rounds []Figures, figure func(Figures) *T) (values []T) {
	for _, round := range rounds {
		if value := figure(round); value != nil {
			values = append(values, *value)
		}
	}
	return values
}

func medianShare(rounds []Figures, figure func(Figures) *float64) *float64 {
	shares := present(rounds, figure)
	if len(shares) == 0 {
		return nil
	}
	return new(median(shares, func(share float64) float64 { return share }))
}

func medianSpread(rounds []Figures, figure func(Figures) *Spread) *Spread {
	spreads := present(rounds, figure)
	if len(spreads) == 0 {
		return nil
	}
	return &Spread{
		Mean: median(spreads, func(s Spread) float64 { return s.Mean }),
		P50:  median(spreads, func(s Spread) float64 { return s.P50 }),
		P90:  median(spreads, func(s Spread) float64 { return s.P90 }),
		P99:  median(spreads, func(s Spread) float64 { return s.P99 }),
		Max:  slices.MaxFunc(spreads, func(a, b Spread) int { return cmp.Compare(a.Max, b.Max) }).Max,
	}
}

// NewLevel joins one or more rounds at the same load. slo may be nil.
func NewLevel(load float64, rounds []Figures, slo *SLO) Level {
	level := Level{Load: load}
	rounds = slices.Clone(rounds)
	for i := range rounds {
		rounds[i].Disturbed = cmp.Or(rounds[i].fault(), rounds[i].Disturbed)
		level.addCounts(rounds[i])
	}
	if len(rounds) > 1 {
		level.Rounds = rounds
	}
	typical := undisturbed(rounds)
	if len(typical) == 0 {
		typical = rounds
		level.Disturbed = rounds[0].Disturbed
	}
	level.Time = meanTimes(typical)
	level.RequestRate = median(typical, func(f Figures) float64 { return f.RequestRate })
	level.Goodput = median(typical, func(f Figures) float64 { return f.Goodput })
	level.InputRate = median(typical, func(f Figures) float64 { return f.InputRate })
	level.OutputRate = median(typical, func(f Figures) float64 { return f.OutputRate })
	level.TTFT = medianSpread(typical, func(f Figures) *Spread { return f.TTFT })
	level.TPOT = medianSpread(typical, func(f Figures) *Spread { return f.TPOT })
	level.ITL = medianSpread(typical, func(f Figures) *Spread { return f.ITL })
	level.Latency = medianSpread(typical, func(f Figures) *Spread { return f.Latency })
	level.SendLag = medianSpread(typical, func(f Figures) *Spread { return f.SendLag })
	level.Refusal = medianSpread(typical, func(f Figures) *Spread { return f.Refusal })
	level.CacheHits = medianShare(typical, func(f Figures) *float64 { return f.CacheHits })
	level.DraftAcceptance = medianShare(typical, func(f Figures) *float64 { return f.DraftAcceptance })
	if slo != nil {
		// A level that was cut short can miss the SLO, but cannot show that it is met.
		if meets := level.Requests > 0 && 100*float64(level.Good) >= slo.Percent*float64(level.Requests); !meets || level.CutShort == "" {
			level.MeetsSLO = &meets
		}
	}
	return level
}

func meanTimes(rounds []Figures) (mean map[string]float64) {
	timed := slices.DeleteFunc(slices.Clone(rounds), func(f Figures) bool { return f.Time == nil })
	for _, round := range timed {
		if mean == nil {
			mean = map[string]float64{}
		}
		for cause, ms := range round.Time {
			mean[cause] += ms / float64(len(timed))
		}
	}
	return mean
}

func undisturbed(rounds []Figures) []Figures {
	return slices.DeleteFunc(slices.Clone(rounds), func(f Figures) bool { return f.Disturbed != "" })
}

func (l *Level) rounds() []Figures {
	if l.Rounds == nil {
		return []Figures{l.Figures}
	}
	return l.Rounds
}

// soundRounds counts those that were not disturbed.
func (l *Level) soundRounds() (count int) {
	for _, round := range l.rounds() {
		if round.Disturbed == "" {
			count++
		}
	}
	return count
}

// fault names what went wrong in a round, if anything did. Refusals are how a healthy server meets too much load.
func (f *Figures) fault() string {
	broken := slices.IndexFunc(f.Failures, func(failure Failure) bool { return failure.Kind != client.Refused && failure.Kind != client.Queued })
	switch {
	case f.hasStall():
		return "the server stalled"
	case f.CutShort == Interruption:
		return "the test was interrupted"
	case f.CutShort != "":
		return f.CutShort
	case broken >= 0:
		return fmt.Sprintf("%s failed (%s)", host.Plural(f.Failures[broken].Count, "request"), f.Failures[broken].Kind)
	case f.Completed == 0:
		return "no request was completed"
	}
	return ""
}

// Interruption is the CutShort of a round that Ctrl-C ended.
const Interruption = "interrupted"

// throughput is in output tokens a second. Embeddings have none, so theirs is in input tokens, or else in requests.
func (f *Figures) throughput() (rate float64, unit string) {
	switch {
	case f.OutputTokens > 0 || f.Completed == 0:
		return f.OutputRate, "tokens/s"
	case f.InputTokens > 0:
		return f.InputRate, "input tokens/s"
	}
	return f.RequestRate, "requests/s"
}

func (f *Figures) addCounts(round Figures) {
	f.Seconds += round.Seconds
	f.Requests += round.Requests
	f.Completed += round.Completed
	f.Good += round.Good
	f.InputTokens += round.InputTokens
	f.OutputTokens += round.OutputTokens
	f.Verified += round.Verified
	f.Stalls = append(f.Stalls, round.Stalls...)
	f.Mismatches = append(f.Mismatches, round.Mismatches...)
	f.CutShort = cmp.Or(f.CutShort, round.CutShort)
	for _, failure := range round.Failures {
		f.AddFailure(failure)
	}
}

// AddFailure counts failed requests, and keeps the first example of each kind.
func (f *Figures) AddFailure(failure Failure) {
	i, found := slices.BinarySearchFunc(f.Failures, failure.Kind, func(have Failure, kind client.Kind) int { return cmp.Compare(have.Kind, kind) })
	if found {
		f.Failures[i].Count += failure.Count
	} else {
		f.Failures = slices.Insert(f.Failures, i, failure)
	}
}

// Failed is the number of requests that failed in the given way.
func (f *Figures) Failed(kind client.Kind) int {
	for _, failure := range f.Failures {
		if failure.Kind == kind {
			return failure.Count
		}
	}
	return 0
}

// errorCount leaves out stalled streams, which are shown apart.
func (f *Figures) errorCount() int { return f.Requests - f.Completed - f.Failed(client.Stalled) }

func (f *Figures) hasStall() bool { return len(f.Stalls) > 0 || f.Failed(client.Stalled) > 0 }
