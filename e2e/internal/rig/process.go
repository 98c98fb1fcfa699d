// Package rig runs the built binary for end-to-end tests, and talks to it as any client would.
package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/testsize"
)

// Patience bounds the waits whose length is not what a test is about.
const Patience = 90 * time.Second

// Binary is the path of the program under test, once Main has built it or taken it from LOCKSTEP_TEST_BINARY.
var Binary string

// Main is the TestMain of a package that runs the binary.
func Main(m *testing.M) {
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (exitCode int, err error) {
	turn, err := awaitTurn()
	if err != nil {
		return 0, err
	}
	defer turn.Close()
	dir, err := os.MkdirTemp("", "lockstep-e2e")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if Binary = os.Getenv("LOCKSTEP_TEST_BINARY"); Binary == "" {
		Binary = filepath.Join(dir, "lockstep")
		err = build(Binary)
	}
	if err != nil {
		return 0, err
	}
	// A binary that was built with -race writes its reports here. Its exit code would not do, since tests kill it,
	// and a server replaces a worker that has ended.
	reports := filepath.Join(dir, "race")
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+reports); err != nil {
		return 0, err
	}
	exitCode = m.Run()
	return exitCode, reportedRaces(reports)
}

// reportedRaces returns what the race detector wrote to the files with this prefix, or nil if there are none.
func reportedRaces(prefix string) error {
	files, err := filepath.Glob(prefix + ".*")
	for _, file := range files {
		text, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, fmt.Errorf("the binary has a data race:\n%s", text))
	}
	return err
}

// Process is a program that a test started. It is killed when the test ends, and its output is shown if the test failed.
type Process struct {
	T   testing.TB
	PID int

	process *os.Process
	ended   chan struct{}
	code    int

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a command line. Leading NAME=VALUE words set its environment, as in a shell.
func Start(t testing.TB, argv ...string) *Process {
	t.Helper()
	env := os.Environ()
	for ; strings.Contains(argv[0], "="); argv = argv[1:] {
		env = append(env, argv[0])
	}
	p := &Process{T: t, ended: make(chan struct{})}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = env, p, p, 5*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.PID, p.process = cmd.Process.Pid, cmd.Process
	go func() {
		_ = cmd.Wait() // the exit code tells
		p.code = cmd.ProcessState.ExitCode()
		close(p.ended)
	}()
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			output := p.Output()
			t.Logf("%s:\n%s", strings.Join(argv, " "), output[max(0, len(output)-6000):])
		}
	})
	return p
}

// Run runs the binary to its end.
func Run(t testing.TB, args ...string) (output string, exitCode int) {
	t.Helper()
	p := Start(t, append([]string{Binary}, args...)...)
	exitCode = p.Wait()
	return p.Output(), exitCode
}

// Write takes the process's output.
func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

// Output is all that it has written so far, to either stream.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Ended reports whether it has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Kill ends it now, if it has not ended, and waits for that.
func (p *Process) Kill() {
	_ = p.process.Kill()
	<-p.ended
}

// Wait returns its exit code.
func (p *Process) Wait() int {
	p.T.Helper()
	Eventually(p.T, Patience, "the process ends", p.Ended)
	return p.code
}

// Await waits for output that matches a pattern, and returns the match and its groups.
func (p *Process) Await(pattern string) (match []string) {
	p.T.Helper()
	expression := regexp.MustCompile(pattern)
	Eventually(p.T, Patience, "the output has "+pattern, func() bool {
		ended := p.Ended()
		if match = expression.FindStringSubmatch(p.Output()); match == nil && ended {
			p.T.Fatalf("the process ended without writing %s", pattern)
		}
		return match != nil
	})
	return match
}

// Signal sends a signal to a process that the test started, or to a child of one.
func Signal(t testing.TB, pid int, signal syscall.Signal) {
	t.Helper()
	if pid <= 1 {
		t.Fatalf("%d is not a process of this test", pid)
	}
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatalf("%v to pid %d: %v", signal, pid, err)
	}
}

// Alive reports whether a process exists and is more than an exit code that nobody has collected.
func Alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !bytes.Contains(stat, []byte(") Z "))
}

// Eventually polls until the condition holds, and returns how long that took.
func Eventually(t testing.TB, within time.Duration, what string, holds func() bool) time.Duration {
	t.Helper()
	start := time.Now()
	for !holds() {
		if time.Since(start) > within {
			t.Fatalf("not within %v: %s", within, what)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(start)
}

// Need finds an outside program or skips the test. Under LOCKSTEP_TEST_ALL, which CI sets, it fails instead.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Skip(t, program+" is not installed")
	}
	return path
}

// Skip skips a test for want of something that CI has.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if testsize.IsLong() {
		t.Fatal(reason)
	}
	t.Skip(reason)
}
