// Package fault holds the one error that says which rank failed, where and why.
// HTTP errors, log lines, spans, breakers and stall reports all read that value.
package fault

import (
	"fmt"
	"strings"
)

// Cause says why a rank stopped. It is a sentinel for errors.Is, and its value is its code in frames and reports.
type Cause string

// The causes.
const (
	ProcessGone  Cause = "process_gone"
	Frozen       Cause = "frozen"
	Stuck        Cause = "stuck_in_compute"
	LinkLost     Cause = "link_lost"
	FrameLost    Cause = "frame_lost"
	Mismatch     Cause = "collective_mismatch"
	NATSDown     Cause = "nats_down"
	Refused      Cause = "refused"
	LoopStuck    Cause = "coordinator_stuck"
	DeviceFailed Cause = "device_failed"
)

// Causes lists them all.
var Causes = []Cause{ProcessGone, Frozen, Stuck, LinkLost, FrameLost, Mismatch, NATSDown, Refused, LoopStuck, DeviceFailed}

func (c Cause) Error() string {
	switch c {
	case ProcessGone:
		return "its process is gone"
	case Frozen:
		return "its process is frozen"
	case Stuck:
		return "it is alive but makes no progress"
	case LinkLost:
		return "the link to it is lost"
	case FrameLost:
		return "a frame was lost"
	case Mismatch:
		return "the ranks disagree about a collective"
	case NATSDown:
		return "NATS is down"
	case Refused:
		return "it cannot serve"
	case DeviceFailed:
		return "its GPU has failed"
	case LoopStuck:
		return "the coordinator's step loop is stuck"
	}
	return string(c)
}

// NoRank is the rank of a fault for which no worker is to blame.
const NoRank = -1

// Error names the rank at fault, which is not always the one that noticed.
type Error struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	Site
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail,omitempty"`
}

func (e *Error) Unwrap() error { return e.Cause }

func (e *Error) Error() string {
	var text strings.Builder
	if e.Rank != NoRank {
		fmt.Fprintf(&text, "rank %d", e.Rank)
		if e.Host != "" {
			fmt.Fprintf(&text, " on host %s", e.Host)
		}
		if e.Step == 0 {
			fmt.Fprintf(&text, " stopped while %s: ", e.Site)
		} else {
			fmt.Fprintf(&text, " stopped in %s: ", e.Site)
		}
	}
	text.WriteString(e.Cause.Error())
	if e.Detail != "" {
		fmt.Fprintf(&text, " (%s)", e.Detail)
	}
	return text.String()
}

// String keeps fmt from printing only the embedded site.
func (e *Error) String() string { return e.Error() }
