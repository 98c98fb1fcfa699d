package report

import "time"

// Status is the body of /debug/status.
type Status struct {
	Version string    `json:"version"`
	Model   string    `json:"model"`
	Started time.Time `json:"started"`
	Now     Micros    `json:"now_us"`
	Healthy bool      `json:"healthy"`
	Problem string    `json:"problem,omitempty"` // why it is not
	// Degraded lists what the cluster lacks, whether or not it serves.
	Degraded []string `json:"degraded,omitempty"`
	// Leader is set only with failover. Standbys has the other coordinators that could lead.
	Leader   *Leader       `json:"leader,omitempty"`
	Standbys []Coordinator `json:"standbys,omitempty"`

	JoinCommand string `json:"join_command,omitempty"`

	// Settings has the flags that bear on speed, by their names.
	Settings map[string]string `json:"settings,omitempty"`

	Groups   []Group   `json:"groups"`
	Spares   []Worker  `json:"spares"`   // workers that are in no group
	Refusals []Refusal `json:"refusals"` // newest last

	Running  int `json:"running"` // sequences
	Waiting  int `json:"waiting"`
	MaxQueue int `json:"max_queue"`

	Totals      Totals    `json:"totals"`
	Time        Times     `json:"time_us,omitempty"` // of the requests that have ended
	Speculation []Drafter `json:"speculation,omitempty"`
	Tiers       []Tier    `json:"tiers,omitempty"` // fastest first
}

// Coordinator is a process of `lockstep serve`.
type Coordinator struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
}

// Leader is the coordinator that holds the lease, or that held it last. The term rises with each change.
type Leader struct {
	Coordinator
	Term uint64 `json:"term"`
}

// Drafter counts the tokens that one drafter has guessed since the start.
type Drafter struct {
	Name     string `json:"name"`
	Drafted  int64  `json:"drafted"`
	Accepted int64  `json:"accepted"`
	Off      string `json:"off,omitempty"` // why it was switched off
}

// Totals count from the start.
type Totals struct {
	Requests        int64 `json:"requests"`
	Refused         int64 `json:"refused"`
	PromptTokens    int64 `json:"prompt_tokens"`
	CachedTokens    int64 `json:"cached_tokens"`
	GeneratedTokens int64 `json:"generated_tokens"`
	Preemptions     int64 `json:"preemptions"`
	Steps           int64 `json:"steps"`
	Stalls          int64 `json:"stalls"`
	DroppedFrames   int64 `json:"dropped_frames"` // damaged or oversized
	Goroutines      int   `json:"goroutines"`
}

// GroupState is where a group is in its life.
type GroupState string

// The states.
const (
	Waiting GroupState = "waiting" // for workers
	Loading GroupState = "loading"
	Ready   GroupState = "ready"
	Fencing GroupState = "fencing" // a stall is being recorded
)

// Group is one copy of the model.
type Group struct {
	Group       int        `json:"group"`
	Prefill     bool       `json:"prefill,omitempty"` // it only computes long prompts
	Epoch       uint64     `json:"epoch"`
	State       GroupState `json:"state"`
	Breaker     string     `json:"breaker"` // closed, half-open or open
	Layout      string     `json:"layout"`
	WantedRanks int        `json:"wanted_ranks"` // more than it has while it is degraded
	Collectives string     `json:"collectives,omitempty"`
	LastFault   string     `json:"last_fault,omitempty"`
	Ranks       []Rank     `json:"ranks"`
	Running     int        `json:"running"`
	Waiting     int        `json:"waiting"`
	Pages       int        `json:"pages"`
	PagesInUse  int        `json:"pages_in_use"`
	// These count the pages of the layers with a sliding window, if the group keeps those apart.
	WindowPages      int `json:"window_pages,omitempty"`
	WindowPagesInUse int `json:"window_pages_in_use,omitempty"`
	// A model with recurrent state has slots for so many running sequences, and for so many checkpoints.
	States          int `json:"states,omitempty"`
	Checkpoints     int `json:"checkpoints,omitempty"`
	CheckpointsKept int `json:"checkpoints_kept,omitempty"`
}

// Rank is a worker's part in a group.
type Rank struct {
	Rank int `json:"rank"`
	Worker
	Position
	// Straggler is set while the others steadily wait for this rank: its compute time over theirs.
	Straggler float64 `json:"straggler,omitempty"`
	// SharesMemoryWith lists the ranks to which its direct links go through shared memory. The others are TCP.
	SharesMemoryWith []int `json:"shares_memory_with,omitempty"`
}

// Worker is a process that has joined.
type Worker struct {
	ID    string `json:"id"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Local bool   `json:"local"` // a child of the coordinator
	CPU   string `json:"cpu"`
	ISA   string `json:"isa"`
	// Device starts with cpu or vulkan.
	Device      string `json:"device"`
	Threads     int    `json:"threads"`
	FreeBytes   int64  `json:"free_bytes"`
	HeardAgo    Micros `json:"heard_ago_us"`
	ClockOffset Micros `json:"clock_offset_us"`
	BackoffLeft Micros `json:"backoff_left_us,omitempty"` // it keeps failing, and is not used for this long

	Version string `json:"version"`
	// ResidentBytes is the memory of its process, if it reports that.
	ResidentBytes int64 `json:"resident_bytes,omitempty"`
	// Loaded says that it holds a rank's weights. Leaving says that it has been drained or told to stop.
	Loaded  bool `json:"loaded,omitempty"`
	Leaving bool `json:"leaving,omitempty"`
}

// IsAvailable reports whether a spare could be given a rank now.
func (w *Worker) IsAvailable() bool {
	return !w.Leaving && w.BackoffLeft == 0 && w.HeardAgo.Duration() < time.Second
}

// Refusal is a worker that was turned away.
type Refusal struct {
	Time   time.Time `json:"time"`
	Host   string    `json:"host"`
	PID    int       `json:"pid"`
	Reason string    `json:"reason"`
}
