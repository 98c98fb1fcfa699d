package report

import (
	"time"

	"github.com/lockstep/lockstep/internal/fault"
)

// StallVersion is the version of the stored form of a Stall.
const StallVersion = 1

// Stall is the report that a stall leaves. It holds request ids, never prompts.
type Stall struct {
	Version int       `json:"version"`
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Verdict string    `json:"verdict"`
	fault.Error
	// PositionAge is set where the culprit's place is known only from a heartbeat of that age.
	PositionAge Micros `json:"position_age_us,omitempty"`

	Group    int         `json:"group"`
	Epoch    uint64      `json:"epoch"`
	Layout   string      `json:"layout"`
	Requests []string    `json:"requests"` // those in the unanswered steps
	Ranks    []StallRank `json:"ranks"`
	Steps    []Step      `json:"steps"` // the group's last, oldest first
	// Stacks are the coordinator's, if it is the one that stalled.
	Stacks string `json:"stacks,omitempty"`

	// These are set only in a server's answers, and not in files. Path is the report's file on the server's host.
	Path string `json:"path,omitempty"`
	// Earlier says that the server found it in its folder: it is another process's, or too old to be in memory.
	Earlier bool `json:"earlier,omitempty"`
}

// Brief is the report without its evidence.
func (s *Stall) Brief() Stall {
	brief := *s
	brief.Requests = nil
	brief.Ranks = nil
	brief.Steps = nil
	brief.Stacks = ""
	return brief
}

// StallRank is what one rank was doing when the stall was declared.
type StallRank struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Answered is false if the position is that of its last heartbeat, at HeardAt.
	Answered bool   `json:"answered"`
	HeardAt  Micros `json:"heard_at_us"`
	Position
	ClockOffset Micros    `json:"clock_offset_us"`    // its clock less the coordinator's; already applied
	Segments    []Segment `json:"segments,omitempty"` // of its current or last step, without the phase that it is in
	Stacks      string    `json:"stacks,omitempty"`
}

// Stalls is the body of /debug/stalls.
type Stalls struct {
	Stalls []Stall `json:"stalls"` // newest last
}
