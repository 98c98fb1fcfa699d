package model

import "github.com/lockstep/lockstep/internal/engine/device"

// recurrence is a Gated DeltaNet: output(recur(input(norm(x)))).
type recurrence struct {
	input  mixerInput
	delta  device.Recurrence
	output mixerOutput
}

func (r *recurrence) forward(s *step, x device.Tensor, _ shared, out *selection) (partial, error) {
	heads, err := r.input.project(s, x, &s.all)
	if err != nil {
		return partial{}, err
	}
	mixed := s.scratch.Tensor(s.all.count, r.output.widths[s.mode.shard])
	s.dev.Recur(mixed, heads, &r.delta, s.stateRuns)
	if out.count < s.all.count {
		wanted := s.scratch.Tensor(out.count, mixed.Width())
		s.dev.Gather(wanted, mixed, s.wantedRows)
		mixed = wanted
	}
	return r.output.project(s, mixed, out)
}
