package report

import (
	"fmt"
	"slices"
	"strings"
)

// Ledger says where one request's time went. It holds ids, and never a prompt.
type Ledger struct {
	ID      string `json:"id"`
	Route   string `json:"route"`
	Arrived Micros `json:"arrived_us"`
	Running bool   `json:"running"`
	// Doing is what the time of a running request goes to now.
	Doing Cause `json:"doing,omitempty"`
	// Status is the HTTP status, or that of the error that ended a stream. It is zero while the request runs.
	Status int `json:"status"`

	// These count from the arrival, and are zero until the thing has happened.
	Submitted  Micros `json:"submitted_us"`
	Started    Micros `json:"started_us"`
	FirstToken Micros `json:"first_token_us"`
	Took       Micros `json:"took_us"`

	Tokens

	// Time adds up to Took.
	Time    Times  `json:"time_us"`
	Cause   Cause  `json:"cause"`
	Flag    string `json:"flag,omitempty"`
	Verdict string `json:"verdict"`

	// LongestGap is the longest time between two tokens, and GapCause its largest cause.
	LongestGap Micros `json:"longest_gap_us,omitempty"`
	GapCause   Cause  `json:"longest_gap_cause,omitempty"`
	// Behind has the ids of up to three requests that ran when it was queued, and Ahead counts those that were queued already.
	Behind []string `json:"behind,omitempty"`
	Ahead  int      `json:"queued_ahead,omitempty"`
	// Holdups names the ranks that it waited for, the longest first.
	Holdups []Holdup `json:"holdups,omitempty"`
	// Stalls has the ids of the first stalls that interrupted it.
	Stalls []string `json:"stalls,omitempty"`
}

// Tokens counts a request's tokens.
type Tokens struct {
	Prompt    int `json:"prompt_tokens"`
	Cached    int `json:"cached_tokens"`
	Generated int `json:"generated_tokens"`
	Drafted   int `json:"drafted_tokens"`
	Accepted  int `json:"accepted_tokens"`
}

// Holdup is time that was lost to one rank.
type Holdup struct {
	Group int    `json:"group"`
	Rank  int    `json:"rank"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	// IsStraggler says that the rank was steadily slow. Otherwise it stood still.
	IsStraggler bool   `json:"straggler,omitempty"`
	Took        Micros `json:"took_us"`
}

// Prose names the rank and what it did.
func (h Holdup) Prose() string {
	what := "stood still"
	if h.IsStraggler {
		what = "is a straggler"
	}
	return fmt.Sprintf("rank %d of group %d (pid %d on host %s), which %s", h.Rank, h.Group, h.PID, h.Host, what)
}

// Ledgers is the body of /debug/requests.
type Ledgers struct {
	Now      Micros   `json:"now_us"`
	Requests []Ledger `json:"requests"` // in order of arrival
}

// Conclude derives Took, Cause, Flag and Verdict from the other fields.
func (l *Ledger) Conclude() {
	l.Took = l.Time.Sum()
	l.Cause = l.Time.Largest()
	l.Flag = l.Cause.Flag()
	advice := l.Cause.Advice()
	if l.Cause == SlowRank && len(l.Holdups) > 0 && l.Holdups[0].IsStraggler {
		l.Flag = "--tensor-split"
		advice = "--tensor-split gives it less"
	}
	whole := l.Took.Prose()
	if l.Running {
		whole += " so far"
	}
	l.Verdict = fmt.Sprintf("%s of its %s went to %s", l.Time[l.Cause].Prose(), whole, l.Explain(l.Cause))
	if advice != "" {
		l.Verdict += "; " + advice
	}
	if l.hasNotableGap() {
		l.Verdict += fmt.Sprintf("; its longest gap between tokens, %s, went to %s", l.LongestGap.Prose(), l.Explain(l.GapCause))
	}
}

// A reader notices a gap of this length in a stream.
const notableGap Micros = 250_000

// hasNotableGap reports a gap that the largest cause does not explain.
func (l *Ledger) hasNotableGap() bool {
	return l.LongestGap >= notableGap && l.GapCause != l.Cause && l.GapCause != Decode
}

// Explain is a cause's prose, with the rank or the requests that this one waited for.
func (l *Ledger) Explain(c Cause) string {
	switch {
	case c == SlowRank && len(l.Holdups) > 0:
		return "waiting for " + l.Holdups[0].Prose()
	case !c.IsQueue() || len(l.Behind) == 0:
		return c.Prose()
	case l.Ahead > 0:
		return fmt.Sprintf("%s, behind %s and %d more in the queue", c.Prose(), strings.Join(l.Behind, ", "), l.Ahead)
	}
	return fmt.Sprintf("%s, behind %s", c.Prose(), strings.Join(l.Behind, ", "))
}

// replyPrefixes are what the protocols put before a request's id in their replies.
var replyPrefixes = []string{"", "cmpl-", "chatcmpl-", "resp_", "msg_", "embd-"}

// Names reports whether a text is a request's id, with or without the prefix that its reply gave it.
func Names(text, id string) bool {
	prefix, found := strings.CutSuffix(text, id)
	return found && slices.Contains(replyPrefixes, prefix)
}
