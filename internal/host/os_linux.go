package host

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func physicalBytes() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad pointer
	return int64(info.Totalram) * int64(info.Unit)
}

// ChildAttributes keep the terminal's Ctrl-C from a child, and have the kernel kill it, even while it
// is frozen, when the thread that started it ends.
func ChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Yield lets another thread that wants this core run.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// ReleaseProgram unmaps the pages of the program's file that starting up has touched, most of which
// serving never needs. The kernel maps those that it does need again, from its cache.
func ReleaseProgram() {
	self, _ := os.Readlink("/proc/self/exe")
	maps, _ := os.ReadFile("/proc/self/smaps")
	var from, to uintptr
	for line := range strings.Lines(string(maps)) {
		switch fields := strings.Fields(line); {
		case len(fields) > 5 && fields[5] == self && fields[1][1] != 'w':
			_, _ = fmt.Sscanf(fields[0], "%x-%x", &from, &to) // or else the range stays empty
		case fields[0] == "Anonymous:":
			// Relocations and breakpoints make private copies, which would be lost.
			if fields[1] == "0" && from < to {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, from, to-from, unix.MADV_DONTNEED)
			}
			from, to = 0, 0
		}
	}
}

func cpuModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // CPUName has a fallback
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// ChangeTime is when a file's content or status last changed. Unlike the modification time, no program can set it.
func ChangeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}

// SinceReceived is how long ago the kernel last received data on a TCP connection, or zero if that is not known.
func SinceReceived(conn syscall.Conn) (ago time.Duration) {
	if raw, err := conn.SyscallConn(); err == nil {
		// This fails only if the connection is closed.
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				ago = time.Duration(info.Last_data_recv) * time.Millisecond
			}
		})
	}
	return ago
}
