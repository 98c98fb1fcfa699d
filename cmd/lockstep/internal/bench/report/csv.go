package report

import (
	"cmp"
	"encoding/csv"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
)

// WriteCSV writes a row for each server and level. The columns are the same in every run.
func (r *Report) WriteCSV(w io.Writer) error {
	head, _ := r.csvRow(&Server{}, &Level{})
	rows := [][]string{head}
	for i := range r.Servers {
		for _, level := range r.Servers[i].Levels {
			_, cells := r.csvRow(&r.Servers[i], &level)
			rows = append(rows, cells)
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func (r *Report) csvRow(s *Server, l *Level) (head, cells []string) {
	add := func(name, cell string) { head, cells = append(head, name), append(cells, cell) }
	text := func(name, value string) { add(name, inert(value)) }
	count := func(name string, n int) { add(name, strconv.Itoa(n)) }
	figure := func(name string, m metric) {
		cell := ""
		if v, ok := m(l); ok {
			cell = formatLoad(math.Round(v*1000) / 1000)
		}
		add(name, cell)
	}
	count("version", Version)
	text("server", s.Name)
	text("model", s.Model)
	text("axis", string(r.Settings.Axis))
	add("load", formatLoad(l.Load))
	add("knee", strconv.FormatBool(s.Knee != nil && *s.Knee == l.Load))
	if l.MeetsSLO == nil {
		add("meets_slo", "")
	} else {
		add("meets_slo", strconv.FormatBool(*l.MeetsSLO))
	}
	figure("seconds", func(l *Level) (float64, bool) { return l.Seconds, true })
	count("requests", l.Requests)
	count("completed", l.Completed)
	count("input_tokens", l.InputTokens)
	count("output_tokens", l.OutputTokens)
	figure("requests_per_s", requestRate)
	figure("good_requests_per_s", goodput)
	figure("input_tokens_per_s", func(l *Level) (float64, bool) { return l.InputRate, true })
	figure("output_tokens_per_s", outputRate)
	for _, t := range timings {
		for _, statistic := range statistics {
			figure(strings.ToLower(t.name)+"_"+statistic+"_ms", t.at(statistic))
		}
	}
	figure("cache_hit_percent", cacheHits)
	figure("draft_acceptance_percent", acceptance)
	for _, kind := range client.Kinds {
		count(string(kind), l.Failed(kind))
	}
	count("verified", l.Verified)
	count("mismatches", len(l.Mismatches))
	count("server_stalls", len(l.Stalls))
	var verdicts []string
	for _, stall := range l.Stalls {
		verdicts = append(verdicts, stall.Verdict)
	}
	text("verdicts", strings.Join(verdicts, "; "))
	text("cut_short", l.CutShort)
	text("disturbed", l.Disturbed)
	count("rounds", len(l.rounds()))
	add("in_knee_range", strconv.FormatBool(s.KneeRange.holds(l.Load)))
	text("knee_limit", cmp.Or(s.KneeReason, &Reason{}).Limit)
	text("server_version", s.Version)
	return head, cells
}

// inert keeps a spreadsheet from running text as a formula.
func inert(text string) string {
	text = strings.Join(strings.Fields(plain.Text(text)), " ")
	if text != "" && strings.ContainsRune("=+-@", rune(text[0])) {
		return "'" + text
	}
	return text
}
