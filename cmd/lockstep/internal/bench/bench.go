// Package bench tests an inference server under rising load. It is an ordinary HTTP client.
package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/internal/host"
)

// run is one load test.
type run struct {
	*Config
	servers []*server
	supply  *supply
	notes   *notes
}

// notes are remarks for the report, each kept once.
type notes []string

func (n *notes) add(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(*n, text) {
		*n = append(*n, text)
	}
}

// level is a server and a load to put on it.
type level struct {
	server *server
	load   float64
}

// Run tests the targets in turn at each level, so that a change in the machine's speed falls on all alike.
// It returns an error only if the test cannot start; when ctx ends, the report holds what was measured.
func Run(ctx context.Context, cfg Config) (*report.Report, error) {
	r := &run{Config: &cfg, supply: &supply{Config: &cfg, budget: 1}, notes: new(notes)}
	started := time.Now()
	if err := r.supply.check(); err != nil {
		return nil, err
	}
	if file := cfg.file(); file != nil {
		*r.notes = slices.Clone(file.Notes)
	}
	defer func() {
		for _, s := range r.servers {
			s.client.Close()
		}
	}()
	if err := r.connect(ctx); ctx.Err() != nil {
		return nil, report.Interrupted
	} else if err != nil {
		return nil, err
	}
	for ctx.Err() == nil && r.step(ctx) {
	}
	for _, s := range r.servers {
		s.result.Unfinished = r.whyUnfinished(ctx, s)
		s.result.Conclude()
	}
	r.narrowKnees(ctx)
	result := &report.Report{
		Version: report.Version, Tester: host.Version(), Started: started.Truncate(time.Second), Settings: cfg.Settings(),
		Interrupted: ctx.Err() != nil, Notes: *r.notes,
	}
	for _, s := range r.servers {
		result.Servers = append(result.Servers, s.result)
	}
	return result, nil
}

// connect finds every server before it warms any, so that a wrong address fails at once.
func (r *run) connect(ctx context.Context) error {
	for _, target := range r.Targets {
		s, err := findServer(ctx, r.Config, target, r.notes)
		if err != nil {
			return err
		}
		r.servers = append(r.servers, s)
		if err := r.supply.checkTraceFits(s.model.MaxLen); err != nil {
			return s.client.Explain(err)
		}
		for _, other := range r.servers[:len(r.servers)-1] {
			if other.result.URL == s.result.URL && other.model.ID == s.model.ID {
				return fmt.Errorf("--url %s is given twice, so its cache would answer the second; use --rounds to repeat", s.result.URL)
			}
		}
	}
	for _, s := range r.servers {
		if err := s.prepare(ctx); err != nil {
			return s.client.Explain(err)
		}
	}
	return nil
}

// step measures each server's next level, and reports whether there was one.
func (r *run) step(ctx context.Context) bool {
	var levels []level
	for _, s := range r.servers {
		if load, ok := r.nextLoad(s); ok && !s.down {
			levels = append(levels, level{s, load})
		}
	}
	for round := 0; round < r.Rounds && levels != nil; round++ {
		if r.supply.available() == 0 {
			r.notes.add("the run ended early because the workload has no more prompts; use a larger file, or pass --repeat-prompts")
			return false
		}
		r.pass(ctx, levels)
	}
	return levels != nil
}

// pass measures one round of each level, all on the same prompts.
func (r *run) pass(ctx context.Context, levels []level) {
	used := 0
	for i := range levels {
		l := levels[(i+r.supply.passes)%len(levels)] // nobody is always first
		if ctx.Err() == nil && !l.server.down {
			used = max(used, l.server.measure(ctx, r.supply.plan(l.load)))
		}
	}
	r.supply.advance(used)
}

func (r *run) nextLoad(s *server) (float64, bool) {
	switch done := len(s.result.Levels); {
	case r.Search:
		return searchNext(s.result.Levels, slices.Min(r.Loads), slices.Max(r.Loads), r.Axis == report.Concurrency)
	case done < len(r.Loads):
		return r.Loads[done], true
	}
	return 0, false
}

func (r *run) whyUnfinished(ctx context.Context, s *server) string {
	load, remains := r.nextLoad(s)
	switch {
	case !remains:
		return ""
	case ctx.Err() != nil:
		return "the test was interrupted before " + r.Axis.At(load)
	case s.down:
		return "the server stopped answering before " + r.Axis.At(load)
	}
	return "the workload ran out of prompts before " + r.Axis.At(load)
}

// narrowKnees measures the levels that bear on each knee again, until its range is tight or time or prompts run out.
// It goes through them in turn, so that a change in the machine's speed shows as spread and not as a knee.
func (r *run) narrowKnees(ctx context.Context) {
	for deadline := time.Now().Add(r.KneeTime); r.KneeTime > 0 && ctx.Err() == nil; {
		byLoad := map[float64][]level{}
		var cost time.Duration
		for _, s := range r.servers {
			for _, load := range s.undecided() {
				byLoad[load] = append(byLoad[load], level{s, load})
				cost += time.Duration(s.rounds[load][0].Seconds * float64(time.Second))
			}
		}
		loads := slices.Sorted(maps.Keys(byLoad))
		switch {
		case len(loads) == 0:
			return
		case cost > time.Until(deadline):
			r.notes.add("another round to narrow the knee would take %v, which --knee-time %v does not leave", cost.Round(time.Second), r.KneeTime)
			return
		case !r.supply.hasEnoughFor(loads):
			r.notes.add("the workload has no new prompts for another round to narrow the knee; use a larger file, or pass --repeat-prompts")
			return
		}
		for _, load := range loads {
			r.pass(ctx, byLoad[load])
		}
	}
}
