package report

import (
	"cmp"
	"slices"
)

// Cause is what a stretch of a request's time went to. In JSON it is its name.
type Cause uint8

// The causes, in the order in which a request usually meets them.
const (
	// NoCause also stands for a cause that only a later release knows.
	NoCause Cause = iota
	Reading
	QueueSeqs
	QueueKV
	QueueCompute
	QueuePrefix
	Restoring
	Prefill
	Decode
	OtherRequests
	Preempted
	Grammar
	SlowRank
	CoordinatorPaused
	Recovery
	SlowClient
	Replying
	Relayed
	// CauseLimit is the length of an array that is indexed by cause.
	CauseLimit
)

// The advice of a cause is a clause that names its flag, if it has one.
var causes = [CauseLimit]struct{ name, prose, flag, advice string }{
	NoCause: {"unknown", "an unknown cause", "", ""},
	Reading: {"reading", "reading and tokenizing", "", ""},
	QueueSeqs: {"queue_seqs", "waiting in the queue for a place", "--max-num-seqs",
		"a higher --max-num-seqs runs more at once"},
	QueueKV: {"queue_kv", "waiting in the queue for KV memory", "--kv-cache-memory-bytes",
		"a higher --kv-cache-memory-bytes holds more at once"},
	QueueCompute: {"queue_compute", "waiting in the queue for room in a step", "--max-num-batched-tokens",
		"a step is bounded by --max-num-batched-tokens and by the ranks' speed"},
	QueuePrefix: {"queue_prefix", "waiting for another request to compute the same prefix", "", ""},
	Restoring: {"restoring", "restoring its KV from a store", "--kv-store",
		"a faster --kv-store in front would shorten that"},
	Prefill: {"prefill", "computing its prompt", "--tensor-parallel-size",
		"more ranks (--tensor-parallel-size) or a cached prefix would shorten that"},
	Decode: {"decode", "generating its tokens", "--speculative-config",
		"better drafts (--speculative-config) or smaller weights would shorten that"},
	OtherRequests: {"other_requests", "other requests' tokens in its steps", "--max-num-seqs",
		"a lower --max-num-seqs shortens steps, and more replicas share the load"},
	Preempted: {"preempted", "preemption, and computing its tokens again", "--kv-cache-memory-bytes",
		"a higher --kv-cache-memory-bytes holds more at once"},
	Grammar: {"grammar", "its grammar", "", "a simpler schema or pattern would shorten that"},
	SlowRank: {"rank", "waiting for a rank", "--stall-timeout",
		"a rank that stops is replaced after --stall-timeout"},
	CoordinatorPaused: {"coordinator_paused", "a pause of the coordinator", "",
		"its process was stopped, swapped out or short of CPU"},
	Recovery: {"recovery", "recovery, and computing its tokens again", "--local-workers",
		"a spare worker (--local-workers) or another replica would shorten that"},
	SlowClient: {"slow_client", "waiting for its client to send or to read", "", ""},
	Replying:   {"replying", "writing its reply", "", ""},
	Relayed:    {"relayed", "the leading coordinator, whose ledger has the causes", "", ""},
}

// Causes lists them all.
var Causes = func() (all []Cause) {
	for c := Reading; c < CauseLimit; c++ {
		all = append(all, c)
	}
	return all
}()

// String is the cause's name in JSON, in the log and in metrics.
func (c Cause) String() string { return causes[c].name }

// Prose completes the sentence "The time went to".
func (c Cause) Prose() string { return causes[c].prose }

// Flag is the flag of `lockstep serve` that bears on the cause, or empty.
func (c Cause) Flag() string { return causes[c].flag }

// Advice is a clause that says what would help, or empty.
func (c Cause) Advice() string { return causes[c].advice }

// IsQueue reports a cause for which a request has not started.
func (c Cause) IsQueue() bool { return c >= QueueSeqs && c <= QueuePrefix }

// IsDisturbance reports a cause that is a fault of the server, and says nothing of its load.
func (c Cause) IsDisturbance() bool { return c == CoordinatorPaused || c == Recovery }

// MarshalText writes the name.
func (c Cause) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText reads a name. One that it does not know is NoCause.
func (c *Cause) UnmarshalText(text []byte) error {
	*c = NoCause
	for _, known := range Causes {
		if known.String() == string(text) {
			*c = known
		}
	}
	return nil
}

// Times is time by cause. A cause without any is left out.
type Times map[Cause]Micros

// Sum adds up all causes.
func (t Times) Sum() (sum Micros) {
	for _, took := range t {
		sum += took
	}
	return sum
}

// Ranked lists the causes, the largest first.
func (t Times) Ranked() []Cause {
	ranked := make([]Cause, 0, len(t))
	for c := range t {
		ranked = append(ranked, c)
	}
	slices.SortFunc(ranked, func(a, b Cause) int { return cmp.Or(cmp.Compare(t[b], t[a]), cmp.Compare(a, b)) })
	return ranked
}

// Largest is NoCause if there is no time.
func (t Times) Largest() Cause {
	if len(t) == 0 {
		return NoCause
	}
	return t.Ranked()[0]
}
