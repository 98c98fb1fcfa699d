package trace

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// safe is text from a server or a file on one line, with nothing that a terminal would obey.
func safe(text string) string { return plain.Line(text) }

// printer aligns columns, and passes every string through safe.
type printer struct{ table *tabwriter.Writer }

func newPrinter(out io.Writer) printer { return printer{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

// line writes a line, whose format separates columns by tabs. Any failure shows in flush.
func (p printer) line(format string, args ...any) {
	for i, arg := range args {
		switch arg := arg.(type) {
		case drawing:
		case string:
			args[i] = safe(arg)
		case fmt.Stringer:
			args[i] = safe(arg.String())
		}
	}
	fmt.Fprintf(p.table, format+"\n", args...)
}

// drawing is text of our own, whose spaces matter.
type drawing string

func (p printer) flush() error { return p.table.Flush() }

func duration(m report.Micros) string { return m.Prose() }

func offset(m report.Micros) string {
	if m < 0 {
		return "-" + duration(-m)
	}
	return "+" + duration(m)
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func place(s report.Segment) string {
	switch {
	case s.Phase == fault.Idle:
		return "an unknown place"
	case s.Layer == fault.NoLayer:
		return s.Phase.Prose()
	}
	return fmt.Sprintf("layer %d, %s", s.Layer, s.Phase.Prose())
}

func doing(at report.Position) string {
	if at.WaitingFor != fault.NoRank {
		return fmt.Sprintf("%s, waiting for rank %d", at.Site, at.WaitingFor)
	}
	return at.String()
}

func listed(items []string, most int) string {
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
