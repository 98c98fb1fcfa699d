package report

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/internal/host"
)

// Label is the axis in a sentence.
func (a Axis) Label() string { return strings.ReplaceAll(string(a), "_", " ") }

// At names a level in a sentence.
func (a Axis) At(load float64) string { return a.Label() + " " + formatLoad(load) }

func formatLoad(load float64) string { return strconv.FormatFloat(load, 'f', -1, 64) }

// number has at least three significant digits, down to a hundredth.
func number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 99.95 || v == 0:
		return strconv.FormatFloat(v, 'f', 0, 64)
	case size >= 9.995:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', 2, 64)
}

func (s *SLO) String() string {
	var limits []string
	for i, ms := range []float64{s.TTFT, s.TPOT, s.ITL, s.Latency} {
		if ms > 0 {
			limits = append(limits, fmt.Sprintf("%s ≤ %g ms", []string{"TTFT", "TPOT", "ITL", "latency"}[i], ms))
		}
	}
	return fmt.Sprintf("%s for %g%% of requests", strings.Join(limits, ", "), s.Percent)
}

// load describes what was sent, without the seed.
func (s Settings) load() string {
	if fields, _ := json.Marshal(s.Fields); len(s.Fields) > 0 { // They were read from JSON.
		return s.requests() + " with " + string(fields)
	}
	return s.requests()
}

func (s Settings) requests() string {
	text := s.Workload
	if s.OutputLen > 0 {
		text += fmt.Sprintf(", %d out", s.OutputLen)
	} else if s.OutputLens != "" {
		text += ", " + s.OutputLens + " out"
	}
	if s.BatchSize > 1 {
		text += fmt.Sprintf(", %d a request", s.BatchSize)
	}
	if s.Burstiness != "" {
		text += ", burstiness " + s.Burstiness
	}
	if s.MaxConcurrency > 0 {
		text += fmt.Sprintf(", at most %d at once", s.MaxConcurrency)
	}
	return text + " · " + s.Route
}

// About is the server's version and settings on one line.
func (s *Server) About() string {
	parts := []string{s.Version}
	for _, name := range slices.Sorted(maps.Keys(s.Settings)) {
		parts = append(parts, name+": "+s.Settings[name])
	}
	return strings.TrimPrefix(strings.Join(parts, " · "), " · ")
}

func (s Settings) String() string {
	parts := []string{s.requests(), fmt.Sprintf("seed %d", s.Seed)}
	if s.Repeat {
		parts = append(parts, "prompts repeat")
	}
	if s.Rounds > 1 {
		parts = append(parts, fmt.Sprintf("medians of %d rounds", s.Rounds))
	}
	if s.SLO != nil {
		parts = append(parts, "SLO: "+s.SLO.String())
	}
	return strings.Join(parts, " · ")
}

// Summary is the line that is printed when a round ends.
func (f *Figures) Summary() string {
	rate, unit := f.throughput()
	text := fmt.Sprintf("%d of %s in %.1f s, %s %s", f.Completed, host.Plural(f.Requests, "request"), f.Seconds, number(rate), unit)
	if f.TTFT != nil {
		text += fmt.Sprintf(", p99 TTFT %s ms", number(f.TTFT.P99))
	}
	for _, failure := range f.Failures {
		text += fmt.Sprintf(", %d %s", failure.Count, failure.Kind)
	}
	for _, stall := range f.Stalls {
		text += "; stall: " + stall.Verdict
	}
	return text
}

// fact is a headline figure of one server.
type fact struct{ Title, Value, Detail string }

