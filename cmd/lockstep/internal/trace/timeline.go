package trace

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/terminal/plain"
	"github.com/lockstep/lockstep/internal/report"
)

const barCells = 32

var cells = [...]rune{computing: '█', waiting: '░', stopped: 'X'}

// Print writes the verdicts, then a line for each rank in each step.
func (v *View) Print(out io.Writer) error {
	p := newPrinter(out)
	if v.neverStalled && !v.query.selectsSteps() {
		p.line("This server has had no stall since it started.")
		printEarlier(p, v.earlier, v.now)
		p.line("")
	}
	if len(v.ledgers) > 0 {
		printLedger(p, v.ledgers)
	}
	for i := range v.stalls {
		printStall(p, &v.stalls[i])
		p.line("")
	}
	if len(v.matches) == 0 {
		p.line("No step is recorded.")
		return p.flush()
	}
	if first, final := &v.matches[0], &v.matches[len(v.matches)-1]; v.query.Request != "" {
		p.line("request %s: %s over %s", v.query.Request, counted(len(v.matches), "step"), duration(v.end(final)-first.Sent))
	}
	slowest := slices.MaxFunc(v.matches, func(a, b report.Step) int { return cmp.Compare(a.Done-a.Sent, b.Done-b.Sent) })
	// A ledger has said why the request was slow, and its slowest step may have had little to do with that.
	if slowest.Done != 0 && len(v.ledgers) == 0 && (len(v.stalls) == 0 || v.query.Request != "") {
		p.line("%s\n", explain(&slowest, len(v.matches)))
	}
	steps, scale := v.printed(slowest.Number), report.Micros(1)
	for _, step := range steps {
		if !step.Stalled {
			scale = max(scale, v.end(&step)-step.Sent)
		}
	}
	p.line("step\ttokens\ttook\trank\t%s\tcompute\twaited\tlongest phase", drawing("█ compute  ░ waiting  X stopped"))
	severalGroups := slices.ContainsFunc(steps, func(step report.Step) bool { return step.Group != 0 })
	for i := range steps {
		v.printStep(p, &steps[i], scale, severalGroups)
	}
	if hidden := len(v.matches) - len(steps); hidden > 0 {
		p.line("\n%s not shown; see --last, --slowest and --perfetto.", counted(hidden, "more step"))
	}
	return p.flush()
}

// printed cuts a long list down to its end and its stalls, and for a request its slowest step.
func (v *View) printed(slowest uint64) (steps []report.Step) {
	for i, step := range v.matches {
		if v.query.Last > 0 || v.query.Slowest > 0 || i >= len(v.matches)-printedSteps || step.Stalled ||
			step.Number == slowest && (v.query.Request != "" || len(v.stalls) == 0) {
			steps = append(steps, step)
		}
	}
	return steps
}

// explain says where an answered step's time went.
func explain(step *report.Step, among int) string {
	text := fmt.Sprintf("step %d took %s for %s", step.Number, duration(step.Done-step.Sent), counted(step.Tokens, "token"))
	if among > 1 {
		text = fmt.Sprintf("the slowest of %d: %s", among, text)
	}
	switch took := step.Done - step.Sent; {
	case 2*step.Paused > took:
		return text + fmt.Sprintf("; the coordinator was paused for %s of it", duration(step.Paused))
	case step.Holdup != nil:
		return text + fmt.Sprintf("; %s of it went to waiting for %s", duration(step.Holdup.Took), step.Holdup.Prose())
	case len(step.Ranks) == 0:
		return text + "; no rank has reported on it yet"
	}
	busiest := slices.MaxFunc(step.Ranks, func(a, b report.RankStep) int { return cmp.Compare(computeTime(a), computeTime(b)) })
	text += fmt.Sprintf("; rank %d computed for %s", busiest.Rank, duration(computeTime(busiest)))
	if !busiest.Longest.Phase.IsCollective() {
		text += fmt.Sprintf(", %s of it in %s", duration(busiest.Longest.Length()), place(busiest.Longest))
	}
	if idlest := slices.MaxFunc(step.Ranks, func(a, b report.RankStep) int { return cmp.Compare(a.Waited, b.Waited) }); len(step.Ranks) > 1 {
		text += fmt.Sprintf("; rank %d waited %s", idlest.Rank, duration(idlest.Waited))
	}
	return text
}

// lane is one rank's line in a step.
type lane struct {
	rank            int
	spans           []span
	compute, waited report.Micros
	note            string
}

