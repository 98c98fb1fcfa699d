package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
)

// metric reads one figure of a level, if the level has it.
type metric func(*Level) (float64, bool)

func throughput(l *Level) (float64, bool)  { return rate(l), true }
func outputRate(l *Level) (float64, bool)  { return l.OutputRate, true }
func requestRate(l *Level) (float64, bool) { return l.RequestRate, true }
func goodput(l *Level) (float64, bool)     { return l.Goodput, true }
func cacheHits(l *Level) (float64, bool)   { return percent(l.CacheHits) }
func acceptance(l *Level) (float64, bool)  { return percent(l.DraftAcceptance) }

func percent(share *float64) (float64, bool) {
	if share == nil {
		return 0, false
	}
	return 100 * *share, true
}

// timing is one of a level's distributions.
type timing struct {
	name, title string
	of          func(*Level) *Spread
}

var (
	ttft    = timing{"TTFT", "Time to first token", func(l *Level) *Spread { return l.TTFT }}
	tpot    = timing{"TPOT", "Time per output token", func(l *Level) *Spread { return l.TPOT }}
	itl     = timing{"ITL", "Inter-token latency", func(l *Level) *Spread { return l.ITL }}
	latency = timing{"latency", "Whole latency", func(l *Level) *Spread { return l.Latency }}
	timings = []timing{ttft, tpot, itl, latency}

	statistics = []string{"p50", "p90", "p99", "max"}
)

func (t timing) at(statistic string) metric {
	return func(l *Level) (float64, bool) {
		s := t.of(l)
		if s == nil {
			return 0, false
		}
		return []float64{s.P50, s.P90, s.P99, s.Max}[slices.Index(statistics, statistic)], true
	}
}

func (s *Server) has(m metric) bool {
	return slices.ContainsFunc(s.Levels, func(l Level) bool { _, ok := m(&l); return ok })
}

// grid is a table that the terminal and the page both show. Its last column is words; the others are figures.
type grid struct {
	Groups []group // headings over runs of columns
	Head   []string
	Rows   []row
}

type group struct {
	Title string
	Span  int
}

type row struct {
	Cells []string
	Knee  bool
}

type column struct {
	group, head string
	cell        func(*Level) string
}

func figureColumn(group, head string, m metric) column {
	return column{group, head, func(l *Level) string {
		if v, ok := m(l); ok {
			return number(v)
		}
		return "-"
	}}
}

func newGrid(columns []column, levels []Level) grid {
	var g grid
	for i, c := range columns {
		if i == 0 || c.group != columns[i-1].group {
			g.Groups = append(g.Groups, group{Title: c.group})
		}
		g.Groups[len(g.Groups)-1].Span++
		g.Head = append(g.Head, c.head)
	}
	for i := range levels {
		var cells []string
		for _, c := range columns {
			cells = append(cells, c.cell(&levels[i]))
		}
		g.Rows = append(g.Rows, row{Cells: cells})
	}
	return g
}

func (r *Report) loadColumn() column {
	head := map[Axis]string{Concurrency: "clients", RequestRate: "rate", TraceSpeed: "speed"}[r.Settings.Axis]
	return column{"", head, func(l *Level) string { return formatLoad(l.Load) }}
}

// levelGrid is a server's table. The brief form fits a terminal.
func (r *Report) levelGrid(s *Server, brief bool) grid {
	columns := []column{
		r.loadColumn(),
		{"requests", "done", func(l *Level) string { return strconv.Itoa(l.Completed) }},
		{"requests", "fail", func(l *Level) string { return strconv.Itoa(l.Requests - l.Completed) }},
		figureColumn("per second", "req", requestRate),
	}
	if r.Settings.SLO != nil {
		columns = append(columns, figureColumn("per second", "good", goodput))
	}
	columns = append(columns, figureColumn("per second", "tokens", throughput))
	for _, t := range timings {
		if r.Settings.Route == client.Embeddings && t.name != latency.name {
			continue
		}
		shown := statistics
		if brief && t.name == itl.name {
			shown = []string{"p99", "max"}
		} else if brief {
			shown = []string{"p50", "p99"}
		}
		for _, statistic := range shown {
			columns = append(columns, figureColumn(t.name+" ms", statistic, t.at(statistic)))
		}
	}
	if s.has(cacheHits) {
		columns = append(columns, figureColumn("cache", "hit %", cacheHits))
	}
	if s.has(acceptance) {
		columns = append(columns, figureColumn("draft", "ok %", acceptance))
	}
	g := newGrid(append(columns, column{"", "", s.marks}), s.Levels)
	for i, l := range s.Levels {
		g.Rows[i].Knee = s.Knee != nil && *s.Knee == l.Load
	}
	return g
}

