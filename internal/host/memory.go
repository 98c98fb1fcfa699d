// Package host reads facts about this machine and this build.
package host

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
)

// FreeBytes is the memory that this process could still take, within its cgroup's limit.
func FreeBytes() int64 {
	free, ok := field("/proc/meminfo", "MemAvailable:")
	if !ok {
		return physicalBytes()
	}
	membership, _ := os.ReadFile("/proc/self/cgroup")
	return withinCgroups("/sys/fs/cgroup", string(membership), free<<10)
}

// ResidentBytes is the memory that this process holds, or zero where that is not known.
func ResidentBytes() int64 {
	kib, _ := field("/proc/self/status", "VmRSS:")
	return kib << 10
}

// withinCgroups lowers free to the room left under each limit above this process. Page cache counts as room.
func withinCgroups(root, membership string, free int64) int64 {
	for line := range strings.Lines(membership) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) != 3 || parts[1] != "" && parts[1] != "memory" {
			continue
		}
		limitFile, usedKey := "memory.max", "anon"
		if parts[1] == "memory" { // cgroup v1
			limitFile, usedKey = "memory.limit_in_bytes", "total_rss"
		}
		for group := path.Join("/", parts[2]); ; group = path.Dir(group) {
			dir := path.Join(root, parts[1], group)
			if limit, ok := field(path.Join(dir, limitFile), ""); ok {
				used, _ := field(path.Join(dir, "memory.stat"), usedKey+" ")
				free = min(free, max(0, limit-used))
			}
			if group == "/" {
				break
			}
		}
	}
	return free
}

// field reads the number after the first line of a file that starts with key.
func field(file, key string) (int64, bool) {
	text, _ := os.ReadFile(file) // a missing file has no such line
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(number, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

// Size writes a number of bytes for people.
func Size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%d KiB", (bytes+1023)>>10)
}