func (v *View) lanes(step *report.Step) (lanes []lane) {
	for _, r := range step.Ranks {
		lanes = append(lanes, accountLane(r, step.Holdup))
	}
	if s := v.stallOf(step); s != nil {
		for i := range s.Ranks {
			if r := &s.Ranks[i]; accountOf(step, r.Rank) == nil {
				lanes = append(lanes, stalledLane(r.Rank, unfinished(s, r, step)))
			}
		}
	}
	slices.SortStableFunc(lanes, func(a, b lane) int { return cmp.Compare(a.rank, b.rank) })
	return lanes
}

// accountLane has only totals to go by, so its bar has the compute first, then the waiting, and then any standstill.
func accountLane(r report.RankStep, holdup *report.Holdup) lane {
	l := lane{rank: r.Rank, compute: computeTime(r), waited: r.Waited, note: fmt.Sprintf("%s (%s)", place(r.Longest), duration(r.Longest.Length()))}
	if holdup != nil && holdup.Rank == r.Rank {
		// A rank does not notice that it is paused, and counts that time under the phase that it was in.
		if 2*r.Longest.Length() < holdup.Took {
			l.note = fmt.Sprintf("STOOD STILL outside its phases (%s)", duration(holdup.Took))
		} else {
			l.note = "STOOD STILL in " + l.note
			if r.Longest.Phase.IsCollective() {
				l.waited -= r.Longest.Length()
			} else {
				l.compute -= r.Longest.Length()
			}
		}
	}
	computed := r.Start + l.compute
	l.spans = []span{
		{report.Segment{Start: r.Start, End: computed}, computing},
		{report.Segment{Start: computed, End: computed + l.waited}, waiting},
		{report.Segment{Start: computed + l.waited, End: r.End}, stopped},
	}
	return l
}

func stalledLane(rank int, spans []span) lane {
	l := lane{rank: rank, spans: spans, note: "not in this step"}
	for _, s := range spans {
		switch l.note = fmt.Sprintf("%s (%s)", place(s.Segment), duration(s.Length())); s.activity {
		case computing:
			l.compute += s.Length()
		case waiting:
			l.waited += s.Length()
		case stopped:
			l.note = "STOPPED in " + l.note
		}
	}
	return l
}

// printStep draws a stalled step to its own scale, which would leave nothing of the others.
func (v *View) printStep(p printer, step *report.Step, scale report.Micros, withGroup bool) {
	number, tokens, took := strconv.FormatUint(step.Number, 10), strconv.Itoa(step.Tokens), duration(v.end(step)-step.Sent)
	if withGroup {
		number += fmt.Sprintf(" (group %d)", step.Group)
	}
	if v.stallOf(step) != nil {
		scale = max(1, v.end(step)-step.Sent)
	} else if step.Done == 0 {
		took = "unanswered"
	}
	lanes := v.lanes(step)
	if len(lanes) == 0 {
		p.line("%s\t%s\t%s\t\t\t\t\tno rank has reported on it", number, tokens, took)
	}
	for _, l := range lanes {
		if step.Paused > 0 && number != "" {
			l.note += fmt.Sprintf("; COORDINATOR PAUSED (%s)", duration(step.Paused))
		}
		compute, waited := duration(l.compute), duration(l.waited)
		if l.compute+l.waited == 0 { // the rank did not say
			compute, waited = "?", "?"
		}
		p.line("%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s", number, tokens, took, l.rank, bar(l.spans, step.Sent, scale), compute, waited, l.note)
		number, tokens, took = "", "", ""
	}
}

// bar gives each cell the activity that fills most of it.
func bar(spans []span, from, scale report.Micros) drawing {
	var text strings.Builder
	width := float64(scale) / barCells
	for cell := range barCells {
		var filled [len(cells)]float64
		for _, s := range spans {
			filled[s.activity] += max(0, min(float64(s.End-from), float64(cell+1)*width)-max(float64(s.Start-from), float64(cell)*width))
		}
		if most := slices.Max(filled[:]); most > 0 {
			text.WriteRune(cells[slices.Index(filled[:], most)])
		} else {
			text.WriteByte(' ')
		}
	}
	return drawing(text.String())
}

// PrintStacks writes the goroutine stacks that the view's stalls hold.
func (v *View) PrintStacks(out io.Writer) error {
	var text strings.Builder
	for _, s := range v.stalls {
		if s.Stacks != "" {
			fmt.Fprintf(&text, "\n== the coordinator ==\n%s\n", s.Stacks)
		}
		for _, r := range s.Ranks {
			fmt.Fprintf(&text, "\n== rank %d ==\n%s\n", r.Rank, cmp.Or(r.Stacks, "It did not answer."))
		}
	}
	_, err := io.WriteString(out, cmp.Or(plain.Text(text.String()), "\nOnly a stall has stacks.\n"))
	return err
}
