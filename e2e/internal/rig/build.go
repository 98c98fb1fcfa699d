package rig

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/lockstep/lockstep/internal/testsize"
)

// releasedCommit is the last release, whose workers must serve under today's coordinator.
const releasedCommit = "8599f3c6c312bdc1a1dc64b894f4dab7a8856708"

// Released returns the path of the last release's binary. That is LOCKSTEP_RELEASED_BINARY if it is set. Otherwise
// the binary is built once from the git history, and the test is skipped in a copy of the source that has none.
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
	binary, lock, err := lockCached("released", releasedCommit)
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	runIn(t, strings.TrimSpace(string(root)), "git", "archive", "--output", archive, releasedCommit)
	runIn(t, dir, "tar", "-xf", archive)
	runIn(t, dir, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary+".new", "./cmd/lockstep")
	if err := os.Rename(binary+".new", binary); err != nil {
		t.Fatal(err)
	}
	return binary
}

// ForARM64 returns the path of the binary under test for linux/arm64, and of an emulator that runs it on amd64.
func ForARM64(t testing.TB) (binary, emulator string) {
	t.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("it needs Linux on amd64")
	}
	testsize.OnlyLong(t, "compiling for arm64 takes over a minute")
	emulator = Need(t, "qemu-aarch64-static")
	binary = filepath.Join(t.TempDir(), "lockstep-arm64")
	if err := build(binary, "GOARCH=arm64", "CGO_ENABLED=0"); err != nil {
		t.Fatal(err)
	}
	return binary, emulator
}

// build writes the binary to path, with more environment. It is a copy of one that all packages share, which
// the go command links again only if it is out of date.
func build(path string, env ...string) error {
	shared, lock, err := lockCached("current", env...)
	if err != nil {
		return err
	}
	defer lock.Close()
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", shared, "github.com/lockstep/lockstep/cmd/lockstep")
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	content, err := os.ReadFile(shared)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o755)
}

// lockCached returns the place of a binary in the user's cache, which no other test writes until the lock is closed.
// Each variant, and each setting of GOFLAGS, has its own.
func lockCached(name string, variant ...string) (path string, _ *flock.Flock, _ error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	key := sha256.Sum256(fmt.Append(nil, variant, os.Getenv("GOFLAGS")))
	path = filepath.Join(cache, "lockstep-tests", fmt.Sprintf("%s-%x", name, key[:4]))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", nil, err
	}
	lock := flock.New(path + ".lock")
	return path, lock, lock.Lock()
}

func runIn(t testing.TB, dir string, argv ...string) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, output)
	}
}
