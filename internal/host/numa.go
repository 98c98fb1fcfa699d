package host

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
)

// maxListed bounds the numbers in a list of CPUs or nodes. It is the most CPUs that Linux can be built for.
const maxListed = 8192

// Node is the part of a NUMA node that this process may use.
type Node struct {
	ID   int
	CPUs []int
	// HasMemory is false for a node without memory, and for one whose memory the process's cpuset leaves out.
	HasMemory bool
}

// Nodes lists the NUMA nodes on which this process may run, by their ids. It is empty where that is not known.
func Nodes() []Node { return nodesIn(os.DirFS("/")) }

func nodesIn(root fs.FS) (nodes []Node) {
	read := func(name string) string {
		text, _ := fs.ReadFile(root, name) // A missing file lists nothing.
		return string(text)
	}
	const folder = "sys/devices/system/node/"
	status := read("proc/self/status")
	allowedCPUs, allowedMemory := parseList(after(status, "Cpus_allowed_list:")), parseList(after(status, "Mems_allowed_list:"))
	withMemory := parseList(read(folder + "has_memory"))
	for _, id := range parseList(read(folder + "online")) {
		cpus := parseList(read(folder + "node" + strconv.Itoa(id) + "/cpulist"))
		cpus = slices.DeleteFunc(cpus, func(cpu int) bool { return !slices.Contains(allowedCPUs, cpu) })
		// A kernel without cpusets has no list of allowed memory.
		isAllowed := allowedMemory == nil || slices.Contains(allowedMemory, id)
		if len(cpus) > 0 {
			nodes = append(nodes, Node{ID: id, CPUs: cpus, HasMemory: isAllowed && slices.Contains(withMemory, id)})
		}
	}
	return nodes
}

// after returns the rest of the first line that starts with key.
func after(text, key string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return rest
		}
	}
	return ""
}

// parseList reads the kernel's lists, such as "0-3,8". It returns nil for anything else.
func parseList(text string) (numbers []int) {
	for item := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		from, fromErr := strconv.Atoi(first)
		to, toErr := strconv.Atoi(last)
		if fromErr != nil || toErr != nil || to >= maxListed {
			return nil
		}
		for n := from; n <= to; n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
