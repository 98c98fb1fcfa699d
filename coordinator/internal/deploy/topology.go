// Package deploy turns a server's settings into its groups and ranks, and decides how much KV they hold.
package deploy

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/layout"
)

// MaxWorkers is the most workers that one coordinator takes.
const MaxWorkers = 1024

// Topology is the groups of a server when no worker is missing.
type Topology struct {
	// Layouts has each group's layout. The first Decoders groups answer requests, and the others compute long prompts for them.
	Layouts  []layout.Layout
	Decoders int
	// LocalWorkers counts the workers that the coordinator starts itself.
	LocalWorkers int
	// Devices has the device of each of those, or is empty if that is left to them.
	Devices []string
}

// Seat is a rank of a group in its full layout.
type Seat struct {
	Group, Rank int
	Layout      layout.Layout
}

// Seats lists all ranks, in the order in which local workers take them.
func (t Topology) Seats() (seats []Seat) {
	for group, l := range t.Layouts {
		for rank := range l.Ranks() {
			seats = append(seats, Seat{group, rank, l})
		}
	}
	return seats
}

// Workers counts the seats.
func (t Topology) Workers() (workers int) {
	for _, l := range t.Layouts {
		workers += l.Ranks()
	}
	return workers
}

// LocalRanks counts the local workers that are not spares.
func (t Topology) LocalRanks() int { return min(t.LocalWorkers, t.Workers()) }

// IsPrefill reports whether a group computes long prompts for the others.
func (t Topology) IsPrefill(group int) bool { return group >= t.Decoders }

// HasPrefill reports whether there is such a group.
func (t Topology) HasPrefill() bool { return len(t.Layouts) > t.Decoders }

// Device is that of a local worker, or empty.
func (t Topology) Device(slot int) string {
	if len(t.Devices) == 0 {
		return ""
	}
	return t.Devices[slot]
}

// HasGPU reports whether a local worker is given one.
func (t Topology) HasGPU(slot int) bool { return t.Device(slot) != "" && t.Device(slot) != "cpu" }

// Sharing counts the local ranks that have the same device as a local worker, and is at least one.
func (t Topology) Sharing(slot int) (ranks int) {
	for other := range t.LocalRanks() {
		if t.Device(other) == t.Device(slot) {
			ranks++
		}
	}
	return max(1, ranks)
}

// Threads is a local worker's share of the cores. A rank on a GPU needs them only to load and to sample, so it takes none from others.
func (t Topology) Threads(cores, slot int) int {
	sharing := t.Sharing(slot)
	if t.HasGPU(slot) {
		sharing = t.LocalRanks()
	}
	return max(1, (cores+sharing-1-slot%sharing)/sharing)
}

// ParsePrefillLayout reads the value of --prefill-layout.
func ParsePrefillLayout(text string) (layout.Layout, error) {
	l := layout.Single()
	sizes := map[string]*int{"tp": &l.Tensor, "pp": &l.Stages, "ulysses": &l.Sequence}
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		n, err := strconv.Atoi(value)
		if sizes[key] == nil || err != nil || n < 1 || n > MaxWorkers {
			return l, fmt.Errorf("--prefill-layout %q: write it as tp=2,pp=1,ulysses=1, or any part of that", text)
		}
		*sizes[key] = n
	}
	return l, nil
}
