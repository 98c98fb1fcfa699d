package fault

import (
	"fmt"
	"slices"
	"strings"
)

// Phase is a part of a rank's work. Within a layer, phases are declared in the order in which they run.
type Phase uint8

// The phases. Those that wait for another rank are collectives.
const (
	Idle Phase = iota
	Load
	Link
	Embed
	EmbedGather
	StageReceive
	QKV
	HeadsAllToAll
	Attention
	TokensAllToAll
	AttentionOutput
	AttentionAllReduce
	MLP
	MLPAllReduce
	StageSend
	HiddenGather
	Logits
	LogitsGather
	Sample
	Draft
)

type phaseInfo struct {
	name, prose string
	collective  bool
}

var phases = []phaseInfo{
	Idle:               {"idle", "idle", false},
	Load:               {"load", "loading weights", false},
	Link:               {"link", "linking to its peers", false},
	Embed:              {"embed", "embedding", false},
	EmbedGather:        {"embed-gather", "embedding gather", true},
	StageReceive:       {"stage-receive", "pipeline receive", true},
	QKV:                {"qkv", "QKV projection", false},
	HeadsAllToAll:      {"heads-alltoall", "all-to-all before attention", true},
	Attention:          {"attention", "attention", false},
	TokensAllToAll:     {"tokens-alltoall", "all-to-all after attention", true},
	AttentionOutput:    {"attention-output", "attention output projection", false},
	AttentionAllReduce: {"attention-allreduce", "attention all-reduce", true},
	MLP:                {"mlp", "MLP", false},
	MLPAllReduce:       {"mlp-allreduce", "MLP all-reduce", true},
	StageSend:          {"stage-send", "pipeline send", true},
	HiddenGather:       {"hidden-gather", "hidden-state gather", true},
	Logits:             {"logits", "output head", false},
	LogitsGather:       {"logits-gather", "logits gather", true},
	Sample:             {"sample", "sampling", false},
	Draft:              {"draft", "drafting", false},
}

// Phases lists them all.
func Phases() []Phase {
	all := make([]Phase, len(phases))
	for i := range all {
		all[i] = Phase(i)
	}
	return all
}

func (p Phase) info() phaseInfo {
	if int(p) >= len(phases) {
		return phaseInfo{name: "unknown", prose: "an unknown phase"}
	}
	return phases[p]
}

// String is the phase's name in flags, frames and reports.
func (p Phase) String() string { return p.info().name }

// Prose is the phase's name in a sentence.
func (p Phase) Prose() string { return p.info().prose }

// IsCollective reports whether the phase exchanges data with other ranks.
func (p Phase) IsCollective() bool { return p.info().collective }

// MarshalText writes the name, so that stored reports do not depend on the numbering.
func (p Phase) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads a name written by MarshalText.
func (p *Phase) UnmarshalText(text []byte) error {
	i := slices.IndexFunc(phases, func(info phaseInfo) bool { return info.name == string(text) })
	if i < 0 {
		names := make([]string, len(phases))
		for i, info := range phases {
			names[i] = info.name
		}
		return fmt.Errorf("unknown phase %q; the phases are %s", text, strings.Join(names, ", "))
	}
	*p = Phase(i)
	return nil
}

// NoLayer is the layer of work that comes before or after the transformer layers.
const NoLayer = -1

// Site is a place in a rank's work. Step is zero outside a step.
type Site struct {
	Step  uint64 `json:"step"`
	Layer int    `json:"layer"`
	Phase Phase  `json:"phase"`
}

// Counterpart is where the other side of a collective is. It differs only between pipeline stages.
func (s Site) Counterpart() Site {
	switch s.Phase {
	case StageReceive:
		s.Phase = StageSend
	case StageSend:
		s.Phase = StageReceive
	}
	return s
}

func (s Site) String() string {
	switch {
	case s.Step == 0:
		return s.Phase.Prose()
	case s.Phase == Idle:
		return fmt.Sprintf("step %d", s.Step)
	case s.Layer == NoLayer:
		return fmt.Sprintf("step %d, %s", s.Step, s.Phase.Prose())
	}
	return fmt.Sprintf("step %d, layer %d, %s", s.Step, s.Layer, s.Phase.Prose())
}
