package report

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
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
	for _, round := range rounds {
		level.addCounts(round)
	}
	if len(rounds) > 1 {
		level.Rounds = rounds
	}
	// A round that was cut short says little about speed.
	typical := slices.DeleteFunc(slices.Clone(rounds), func(f Figures) bool { return f.CutShort != "" })
	if len(typical) == 0 {
		typical = rounds
	}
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

// kneeShare of the peak throughput counts as all of it: beyond, more load buys mostly latency.
const kneeShare = 0.9

// Add inserts a level, and finds the knee and the highest load within the SLO anew.
func (s *Server) Add(level Level) {
	s.Levels = append(s.Levels, level)
	slices.SortStableFunc(s.Levels, func(a, b Level) int { return cmp.Compare(a.Load, b.Load) })
	s.Knee, s.BestSLO = nil, nil
	whole := slices.DeleteFunc(slices.Clone(s.Levels), func(l Level) bool { return l.CutShort != "" })
	if peak := s.peak(); peak != nil {
		// If only the last level comes near the peak, throughput is still rising.
		i := slices.IndexFunc(whole, func(l Level) bool { return l.OutputRate >= kneeShare*peak.OutputRate })
		if i < len(whole)-1 {
			s.Knee = &whole[i].Load
		}
	}
	for _, l := range whole {
		if l.MeetsSLO != nil && *l.MeetsSLO {
			s.BestSLO = &l.Load
		}
	}
}

// peak is the whole level with the most output tokens a second, or nil.
func (s *Server) peak() (best *Level) {
	for i := range s.Levels {
		if l := &s.Levels[i]; l.CutShort == "" && l.OutputRate > 0 && (best == nil || l.OutputRate > best.OutputRate) {
			best = l
		}
	}
	return best
}

func (s *Server) level(load float64) *Level {
	if i := slices.IndexFunc(s.Levels, func(l Level) bool { return l.Load == load }); i >= 0 {
		return &s.Levels[i]
	}
	return nil
}
