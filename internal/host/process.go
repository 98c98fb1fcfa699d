package host

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
)

// Name is the machine's name.
func Name() string {
	name, err := os.Hostname()
	if err != nil {
		return "unknown"
	}
	return name
}

// release is set by tools/release.sh.
var release string

// Version is the version of this build. Outside a release, Go knows it from the module's version or from the checkout's commit.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

const maxStackBytes = 128 << 10

// Stacks lists this process's goroutines, with equal stacks counted once and no argument values.
func Stacks() string {
	var text bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // a buffer takes any write
	return string(text.Bytes()[:min(text.Len(), maxStackBytes)])
}

// IsStopped reports whether a signal or a debugger has stopped a process. It is false where that is not known.
func IsStopped(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return bytes.Contains(status, []byte("\nState:\tT")) || bytes.Contains(status, []byte("\nState:\tt"))
}