func (s *Server) marks(l *Level) string {
	var marks []string
	if s.Knee != nil && *s.Knee == l.Load {
		marks = append(marks, "◀ knee")
	}
	if l.hasStall() {
		marks = append(marks, "stall")
	}
	if l.MeetsSLO != nil && !*l.MeetsSLO {
		marks = append(marks, "misses SLO")
	}
	if len(l.Mismatches) > 0 {
		marks = append(marks, "mismatch")
	}
	if l.CutShort != "" {
		marks = append(marks, "cut short")
	} else if l.Disturbed != "" && !l.hasStall() {
		marks = append(marks, "disturbed")
	}
	if rounds := len(l.Rounds); rounds > 1 && slices.ContainsFunc(s.Levels, func(other Level) bool { return len(other.Rounds) != rounds }) {
		marks = append(marks, fmt.Sprintf("%d rounds", rounds))
	}
	return strings.Join(marks, ", ")
}

type ratioSection struct {
	Title string
	Grid  grid
}

// ratios divide each run by its baseline. Without baselines, they divide the first server by each other one.
func (r *Report) ratios() (sections []ratioSection) {
	for i := range r.Servers {
		s, other := &r.Servers[0], &r.Servers[i]
		if r.Tolerance > 0 {
			s, other = other, r.baseline(other)
		}
		if other != nil && other != s {
			sections = append(sections, ratioSection{s.Name + " ÷ " + other.Name, r.ratioGrid(s, other)})
		}
	}
	return sections
}

// ratioGrid divides a server's figures by another's, at the loads that both ran.
func (r *Report) ratioGrid(s, other *Server) grid {
	ratio := func(group, head string, m metric) column {
		return column{group, head, func(l *Level) string {
			ours, ok := m(l)
			if theirs, _ := m(other.level(l.Load)); ok && theirs > 0 {
				return fmt.Sprintf("%.2f×", ours/theirs)
			}
			return "-"
		}}
	}
	columns := []column{r.loadColumn(), ratio("per second", "req", requestRate), ratio("per second", "tokens", throughput)}
	for _, t := range []timing{ttft, tpot, latency} {
		columns = append(columns, ratio(t.name, "p50", t.at("p50")), ratio(t.name, "p99", t.at("p99")))
	}
	return newGrid(append(columns, column{"", "", func(*Level) string { return "" }}), sharedLevels(s, other))
}

func (g grid) lines() []string {
	widths := make([]int, len(g.Head))
	rows := append([]row{{Cells: g.Head}}, g.Rows...)
	for _, r := range rows {
		for i, cell := range r.Cells[:len(r.Cells)-1] {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell)+2)
		}
	}
	heading, first := "", 0
	for _, group := range g.Groups {
		width := 0
		for _, w := range widths[first : first+group.Span] {
			width += w
		}
		if short := len(group.Title) + 2 - width; short > 0 {
			widths[first] += short
			width += short
		}
		heading += fmt.Sprintf("%*s", width, group.Title)
		first += group.Span
	}
	lines := []string{strings.TrimRight(heading, " ")}
	for _, r := range rows {
		line, last := "", len(r.Cells)-1
		for i, cell := range r.Cells[:last] {
			line += fmt.Sprintf("%*s", widths[i], cell)
		}
		lines = append(lines, strings.TrimRight(line+"  "+r.Cells[last], " "))
	}
	return lines
}

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(w io.Writer) error {
	lines := []string{plain.Line(r.Settings.String())}
	for i := range r.Servers {
		s := &r.Servers[i]
		lines = append(lines, "", plain.Line(s.Name+": "+s.Model))
		if about := s.About(); about != "" {
			lines = append(lines, plain.Line(about))
		}
		lines = append(append(lines, r.levelGrid(s, true).lines()...), "")
		if times := r.timeGrid(s); len(times.Rows) > 0 {
			lines = append(append(lines, times.lines()...), "")
		}
		for _, f := range r.facts(s) {
			lines = append(lines, "  "+plain.Line(fmt.Sprintf("%s: %s (%s)", f.Title, f.Value, f.Detail)))
		}
		for _, in := range r.incidents(s) {
			lines = append(lines, "  ! "+plain.Line(in.Level+": "+in.Kind)+": "+plain.Line(in.Text))
		}
	}
	for _, section := range r.ratios() {
		lines = append(lines, "", plain.Line(section.Title))
		lines = append(lines, section.Grid.lines()...)
	}
	for _, note := range r.Notes {
		lines = append(lines, "", "Note: "+plain.Line(note))
	}
	_, err := io.WriteString(w, plain.Text(strings.Join(lines, "\n"))+"\n")
	return err
}
