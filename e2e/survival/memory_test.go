package survival

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

const mebibyte = 1 << 20

// These are the kernel's names for a process's resident memory, now and at its highest.
const (
	resident     = "VmRSS"
	peakResident = "VmHWM"
)

func readMemory(pid int, field string) (bytes int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0, fmt.Errorf("process %d has ended", pid)
	}
	kibibytes, err := strconv.ParseInt(string(match[1]), 10, 64)
	return kibibytes << 10, err
}

func memoryOf(t testing.TB, pid int, field string) int64 {
	t.Helper()
	if _, err := os.Stat("/proc/self/status"); err != nil {
		rig.Skip(t, "resident memory is read from Linux's /proc")
	}
	bytes, err := readMemory(pid, field)
	check(t, err)
	return bytes
}

// watchMemory samples the resident memory of a server and its workers together. Calling peak ends that.
func watchMemory(s *rig.Server) (peak func() int64) {
	pids := []int{s.PID}
	for _, group := range s.Status().Groups {
		for _, rank := range group.Ranks {
			pids = append(pids, rank.PID)
		}
	}
	highest := memoryOf(s.T, s.PID, resident)
	stop := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			var sum int64
			for _, pid := range pids {
				bytes, _ := readMemory(pid, resident) // A process that has ended holds nothing.
				sum += bytes
			}
			highest = max(highest, sum)
			select {
			case <-stop:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
	peak = sync.OnceValue(func() int64 {
		close(stop)
		sampler.Wait()
		return highest
	})
	s.T.Cleanup(func() { peak() })
	return peak
}

// capMemory returns the start of a server's flags, under which it and its workers may take so many bytes.
func capMemory(t testing.TB, bytes int64) (flags string) {
	t.Helper()
	group, err := makeCgroup(t, bytes)
	if err != nil {
		t.Logf("no cgroup (%v): flags size the server for the cap, and only the measured peak shows that it held", err)
		return fmt.Sprintf("--request-memory-bytes %d --kv-cache-memory-bytes %d", bytes/4, bytes/2)
	}
	t.Log("a cgroup enforces the cap, and the server sizes itself from it")
	// The server must be inside before it starts, since it reads its limit then.
	enter := filepath.Join(t.TempDir(), "enter-cgroup")
	script := fmt.Sprintf("#!/bin/sh\necho $$ >'%s/cgroup.procs' && exec \"$@\"\n", group)
	check(t, os.WriteFile(enter, []byte(script), 0o700))
	return enter
}

// makeCgroup makes a cgroup inside this process's own, so that the limits on that one still hold.
func makeCgroup(t testing.TB, bytes int64) (dir string, err error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	root, limitFile := "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
	own := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(membership)
	if own == nil {
		root, limitFile = "/sys/fs/cgroup", "memory.max"
		own = regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(membership)
	}
	if own == nil {
		return "", errors.New("this process is in none that limits memory")
	}
	dir, err = os.MkdirTemp(filepath.Join(root, string(own[1])), "lockstep-test-")
	if err != nil {
		return "", err
	}
	t.Cleanup(func() {
		// Workers outlive their killed server for a moment, and a cgroup with a process cannot be removed.
		rig.Eventually(t, rig.Patience, "the cgroup is removed", func() bool { return os.Remove(dir) == nil })
	})
	if _, err := os.Stat(filepath.Join(dir, limitFile)); err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, limitFile), []byte(strconv.FormatInt(bytes, 10)), 0o600)
}
