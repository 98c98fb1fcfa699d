package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// kneeShare of the peak throughput counts as all of it: beyond, more load buys mostly latency.
const kneeShare = 0.9

// A level that bears on the knee is measured at least minRounds times, and at most maxRounds.
const minRounds, maxRounds = 3, 20

// Conclusions are what a server's levels show together.
type Conclusions struct {
	// Knee is the lowest load with 90% of the peak throughput, if a higher load was measured.
	Knee *float64 `json:"knee,omitempty"`
	// KneeRange needs a level that was measured twice.
	KneeRange *Range `json:"knee_range,omitempty"`
	// KneeUnknown says why the levels prove neither a knee nor that there is none.
	KneeUnknown string   `json:"knee_unknown,omitempty"`
	KneeReason  *Reason  `json:"knee_reason,omitempty"`
	BestSLO     *float64 `json:"highest_load_within_slo,omitempty"`
}

// Range has the lowest and the highest load that can be the knee. High is nil if the knee can lie beyond the sweep.
type Range struct {
	Low  float64  `json:"low"`
	High *float64 `json:"high,omitempty"`
}

func (r *Range) holds(load float64) bool {
	return r != nil && load >= r.Low && (r.High == nil || load <= *r.High)
}

// Add inserts a level, in place of any at the same load, and concludes anew.
func (s *Server) Add(level Level) {
	s.Levels = append(slices.DeleteFunc(s.Levels, func(l Level) bool { return l.Load == level.Load }), level)
	slices.SortStableFunc(s.Levels, func(a, b Level) int { return cmp.Compare(a.Load, b.Load) })
	s.Conclude()
}

// Conclude derives the Conclusions from the levels.
func (s *Server) Conclude() {
	s.Conclusions = Conclusions{}
	for _, l := range s.Levels {
		if l.CutShort == "" && l.MeetsSLO != nil && *l.MeetsSLO {
			s.BestSLO = &l.Load
		}
	}
	c := newCurveOfLoad(s.Levels)
	if s.KneeUnknown = cmp.Or(c.doubt(), s.Unfinished); s.KneeUnknown != "" || len(s.Levels) < 2 {
		return
	}
	low, knee, high := c.bounds()
	last := len(s.Levels) - 1
	if c.noise.freedom > 0 || low < knee {
		s.KneeRange = &Range{Low: s.Levels[low].Load}
		if high < last {
			s.KneeRange.High = new(s.Levels[high].Load)
		}
	}
	if knee == last {
		return
	}
	s.Knee = new(s.Levels[knee].Load)
	// The levels just past the knee show what sets it. At far higher loads, another limit may be reached too.
	past := knee + 1
	if high < last {
		past = high + 1
	}
	for s.Levels[past].Disturbed != "" {
		past++
	}
	s.KneeReason = explain(&s.Levels[knee], &s.Levels[past])
}

// Undecided lists the loads to measure once more, so that the knee's range gets tight: one level, or two neighbours.
func (s *Server) Undecided() (loads []float64) {
	if len(s.Levels) < 2 || s.Unfinished != "" {
		return nil
	}
	c := newCurveOfLoad(s.Levels)
	low, _, high := c.bounds()
	// A range that takes in the last level has no upper end, unless it is sure that the knee is not below that level.
	last := len(s.Levels) - 1
	isTight := low == last || high < last && high-low <= 1
	for i := range s.Levels {
		l := &s.Levels[i]
		rounds, clean := len(l.rounds()), l.soundRounds()
		var isWanted bool
		switch {
		case rounds >= maxRounds || rounds-clean >= 2: // What disturbs a level twice will do so again.
		case clean == 0:
			isWanted = true
		case c.doubt() != "":
		case c.noise.freedom == 0:
			isWanted = rate(l) >= rate(c.peak)/2 || i == last-1
		default:
			isWanted = i >= low && (clean < minRounds || !isTight)
		}
		if isWanted {
			loads = append(loads, l.Load)
		}
	}
	return loads
}

// curveOfLoad is throughput against load.
type curveOfLoad struct {
	levels []Level
	// peak is nil if every level was disturbed.
	peak  *Level
	noise noise
}

func newCurveOfLoad(levels []Level) curveOfLoad {
	c := curveOfLoad{levels: levels}
	c.noise.add(levels, throughput)
	for i := range levels {
		if l := &levels[i]; l.Disturbed == "" && rate(l) > 0 && (c.peak == nil || rate(l) > rate(c.peak)) {
			c.peak = l
		}
	}
	return c
}

func rate(l *Level) float64 {
	rate, _ := l.throughput()
	return rate
}

// doubt says why the levels can show nothing of the knee. The peak may be at the highest load, so that must be undisturbed.
func (c curveOfLoad) doubt() string {
	if len(c.levels) == 0 {
		return ""
	}
	switch last := &c.levels[len(c.levels)-1]; {
	case last.Disturbed != "":
		return fmt.Sprintf("at the highest load measured, %s, %s", formatLoad(last.Load), last.Disturbed)
	case c.peak == nil:
		return "no level had any throughput"
	}
	// Throughput can be said to rise to the end only if the level before the last was seen.
	_, knee, _ := c.bounds()
	if knee > 0 && knee == len(c.levels)-1 && c.levels[knee-1].Disturbed != "" {
		return fmt.Sprintf("at a load of %s, %s", formatLoad(c.levels[knee-1].Load), c.levels[knee-1].Disturbed)
	}
	return ""
}

// bounds returns the first level that may have 90% of the peak, the first that had it, and the first that surely has it.
// Each is the number of levels if there is none.
func (c curveOfLoad) bounds() (low, knee, high int) {
	// lead is how far a level is above the threshold that the best other level sets, with the doubt counted for or against it.
	lead := func(i int, doubt float64) float64 {
		least := math.Inf(1)
		for j := range c.levels {
			if l, other := &c.levels[i], &c.levels[j]; j != i && other.Disturbed == "" {
				least = min(least, math.Log(rate(l)/(kneeShare*rate(other)))+doubt*c.noise.margin(l, other))
			}
		}
		return least
	}
	first := func(doubt float64) int {
		for i := range c.levels {
			if c.levels[i].Disturbed == "" && lead(i, doubt) >= 0 {
				return i
			}
		}
		return len(c.levels)
	}
	low = first(1)
	for low > 0 && c.levels[low-1].Disturbed != "" {
		low--
	}
	return low, first(0), first(-1)
}

// peak is the undisturbed level with the highest throughput, or nil.
func (s *Server) peak() *Level { return newCurveOfLoad(s.Levels).peak }

func (s *Server) level(load float64) *Level {
	if i := slices.IndexFunc(s.Levels, func(l Level) bool { return l.Load == load }); i >= 0 {
		return &s.Levels[i]
	}
	return nil
}
