package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
)

// machineWith has a node for each number of cores.
func machineWith(cores ...int) (m Machine) {
	for id, n := range cores {
		m.Nodes = append(m.Nodes, host.Node{ID: id, CPUs: make([]int, n), HasMemory: true})
		m.Cores += n
	}
	return m
}

func TestPlace(t *testing.T) {
	tp := func(ranks, local int, devices ...string) Topology {
		return Topology{Layouts: []layout.Layout{{Stages: 1, Tensor: ranks, Sequence: 1}}, LocalWorkers: local, Devices: devices}
	}
	two := machineWith(8, 8)
	for name, c := range map[string]struct {
		topology Topology
		machine  Machine
		threads  int
		// want has each worker's threads and nodes.
		want, whyFree string
	}{
		"one node confines nothing":              {tp(2, 2), machineWith(8), 0, "4[] 4[]", ""},
		"nor does a host that lists none":        {tp(2, 2), Machine{Cores: 5}, 0, "3[] 2[]", ""},
		"a rank for each node":                   {tp(2, 2), two, 0, "8[0] 8[1]", ""},
		"neighbours share a node":                {tp(4, 4), two, 0, "4[0] 4[0] 4[1] 4[1]", ""},
		"an odd rank has a node to itself":       {tp(3, 3), machineWith(7, 7), 0, "4[0] 3[0] 7[1]", ""},
		"a larger node takes more ranks":         {tp(4, 4), machineWith(4, 12), 0, "4[0] 4[1] 4[1] 4[1]", ""},
		"a cpuset's sliver of a node gets none":  {tp(2, 2), machineWith(8, 1), 0, "4[0] 4[0]", ""},
		"more ranks than cores":                  {tp(4, 4), machineWith(1, 1), 0, "1[0] 1[0] 1[1] 1[1]", ""},
		"fewer ranks than nodes leave none idle": {tp(2, 2), machineWith(4, 4, 4, 4), 0, "8[0 1] 8[2 3]", ""},
		"but no rank is left with only a sliver": {tp(2, 2), machineWith(1, 8, 8), 0, "8[1] 8[2]", ""},
		"nor with two of them":                   {tp(2, 2), machineWith(1, 1, 16), 0, "8[2] 8[2]", ""},
		"a sliver beside a node is used":         {tp(2, 2), machineWith(8, 8, 1), 0, "8[0] 9[1 2]", ""},
		"only local ranks count":                 {tp(4, 2), two, 0, "8[0] 8[1]", ""},
		"a spare runs anywhere":                  {tp(2, 3), two, 0, "8[0] 8[1] 8[]", ""},
		"so does a rank on a GPU":                {tp(3, 3, "vulkan:0", "cpu", "cpu"), two, 0, "6[] 8[0] 8[1]", ""},
		"a quota lowers the threads":             {tp(2, 2), Machine{Cores: 6, Nodes: two.Nodes}, 0, "3[0] 3[1]", ""},
		"--threads is kept":                      {tp(2, 2), two, 5, "5[0] 5[1]", ""},
		"even where it fits on no node":          {tp(3, 3), two, 5, "5[] 5[] 5[]", "--threads 5 is more than the 4 cores"},
		"a lone rank keeps all cores":            {tp(1, 1), two, 0, "16[]", "-tp 2 would give"},
		"the user's own policy stands":           {tp(2, 2), Machine{Cores: 16, Nodes: two.Nodes, HasMemoryPolicy: true}, 0, "8[] 8[]", "memory policy"},
	} {
		t.Run(name, func(t *testing.T) {
			placements, whyFree := c.topology.Place(c.machine, c.threads)
			var got []string
			for _, p := range placements {
				got = append(got, fmt.Sprintf("%d%v", p.Threads, p.NodeIDs()))
			}
			if text := strings.Join(got, " "); text != c.want {
				t.Errorf("got %s, want %s", text, c.want)
			}
			if (whyFree == nil) != (c.whyFree == "") || !strings.Contains(fmt.Sprint(whyFree), c.whyFree) {
				t.Errorf("the reason is %v, want %q", whyFree, c.whyFree)
			}
		})
	}
}
