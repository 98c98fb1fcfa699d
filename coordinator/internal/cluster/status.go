package cluster

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/report"
)

// Outage says why no group serves, if none does.
func (c *Cluster) Outage() error {
	g := slices.MaxFunc(c.groups[:c.Topology.Decoders], func(a, b *group) int { return a.changedAt.Compare(b.changedAt) })
	doing := "the model is loading"
	switch g.state {
	case report.Waiting:
		workers := g.candidates(c.roster.idle())
		here := min(len(workers), g.full.Ranks())
		doing = fmt.Sprintf("waiting for workers (%d of %d are here)", here, g.full.Ranks()) + c.seating.shortfall(g, workers)
	case report.Fencing:
		doing = "recovery is starting"
	}
	if g.lastFault == nil {
		return errors.New(doing)
	}
	return fmt.Errorf("%w; %s", g.lastFault, doing)
}

// IsSettled reports whether every group is ready.
func (c *Cluster) IsSettled() bool {
	return !slices.ContainsFunc(c.groups, func(g *group) bool { return g.state != report.Ready })
}

// Describe fills in a status's groups, spares and refusals, as far as they concern workers.
func (c *Cluster) Describe(status *report.Status, now stall.Moment, flight func(group int) stall.Flight) {
	for _, g := range c.groups {
		status.Groups = append(status.Groups, g.status(now, flight(g.index)))
	}
	status.Degraded = shortcomings(status.Groups)
	status.Spares = []report.Worker{}
	for _, m := range c.roster.members {
		if m.state != ranked {
			status.Spares = append(status.Spares, m.status(now))
		}
	}
	status.Refusals = append([]report.Refusal{}, c.gate.refusals...)
}

// shortcomings lists the groups that do not serve with all their ranks.
func shortcomings(groups []report.Group) (all []string) {
	for _, g := range groups {
		switch {
		case g.State != report.Ready:
			all = append(all, fmt.Sprintf("group %d is %s", g.Group, g.State))
		case len(g.Ranks) < g.WantedRanks:
			all = append(all, fmt.Sprintf("group %d has %d of %d ranks", g.Group, len(g.Ranks), g.WantedRanks))
		}
	}
	return all
}
