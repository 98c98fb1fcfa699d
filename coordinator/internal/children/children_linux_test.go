package children

import (
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/internal/host"
)

// runOn starts a shell in place of a worker, and returns what it says of itself, with the launcher's log.
func runOn(t *testing.T, node host.Node) string {
	const script = `echo "$@"; grep Cpus_allowed_list /proc/self/status; head -1 /proc/self/numa_maps`
	var output strings.Builder
	launcher := Launcher{
		Command: Hold(t.Context(), []string{"sh", "-c", "(" + script + ") >&2", "sh"}),
		Stderr:  &output, Log: slog.New(slog.NewTextHandler(&output, nil)),
	}
	placement := deploy.Placement{Threads: 3, Nodes: []host.Node{node}}
	if ending := launcher.Run(t.Context(), "id", placement, "", new(atomic.Int64)); ending != "exit status 0" {
		t.Fatalf("%s: %s", ending, &output)
	}
	return output.String()
}

func TestWorkerStaysOnItsNodeAndTheServerDoesNot(t *testing.T) {
	nodes := host.Nodes()
	if len(nodes) == 0 || !nodes[0].HasMemory || host.HasMemoryPolicy() {
		t.Skip("this host shows no NUMA node that is free to use")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	beforeErr := unix.SchedGetaffinity(0, &before)

	// A part of a node shows the confinement even where there is only one.
	node := nodes[0]
	node.CPUs = node.CPUs[len(node.CPUs)-1:]
	output := runOn(t, node)
	if host.HasMemoryPolicy() {
		t.Error("the server's thread has kept the worker's memory policy")
	}
	wanted := []string{"--threads 3", fmt.Sprintf("Cpus_allowed_list:\t%d\n", node.CPUs[0])}
	if _, _, forbidden := unix.Syscall(unix.SYS_SET_MEMPOLICY, 0, 0, 0); forbidden == 0 {
		wanted = append(wanted, fmt.Sprintf(" prefer:%d ", node.ID))
	}
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			t.Errorf("%q is missing from:\n%s", want, output)
		}
	}
	if err := unix.SchedGetaffinity(0, &after); err != nil || beforeErr != nil || after != before {
		t.Errorf("the server's thread had the CPUs %v and has %v (%v, %v)", before, after, beforeErr, err)
	}
}

func TestWorkerStartsEvenIfItsNodeIsGone(t *testing.T) {
	if _, err := os.Stat("/proc/self/numa_maps"); err != nil {
		t.Skip("this kernel has no NUMA")
	}
	output := runOn(t, host.Node{ID: 999, CPUs: []int{8000}, HasMemory: true})
	if !strings.Contains(output, "may run on any NUMA node") || !strings.Contains(output, "--threads 3") {
		t.Error(output)
	}
}
