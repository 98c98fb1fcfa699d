package host

import (
	"io/fs"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func physicalBytes() int64 {
	bytes, _ := unix.SysctlUint64("hw.memsize") // always there
	return int64(bytes)
}

// ChildAttributes keep the terminal's Ctrl-C from a child.
func ChildAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Yield lets other work run.
func Yield() { runtime.Gosched() }

// ReleaseProgram does nothing here.
func ReleaseProgram() {}

func cpuModel() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string") // CPUName has a fallback
	return name
}

// ChangeTime is when a file's content or status last changed. Unlike the modification time, no program can set it.
func ChangeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctimespec.Unix())
}

// SinceReceived is not known here.
func SinceReceived(syscall.Conn) time.Duration { return 0 }

// HasMemoryPolicy is false, because there are no NUMA nodes here.
func HasMemoryPolicy() bool { return false }

// Confine does nothing, because there are no NUMA nodes here.
func Confine([]Node) (release func(), err error) { return func() {}, nil }