func (r *Report) facts(s *Server) []fact {
	axis := r.Settings.Axis
	var facts []fact
	if peak := s.peak(); peak != nil {
		rate, unit := peak.throughput()
		facts = append(facts, fact{"Peak", number(rate) + " " + unit, "at " + axis.At(peak.Load)})
	}
	if len(s.Levels) > 1 || s.Unfinished != "" {
		facts = append(facts, kneeFact(s, axis))
	}
	if s.KneeReason != nil {
		facts = append(facts, fact{"Limited by", s.KneeReason.title(), s.KneeReason.Evidence})
	}
	if s.BestSLO != nil {
		detail := "the highest load that met it"
		if *s.BestSLO == s.Levels[len(s.Levels)-1].Load {
			detail = "the highest load tried"
		}
		facts = append(facts, fact{"Within the SLO", axis.At(*s.BestSLO), detail})
	} else if r.Settings.SLO != nil && s.peak() != nil {
		facts = append(facts, fact{"Within the SLO", "no level", "even the lowest load missed it"})
	}
	var total Figures
	for _, level := range s.Levels {
		total.addCounts(level.Figures)
	}
	facts = append(facts, fact{"Completed", fmt.Sprintf("%d of %d", total.Completed, total.Requests), fmt.Sprintf(
		"%s, %s, %s", host.Plural(total.errorCount(), "error"), host.Plural(total.Failed(client.Stalled), "silent stream"), host.Plural(len(total.Stalls), "server stall"))})
	if total.Verified > 0 {
		facts = append(facts, fact{"Verified", fmt.Sprintf("%d of %d", total.Verified-len(total.Mismatches), total.Verified), "answers were the same when sent alone"})
	}
	if base := r.baseline(s); base != nil {
		facts = append(facts, fact{"Regressions", strconv.Itoa(len(r.regressions(s))), fmt.Sprintf(
			"figures over %g%% worse than in %s, beyond the spread of rounds, at %s", r.Tolerance, base.Name, host.Plural(len(sharedLevels(s, base)), "level"))})
	}
	return facts
}

func kneeFact(s *Server, axis Axis) fact {
	bounds, last := s.KneeRange, len(s.Levels)-1
	value, detail := "not reached", "throughput still rises at the last level"
	switch {
	case s.KneeUnknown != "":
		return fact{"Knee", "unknown", s.KneeUnknown}
	case s.Knee != nil:
		value, detail = axis.At(*s.Knee), "the lowest load with 90% of the peak"
	case bounds != nil && bounds.Low < s.Levels[last].Load:
		value, detail = "not found", "throughput may still rise at the last level"
	}
	switch {
	case bounds == nil:
		detail += "; from one round, so it has no range, which --knee-time or --rounds gives"
	case bounds.Low == s.Levels[last].Load || bounds.High != nil && *bounds.High == bounds.Low:
		detail += "; the rounds agree"
	case bounds.High == nil:
		value += fmt.Sprintf(", range %s or above", formatLoad(bounds.Low))
		detail += "; a higher load or more rounds would close the range"
	default:
		value += fmt.Sprintf(", range %s to %s", formatLoad(bounds.Low), formatLoad(*bounds.High))
	}
	disturbed := 0
	for _, l := range s.Levels {
		disturbed += len(l.rounds()) - l.soundRounds()
	}
	if disturbed > 0 {
		detail += "; without " + host.Plural(disturbed, "disturbed round")
	}
	return fact{"Knee", value, detail}
}

// incident is something at one level that the figures do not tell.
type incident struct{ Level, Kind, Text string }

// A client that sends this late is measuring itself.
const maxSendLagMs = 50

func (r *Report) incidents(s *Server) (list []incident) {
	for _, l := range s.Levels {
		add := func(kind, format string, args ...any) {
			list = append(list, incident{r.Settings.Axis.At(l.Load), kind, fmt.Sprintf(format, args...)})
		}
		for _, stall := range l.Stalls {
			if l.ITL != nil && l.TTFT != nil && l.Failed(client.Stalled) == 0 {
				add("stall", "%s (longest pause in a stream: %.1f s; before a first token: %.1f s)", stall.Verdict, l.ITL.Max/1000, l.TTFT.Max/1000)
			} else {
				add("stall", "%s", stall.Verdict)
			}
		}
		for _, failure := range l.Failures {
			timing := ""
			if failure.Kind == client.Refused && l.Refusal != nil {
				timing = fmt.Sprintf(" (p99 %s ms)", number(l.Refusal.P99))
			}
			add(string(failure.Kind), "%s%s: %s", host.Plural(failure.Count, "request"), timing, failure.Example)
		}
		for _, mismatch := range l.Mismatches {
			add("mismatch", "%s", mismatch)
		}
		if l.SendLag != nil && l.SendLag.P99 > maxSendLagMs && r.Settings.MaxConcurrency == 0 {
			add("late", "the tester sent requests late (p99 %s ms), and the latencies include that", number(l.SendLag.P99))
		}
		if l.CutShort != "" {
			add("cut short", "%s", l.CutShort)
		}
		for _, round := range l.rounds() {
			if round.Disturbed != round.fault() {
				add("disturbed", "%s", round.Disturbed)
			}
		}
	}
	return append(list, r.regressions(s)...)
}
