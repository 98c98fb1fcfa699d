package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// Run is a report and what to call it.
type Run struct {
	Name   string
	Report *Report
}

// Compare joins runs into one report, in which each later run is judged against the first.
func Compare(runs []Run, tolerancePercent float64) (*Report, error) {
	base, last := runs[0], runs[len(runs)-1].Report
	joined := &Report{Version: Version, Tester: last.Tester, Started: last.Started, Settings: last.Settings, Tolerance: tolerancePercent}
	for i, run := range runs {
		if run.Report.Tolerance > 0 {
			return nil, fmt.Errorf("%s is itself a comparison; give the runs that it was made from", run.Name)
		}
		if err := CheckComparable(base, run.Name, run.Report.Settings); err != nil {
			return nil, err
		}
		for _, note := range run.Report.Notes {
			joined.Notes = append(joined.Notes, run.Name+": "+note)
		}
		for j, s := range run.Report.Servers {
			if i > 0 {
				if err := joined.pair(&s, j, base, run.Name); err != nil {
					return nil, err
				}
			}
			s.Name = run.serverName(j)
			joined.Servers = append(joined.Servers, s)
		}
		if was, is := base.Report.Settings.load(), run.Report.Settings.load(); was != is {
			joined.Notes = append(joined.Notes, fmt.Sprintf("the runs did not send the same load: %s sent %s, and %s sent %s", base.Name, was, run.Name, is))
		}
		joined.Interrupted = joined.Interrupted || i > 0 && run.Report.Interrupted
	}
	return joined, nil
}

// CheckComparable refuses settings whose levels mean something else than those of the baseline.
func CheckComparable(base Run, name string, settings Settings) error {
	if was := base.Report.Settings.Axis; was != settings.Axis {
		return fmt.Errorf("%s raises the %s and %s the %s, so they cannot be compared", base.Name, was.Label(), name, settings.Axis.Label())
	}
	return nil
}

func (r Run) serverName(i int) string {
	if len(r.Report.Servers) == 1 {
		return r.Name
	}
	return r.Name + ", " + r.Report.Servers[i].Name
}

// pair gives a server the baseline of the same name, or else the one in the same place, and notes how they differ.
func (r *Report) pair(s *Server, place int, base Run, name string) error {
	servers := base.Report.Servers
	i := slices.IndexFunc(servers, func(other Server) bool { return other.Name == s.Name })
	if i < 0 {
		i = min(place, len(servers)-1)
	}
	if i < 0 || len(sharedLevels(s, &servers[i])) == 0 {
		return fmt.Errorf("%s and %s have no load in common at which both ran undisturbed, so they cannot be compared", base.Name, name)
	}
	s.Baseline = base.serverName(i)
	was, is := servers[i].described(), s.described()
	for _, key := range slices.Sorted(maps.Keys(is)) {
		if was[key] != "" && is[key] != "" && was[key] != is[key] {
			r.Notes = append(r.Notes, fmt.Sprintf("%s is %s in %s, and %s in %s", key, was[key], base.Name, is[key], name))
		}
	}
	for _, old := range servers[i].Levels {
		if l := s.level(old.Load); l == nil || l.Disturbed != "" || old.Disturbed != "" {
			r.Notes = append(r.Notes, fmt.Sprintf("%s is not compared for %s: one run lacks it, or was disturbed there", r.Settings.Axis.At(old.Load), name))
		}
	}
	return nil
}

func (s *Server) described() map[string]string {
	all := map[string]string{"the model": s.Model, "the version": s.Version}
	maps.Copy(all, s.Settings)
	return all
}

// baseline is nil for a server that is not judged against another.
func (r *Report) baseline(s *Server) *Server {
	if i := slices.IndexFunc(r.Servers, func(other Server) bool { return other.Name == s.Baseline }); i >= 0 && s.Baseline != "" {
		return &r.Servers[i]
	}
	return nil
}

// judged is a figure in which a run can regress.
type judged struct {
	name   string
	of     metric
	isRate bool
	// leastRequests is the fewest requests from which the figure means anything.
	leastRequests int
}

var judgedFigures = []judged{
	{"throughput", throughput, true, 1},
	{"p50 TTFT", ttft.at("p50"), false, 1},
	{"p50 TPOT", tpot.at("p50"), false, 1},
	{"p50 latency", latency.at("p50"), false, 1},
	{"p99 TTFT", ttft.at("p99"), false, 200},
	{"p99 latency", latency.at("p99"), false, 200},
}

// leastRegressionMs is below what a client can time.
const leastRegressionMs = 1

// regressions lists the figures that are worse than the baseline's by more than the tolerance and the noise together.
func (r *Report) regressions(s *Server) (list []incident) {
	base := r.baseline(s)
	if base == nil {
		return nil
	}
	for _, l := range sharedLevels(s, base) {
		old := base.level(l.Load)
		for _, figure := range judgedFigures {
			is, hasIs := figure.of(&l)
			was, hasWas := figure.of(old)
			if !hasIs || !hasWas || was <= 0 || min(l.Completed, old.Completed) < figure.leastRequests {
				continue
			}
			var n noise
			n.add(slices.Concat(s.Levels, base.Levels), figure.of)
			excess := math.Log(is/was) - math.Log1p(r.Tolerance/100)
			if figure.isRate {
				excess = math.Log1p(-r.Tolerance/100) - math.Log(is/was)
			}
			if excess > n.margin(&l, old) && (figure.isRate || is-was >= leastRegressionMs) {
				text := fmt.Sprintf("%s went from %s to %s (%+.0f%%)", figure.name, number(was), number(is), 100*(is/was-1))
				list = append(list, incident{r.Settings.Axis.At(l.Load), "regression", text})
			}
		}
	}
	return list
}

// sharedLevels are those of a server at which neither it nor the other was disturbed.
func sharedLevels(s, other *Server) []Level {
	return slices.DeleteFunc(slices.Clone(s.Levels), func(l Level) bool {
		theirs := other.level(l.Load)
		return theirs == nil || theirs.Disturbed != "" || l.Disturbed != ""
	})
}
