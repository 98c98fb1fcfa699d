package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// releasedCommit is the last release, whose workers must serve under today's coordinator.
const releasedCommit = "8599f3c6c312bdc1a1dc64b894f4dab7a8856708"

// Released returns the path of the last release's binary. That is LOCKSTEP_RELEASED_BINARY if it is set. Otherwise
// the binary is built from the git history, and the test is skipped in a copy of the source that has none.
func Released(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("LOCKSTEP_RELEASED_BINARY"); path != "" {
		return path
	}
	const remedy = "; use a full clone, or set LOCKSTEP_RELEASED_BINARY"
	root, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		t.Skipf("the last release is built from the git history, which cannot be read here (%v)%s", err, remedy)
	}
	if exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}").Run() != nil {
		t.Skipf("the git history lacks the last release, commit %.7s%s", releasedCommit, remedy)
	}
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	binary := filepath.Join(dir, "lockstep-released")
	runIn(t, strings.TrimSpace(string(root)), "git", "archive", "--output", archive, releasedCommit)
	runIn(t, dir, "tar", "-xf", archive)
	runIn(t, dir, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary, "./cmd/lockstep")
	return binary
}

func runIn(t testing.TB, dir string, argv ...string) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, output)
	}
}
