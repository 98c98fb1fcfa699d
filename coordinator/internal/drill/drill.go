// Package drill reads --inject, and puts the fault that it asks for into the right step.
package drill

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

const example = "rank=1,step=50,layer=7,phase=mlp-allreduce"

// Drill is a fault that the user has asked for. It travels in the step's frame, so the worker that replaces the drilled one is spared.
type Drill struct {
	wire.Drill
	group, step int // a negative group is any
	token       int // fires in every step that computes this token; negative for none
	layout      layout.Layout
}

// At is the drill for a step, if it has one. It is put off while steps lack its phase. A slow rank stays slow from its step on.
func (d *Drill) At(group int, step *wire.Step) *wire.Drill {
	if d == nil || d.group >= 0 && group != d.group {
		return nil
	}
	if !d.happensIn(step) {
		if step.Number == uint64(d.step) {
			d.step++
		}
		return nil
	}
	fires := step.Number == uint64(d.step) || d.Action == wire.Slow && step.Number > uint64(d.step)
	if d.token >= 0 {
		fires = slices.ContainsFunc(step.Chunks, func(c wire.Chunk) bool { return slices.Contains(c.Tokens, int32(d.token)) })
	}
	if !fires {
		return nil
	}
	return &d.Drill
}

// happensIn reports whether the step has the drill's phase, with a part to spoil if it needs one.
func (d *Drill) happensIn(step *wire.Step) bool {
	switch d.Phase {
	case fault.HeadsAllToAll, fault.TokensAllToAll, fault.HiddenGather:
		return step.Ulysses
	case fault.AttentionAllReduce, fault.MLPAllReduce:
		return !d.spoilsFrames() || d.layout.Tensor > 1 || !step.Ulysses
	case fault.Logits, fault.LogitsGather, fault.Sample:
		return slices.ContainsFunc(step.Chunks, func(c wire.Chunk) bool { return c.Rows() > 0 || c.Pool != nil })
	}
	// A step without chunks only moves pages.
	return len(step.Chunks) > 0
}

func (d *Drill) spoilsFrames() bool { return d.Action == wire.Drop || d.Action == wire.Mismatch }

// Parse returns nil for an empty text. The first so many groups have the layout l, and can be drilled.
func Parse(text string, groups int, l layout.Layout, shifts bool, shape layout.Shape) (*Drill, error) {
	if text == "" {
		return nil, nil
	}
	d := &Drill{Drill: wire.Drill{Layer: fault.NoLayer, Phase: fault.MLP, Action: wire.Stall}, group: -1, token: -1, layout: l}
	numbers := map[string]*int{"group": &d.group, "rank": &d.Rank, "step": &d.step, "token": &d.token, "layer": &d.Layer}
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		var err error
		switch number := numbers[key]; {
		case number != nil:
			if *number, err = strconv.Atoi(value); err != nil || *number < 0 {
				err = fmt.Errorf("%s must be a whole number, not %q", key, value)
			}
		case key == "phase":
			err = d.Phase.UnmarshalText([]byte(value))
		case key == "action":
			d.Action = wire.DrillAction(value)
		default:
			err = fmt.Errorf("unknown key %q; the keys are rank, step, layer, phase, action, token and group, as in %s", key, example)
		}
		if err != nil {
			return nil, fmt.Errorf("--inject: %w", err)
		}
	}
	if err := d.complete(groups, shifts, shape); err != nil {
		return nil, fmt.Errorf("--inject: %w", err)
	}
	return d, nil
}

// complete refuses a drill that would never fire.
func (d *Drill) complete(groups int, shifts bool, shape layout.Shape) error {
	l := d.layout
	if d.token < 0 {
		d.group = max(d.group, 0)
	}
	if d.group >= groups || d.Rank >= l.Ranks() {
		return fmt.Errorf("there is no rank %d in group %d: the server has %s of %s", d.Rank, max(d.group, 0), host.Plural(groups, "group"), host.Plural(l.Ranks(), "rank"))
	}
	layers := l.Owned(shape, d.Rank).Layers
	inLayer := d.Phase >= fault.QKV && d.Phase <= fault.MLPAllReduce
	if inLayer && d.Layer == fault.NoLayer {
		d.Layer = layers.From
	}
	switch {
	case (d.step == 0) == (d.token < 0):
		return errors.New("give either step (from 1) or token, as in " + example)
	case !slices.Contains([]wire.DrillAction{wire.Stall, wire.Crash, wire.Slow, wire.Drop, wire.Mismatch, wire.HangGPU, wire.LoseGPU}, d.Action):
		return fmt.Errorf("unknown action %q; the actions are stall, crash, slow, drop, mismatch, gpu-hang and gpu-lost", d.Action)
	case !occurs(d.Phase, l, d.Rank):
		return fmt.Errorf("rank %d has no phase %s in a step of the layout %s", d.Rank, d.Phase, l)
	case inLayer && !layers.Has(d.Layer):
		return fmt.Errorf("rank %d has the layers %d to %d, not %d", d.Rank, layers.From, layers.To-1, d.Layer)
	case !inLayer && d.Layer != fault.NoLayer:
		return fmt.Errorf("the phase %s is in no layer: leave layer out", d.Phase)
	case d.spoilsFrames() && !sends(d.Phase, l, shifts, d.Rank):
		return fmt.Errorf("the action %s needs a collective in which rank %d sends, such as phase=mlp-allreduce with -tp 2", d.Action, d.Rank)
	}
	return nil
}

// Fits refuses a drill that the served model would never fire.
func (d *Drill) Fits(vocab int, neuralDrafter bool) error {
	switch {
	case d == nil:
	case d.token >= vocab:
		return fmt.Errorf("--inject: the model has the tokens 0 to %d, not %d", vocab-1, d.token)
	case d.Phase == fault.Draft && !neuralDrafter:
		return errors.New("--inject: the phase draft needs a draft model or a speculator in --speculative-config")
	}
	return nil
}

// NeedsDraws reports whether the drill's phase occurs only in a model that generates.
func (d *Drill) NeedsDraws() bool {
	return d != nil && (d.Phase == fault.LogitsGather || d.Phase == fault.Sample)
}

func sends(phase fault.Phase, l layout.Layout, shifts bool, rank int) bool {
	switch phase {
	case fault.AttentionAllReduce, fault.MLPAllReduce:
		return l.Tensor > 1 || shifts
	case fault.LogitsGather:
		return rank != l.Sampler()
	}
	return phase.IsCollective() && phase != fault.StageReceive
}

func occurs(phase fault.Phase, l layout.Layout, rank int) bool {
	stage, _, _ := l.Place(rank)
	first, last, split := stage == 0, stage == l.Stages-1, l.Tensor*l.Sequence > 1
	switch phase {
	case fault.Idle, fault.Load, fault.Link:
		return false
	case fault.Embed:
		return first
	case fault.EmbedGather:
		return first && split
	case fault.StageReceive:
		return !first
	case fault.StageSend:
		return !last
	case fault.HeadsAllToAll, fault.TokensAllToAll:
		return l.Sequence > 1
	case fault.HiddenGather:
		return last && l.Sequence > 1
	case fault.Logits:
		return last
	case fault.LogitsGather:
		return last && split
	case fault.Sample, fault.Draft:
		return rank == l.Sampler()
	}
	return true
}
