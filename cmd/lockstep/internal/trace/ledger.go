package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/report"
)

// A summary of times has this many causes.
const summarizedCauses = 4

// ledgers returns the ledgers with an id, oldest first. A server from before ledgers has none.
func (s Server) ledgers(ctx context.Context, id string) ([]report.Ledger, error) {
	var found report.Ledgers
	err := s.getJSON(ctx, "/debug/requests?id="+url.QueryEscape(id), &found)
	if errors.Is(err, errNoRoute) {
		return nil, nil
	}
	return found.Requests, err
}

// PrintSlowRequests lists the n slowest of the server's running and recent requests.
func (s Server) PrintSlowRequests(ctx context.Context, out io.Writer, n int) error {
	var found report.Ledgers
	err := s.getJSON(ctx, "/debug/requests?slowest="+strconv.Itoa(n), &found)
	if errors.Is(err, errNoRoute) {
		return fmt.Errorf("%s keeps no ledgers of requests: it is an older Lockstep, or another server", s.URL())
	} else if err != nil {
		return err
	}
	p := newPrinter(out)
	if len(found.Requests) == 0 {
		p.line("This server has had no request.")
		return p.flush()
	}
	slices.SortStableFunc(found.Requests, func(a, b report.Ledger) int { return cmp.Compare(b.Took, a.Took) })
	p.line("request\tarrived\ttook\tverdict")
	for i := range found.Requests {
		l := &found.Requests[i]
		p.line("%s\t%s ago\t%s\t%s", l.ID, duration(found.Now-l.Arrived), duration(l.Took), l.Verdict)
	}
	return p.flush()
}

// printLedger shows the newest of the ledgers that have one id.
func printLedger(p printer, ledgers []report.Ledger) {
	l := &ledgers[len(ledgers)-1]
	p.line("%s\n", l.Verdict)
	state := fmt.Sprintf("status %d", l.Status)
	if l.Running {
		state = "still running: " + l.Explain(l.Doing)
	}
	p.line("request\t%s, %s, %s", l.ID, l.Route, state)
	if len(ledgers) > 1 {
		p.line("\tthis is the newest of %d with that id", len(ledgers))
	}
	if l.Submitted > 0 {
		p.line("tokens\t%s", describeTokens(l.Tokens))
	}
	if l.FirstToken > 0 {
		p.line("first token\tafter %s", duration(l.FirstToken))
	}
	if l.LongestGap > 0 {
		p.line("longest gap\t%s: %s", duration(l.LongestGap), l.Explain(l.GapCause))
	}
	for _, h := range l.Holdups {
		p.line("waited\t%s for %s", duration(h.Took), h.Prose())
	}
	p.line("\ntime\tshare\t\twent to")
	for _, cause := range l.Time.Ranked() {
		share := float64(l.Time[cause]) / float64(max(1, l.Took))
		filled := min(barCells, max(0, int(share*barCells+0.5)))
		p.line("%s\t%.0f%%\t%s\t%s", duration(l.Time[cause]), 100*share, drawing(strings.Repeat("█", filled)), cause.Prose())
	}
	p.line("")
}

func describeTokens(t report.Tokens) string {
	text := fmt.Sprintf("%d in the prompt, %d of those from the cache; %d generated", t.Prompt, t.Cached, t.Generated)
	if t.Drafted > 0 {
		text += fmt.Sprintf(", %d of %d drafts accepted", t.Accepted, t.Drafted)
	}
	return text
}

// summarize lists the largest causes with their shares.
func summarize(times report.Times) string {
	var parts []string
	for _, cause := range times.Ranked() {
		if percent := 100 * times[cause] / max(1, times.Sum()); percent > 0 && len(parts) < summarizedCauses {
			parts = append(parts, fmt.Sprintf("%d%% %s", percent, cause.Prose()))
		}
	}
	return strings.Join(parts, "; ")
}
