"""Run Go tests with goroutines that pause at random, to bring out tests and code that depend on timing.

    python tools/jitter.py [--percent 12] [--milliseconds 30] -- ./e2e/cluster -run Drain

A goroutine may pause after it has used a channel, a socket or a file, as it does on a busy machine. Each call site
pauses at most once in 1.5 s, so rare paths are disturbed as much as hot ones. The servers that tests start pause too.
The pauses go into copies of a few files of Go's runtime, so the first run compiles everything again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

JITTER = """
var jitterPercent, jitterMilliseconds uint32

// jitteredAt has the time of the last pause, by a hash of the call stack.
var jitteredAt [1 << 13]int64

func init() {
	percent, _ := strconv.Atoi(gogetenv("JITTER_PERCENT"))
	milliseconds, _ := strconv.Atoi(gogetenv("JITTER_MILLISECONDS"))
	jitterPercent, jitterMilliseconds = uint32(percent), uint32(milliseconds)
}

//go:linkname pollJitter internal/poll.jitter
func pollJitter() { jitter() }

//go:noinline
func jitter() {
	g := getg()
	maySleep := g == g.m.curg && g.m.locks == 0 && g.m.preemptoff == "" && g.m.mallocing == 0 && g.bubble == nil
	if cheaprandn(100) >= jitterPercent || !maySleep || isSystemGoroutine(g, false) {
		return
	}
	var stack [9]uintptr
	depth := fpTracebackPCs(unsafe.Pointer(getfp()), stack[:])
	if depth > 2 && isRuntimeCode(stack[1]) && isRuntimeCode(stack[2]) {
		return
	}
	var hash uint64
	for _, pc := range stack[:depth] {
		hash = (hash ^ uint64(pc)) * 0x9E3779B97F4A7C15
	}
	last := &jitteredAt[hash>>51]
	if now := nanotime(); *last == 0 || now-*last > 1500e6 {
		*last = now
		timeSleep(int64(1+cheaprandn(jitterMilliseconds)) * 1e6)
	}
}

func isRuntimeCode(pc uintptr) bool {
	name := funcname(findfunc(pc))
	return stringslite.HasPrefix(name, "runtime.") && name != "runtime.goexit"
}

func selectgo(cases *scase, order *uint16, pcs *uintptr, sends, receives int, block bool) (int, bool) {
	chosen, received := selectAtOnce(cases, order, pcs, sends, receives, block)
	jitter()
	return chosen, received
}
"""

NEW_FILES = {
    "runtime/jitter.go": 'package runtime\nimport ("internal/strconv"; "internal/stringslite"; "unsafe")\n' + JITTER,
    "internal/poll/jitter.go": "package poll\nfunc jitter()\n",
}

# Each entry is a file of Go's source, a text that it has once, and what takes its place. {} stands for the text.
EDITS = [
    ("runtime/chan.go", "\tchansend(c, elem, true, sys.GetCallerPC())\n", "{}\tjitter()\n"),
    ("runtime/chan.go", "\tchanrecv(c, elem, true)\n", "{}\tjitter()\n"),
    ("runtime/chan.go", "\t_, received = chanrecv(c, elem, true)\n", "{}\tjitter()\n"),
    ("runtime/select.go", "func selectgo(", "func selectAtOnce("),
    ("internal/poll/fd_unix.go", "func (fd *FD) Read(p []byte) (int, error) {\n", "{}\tdefer jitter()\n"),
    ("internal/poll/fd_unix.go", "func (fd *FD) Write(p []byte) (int, error) {\n", "{}\tdefer jitter()\n"),
]


def write_overlay(folder: Path) -> Path:
    source = Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip()) / "src"
    files = dict(NEW_FILES)
    for name, old, new in EDITS:
        text = files.get(name) or (source / name).read_text(encoding="utf-8")
        if text.count(old) != 1:
            sys.exit(f"this version of Go has not exactly one {old!r} in {name}: adapt EDITS")
        files[name] = text.replace(old, new.format(old))
    replacements = {}
    for name, text in files.items():
        copy = folder / name.replace("/", "_")
        copy.write_text(text, encoding="utf-8")
        replacements[str(source / name)] = str(copy)
    overlay = folder / "overlay.json"
    overlay.write_text(json.dumps({"Replace": replacements}), encoding="utf-8")
    return overlay


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--percent", type=int, default=12, help="the chance of a pause")
    parser.add_argument("--milliseconds", type=int, default=30, help="the longest pause")
    parser.add_argument("arguments", nargs="+", help="those of go test")
    options = parser.parse_args()
    # The tests keep a binary for each setting of GOFLAGS, so the folder has the same name in every run.
    folder = Path(tempfile.gettempdir()) / f"lockstep-jitter-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    environment = os.environ | {
        "GOFLAGS": f"{os.environ.get('GOFLAGS', '')} -overlay={write_overlay(folder)}",
        "JITTER_PERCENT": str(options.percent),
        "JITTER_MILLISECONDS": str(options.milliseconds),
    }
    return subprocess.call(["go", "test", "-count", "1", "-timeout", "1h", *options.arguments], env=environment)


if __name__ == "__main__":
    sys.exit(main())
