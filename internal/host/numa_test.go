package host

import (
	"fmt"
	"maps"
	"testing"
	"testing/fstest"
)

func TestNodesAreThoseThatTheProcessMayUse(t *testing.T) {
	const folder, status = "sys/devices/system/node/", "proc/self/status"
	// Two sockets whose cores have two threads each, and a node of memory alone.
	server := map[string]string{
		status:            "Name:\tlockstep\nCpus_allowed:\tff\nCpus_allowed_list:\t0-7\nMems_allowed_list:\t0-1,4\n",
		folder + "online": "0-1,4\n", folder + "has_memory": "0-1,4\n",
		folder + "node0/cpulist": "0-1,4-5\n", folder + "node1/cpulist": "2-3,6-7\n", folder + "node4/cpulist": "\n",
	}
	const both = "[{0 [0 1 4 5] true} {1 [2 3 6 7] true}]"
	for name, c := range map[string]struct{ file, text, want string }{
		"a node without CPUs is left out": {"other", "", both},
		"a cpuset's CPUs":                 {status, "Cpus_allowed_list:\t1-2,7\nMems_allowed_list:\t0-1\n", "[{0 [1] true} {1 [2 7] true}]"},
		"a cpuset within one node":        {status, "Cpus_allowed_list:\t2-3\nMems_allowed_list:\t1\n", "[{1 [2 3] true}]"},
		"a cpuset's memory":               {status, "Cpus_allowed_list:\t0,2\nMems_allowed_list:\t1\n", "[{0 [0] false} {1 [2] true}]"},
		"a kernel without cpusets":        {status, "Cpus_allowed_list:\t0-7\n", both},
		"a node without memory":           {folder + "has_memory", "0,4\n", "[{0 [0 1 4 5] true} {1 [2 3 6 7] false}]"},
		"a kernel without NUMA":           {folder + "online", "", "[]"},
		"a list that is none":             {folder + "node0/cpulist", "0-x\n", "[{1 [2 3 6 7] true}]"},
		"a list without end":              {folder + "online", "0-99999999999\n", "[]"},
	} {
		t.Run(name, func(t *testing.T) {
			files, root := maps.Clone(server), fstest.MapFS{}
			files[c.file] = c.text
			for name, text := range files {
				root[name] = &fstest.MapFile{Data: []byte(text)}
			}
			if got := fmt.Sprint(nodesIn(root)); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
