package deploy

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/host"
)

// Machine is what the coordinator's host lets its local workers use.
type Machine struct {
	// Cores counts those that they may keep busy. Under a CPU quota that is fewer than the nodes have.
	Cores int
	Nodes []host.Node
	// HasMemoryPolicy says that whoever started the server has chosen where its memory comes from.
	HasMemoryPolicy bool
}

// Placement is where a local worker runs.
type Placement struct {
	Threads int
	// Nodes is empty if it may run anywhere.
	Nodes []host.Node
}

// NodeIDs lists the ids of its nodes.
func (p Placement) NodeIDs() (ids []int) {
	for _, node := range p.Nodes {
		ids = append(ids, node.ID)
	}
	return ids
}

// Place gives each local worker its threads, and each local rank on the CPU its NUMA node if the host has several.
// The value of threads is that of --threads, or zero. If it leaves such ranks free to run anywhere, whyFree says why.
func (t Topology) Place(m Machine, threads int) (placements []Placement, whyFree error) {
	var slots []int
	for slot := range t.LocalWorkers {
		p := Placement{Threads: threads}
		if threads == 0 {
			p.Threads = t.Threads(m.Cores, slot)
		}
		placements = append(placements, p)
		// A spare may take any rank, and a rank on a GPU keeps its weights there.
		if slot < t.LocalRanks() && !t.HasGPU(slot) {
			slots = append(slots, slot)
		}
	}
	switch {
	case len(m.Nodes) < 2 || len(slots) == 0:
		return placements, nil
	case m.HasMemoryPolicy:
		return placements, errors.New("the server was started with a memory policy of its own")
	case len(slots) == 1:
		return placements, fmt.Errorf("one rank has the cores of all nodes; -tp %d would give each node a rank of its own", len(m.Nodes))
	}
	shares := divideNodes(m.Nodes, len(slots))
	for _, share := range shares {
		if threads > share.Threads {
			return placements, fmt.Errorf("--threads %d is more than the %d cores that a rank would have on node %d", threads, share.Threads, share.Nodes[0].ID)
		}
	}
	hasQuota := m.Cores < countCPUs(m.Nodes)
	for i, slot := range slots {
		if threads > 0 || hasQuota {
			shares[i].Threads = min(shares[i].Threads, placements[slot].Threads)
		}
		placements[slot] = shares[i]
	}
	return placements, nil
}

// divideNodes gives each rank its nodes and their cores.
func divideNodes(nodes []host.Node, ranks int) []Placement {
	single := singleNodes(nodes, ranks)
	if ranks >= len(nodes) {
		return single
	}
	// A single node for each rank would leave the others idle.
	var runs []Placement
	for rank := range ranks {
		own := nodes[len(nodes)*rank/ranks : len(nodes)*(rank+1)/ranks]
		runs = append(runs, Placement{Threads: countCPUs(own), Nodes: own})
	}
	// A cpuset can leave a run only a few cores, and the slowest rank sets a group's pace.
	if fewestThreads(runs) < fewestThreads(single) {
		return single
	}
	return runs
}

func fewestThreads(shares []Placement) int {
	return slices.MinFunc(shares, func(a, b Placement) int { return a.Threads - b.Threads }).Threads
}

// singleNodes gives neighbouring ranks the same node, since they exchange the most.
func singleNodes(nodes []host.Node, ranks int) (shares []Placement) {
	for i, sharing := range ranksByNode(nodes, ranks) {
		for rank := range sharing {
			threads := max(1, (len(nodes[i].CPUs)+sharing-1-rank)/sharing)
			shares = append(shares, Placement{Threads: threads, Nodes: nodes[i : i+1]})
		}
	}
	return shares
}

// ranksByNode adds each rank to the node where it gets the most cores, because the slowest rank sets a group's pace.
func ranksByNode(nodes []host.Node, ranks int) []int {
	counts := make([]int, len(nodes))
	for range ranks {
		best := 0
		for i, node := range nodes {
			if len(node.CPUs)*(counts[best]+1) > len(nodes[best].CPUs)*(counts[i]+1) {
				best = i
			}
		}
		counts[best]++
	}
	return counts
}

func countCPUs(nodes []host.Node) (cpus int) {
	for _, node := range nodes {
		cpus += len(node.CPUs)
	}
	return cpus
}
