package host

import (
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
)

// DefaultThreads is the number of cores that the process's affinity and cgroups let it keep busy.
// GOMAXPROCS will not do: it rounds a quota up, and to at least two, and spinning threads would be throttled.
func DefaultThreads() int { return withinQuota(os.DirFS("/"), runtime.NumCPU()) }

// withinQuota lowers cores to the tightest CPU quota of the process's cgroups and their ancestors.
func withinQuota(root fs.FS, cores int) int {
	read := func(parts ...string) string {
		text, _ := fs.ReadFile(root, path.Join(parts...)) // a missing file sets no limit
		return string(text)
	}
	for line := range strings.Lines(read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || fields[1] != "" && !strings.Contains(","+fields[1]+",", ",cpu,") {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			dir := path.Join("sys/fs/cgroup", fields[1], group)
			cores = limit(cores, read(dir, "cpu.max"))
			cores = limit(cores, read(dir, "cpu.cfs_quota_us")+" "+read(dir, "cpu.cfs_period_us"))
			if group == "/" {
				break
			}
		}
	}
	return cores
}

// limit applies "QUOTA PERIOD", where a quota of "max" or -1 is none.
func limit(cores int, text string) int {
	fields := strings.Fields(text)
	if len(fields) != 2 {
		return cores
	}
	quota, _ := strconv.Atoi(fields[0])
	period, _ := strconv.Atoi(fields[1])
	if quota <= 0 || period <= 0 {
		return cores
	}
	return min(cores, max(1, quota/period))
}

// CPUName is the processor's model as the operating system gives it, or else the architecture.
func CPUName() string {
	if name := cpuModel(); name != "" {
		return name
	}
	return runtime.GOARCH
}
