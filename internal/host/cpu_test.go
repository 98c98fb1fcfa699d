package host

import (
	"testing"
	"testing/fstest"
)

func TestThreadsStayWithinTheCgroupQuota(t *testing.T) {
	const v1 = "cpu,cpuacct/pod/"
	for name, c := range map[string]struct {
		cgroup string
		files  map[string]string
		want   int
	}{
		"no cgroups":               {"", nil, 8},
		"no limit":                 {"0::/a\n", map[string]string{"a/cpu.max": "max 100000\n"}, 8},
		"a fraction rounds down":   {"0::/a\n", map[string]string{"a/cpu.max": "250000 100000\n"}, 2},
		"half a core is one":       {"0::/\n", map[string]string{"cpu.max": "50000 100000\n"}, 1},
		"more than there are":      {"0::/\n", map[string]string{"cpu.max": "1600000 100000\n"}, 8},
		"an ancestor is tighter":   {"0::/a/b\n", map[string]string{"a/b/cpu.max": "600000 100000", "a/cpu.max": "300000 100000"}, 3},
		"the host's path is shown": {"0::/not/mounted\n", map[string]string{"cpu.max": "400000 100000"}, 4},
		"version 1":                {"3:cpuset:/\n2:cpu,cpuacct:/pod\n", map[string]string{v1 + "cpu.cfs_quota_us": "200000\n", v1 + "cpu.cfs_period_us": "100000\n"}, 2},
		"version 1 without limit":  {"2:cpu,cpuacct:/pod\n", map[string]string{v1 + "cpu.cfs_quota_us": "-1\n", v1 + "cpu.cfs_period_us": "100000\n"}, 8},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.cgroup)}}
		for path, text := range c.files {
			root["sys/fs/cgroup/"+path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := withinQuota(root, 8); got != c.want {
			t.Errorf("%s: got %d threads, want %d", name, got, c.want)
		}
	}
}
