package kvcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
)

func bytesOnDisk(t *testing.T, dir string) (bytes int64) {
	t.Helper()
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			if bytes += max(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512); info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
		}
		return err
	}))
	return bytes
}

func TestAFolderKeepsToItsSizeOverRunsAndServers(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "folder")
	for run := range 2 {
		var servers sync.WaitGroup
		for server := range run + 1 {
			c := at(t, "file://"+dir+"?size=2MB")
			servers.Go(func() {
				for i := range 30 {
					putAll(c, prompt(100*run+50*server+i, 5), 40_000)
					settle(c)
				}
				c.Close()
			})
		}
		servers.Wait()
		if bytes := bytesOnDisk(t, dir); bytes > 2e6 || run == 0 && bytes < 1.9e6 {
			t.Errorf("run %d left %d bytes", run, bytes)
		}
	}
}

func TestEvictionTakesTailsAndSparesWhatIsUsed(t *testing.T) {
	const size = 1024 - entry.HeaderBytes
	c, hot, long := at(t, "memory://?size=100K"), prompt(1, 10), prompt(2, 80)
	putAll(c, hot, size)
	putAll(c, long, size)
	settle(c)
	c.Touch(hot)
	putAll(c, prompt(3, 40), size)
	settle(c)
	wantPrefix(t, c, hot, size, 10)
	wantPrefix(t, c, long, size, 50)
}

func TestAPageLargerThanItsTierSaysSo(t *testing.T) {
	c := at(t, "memory://?size=16K")
	putAll(c, prompt(1, 1), 20_000)
	if settle(c); !strings.Contains(c.Status()[0].Problem, "raise ?size=") {
		t.Errorf("%+v", c.Status())
	}
}

func entryPath(dir string, key Key) string { return filepath.Join(dir, entry.PageKey(key)+".lockstep") }

func TestWhatIsNoFileIsDamage(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "kept")
	check(t, os.WriteFile(elsewhere, []byte("x"), 0o600))
	c := at(t, "file://"+dir)
	for i, create := range []func(string) error{
		func(path string) error { return os.Mkdir(path, 0o700) },
		func(path string) error { return syscall.Mkfifo(path, 0o600) },
		func(path string) error { return os.Symlink(elsewhere, path) },
	} {
		keys := prompt(i, 1)
		check(t, create(entryPath(dir, keys[0])))
		wantPrefix(t, c, keys, small, 0)
		if _, err := os.Lstat(entryPath(dir, keys[0])); !errors.Is(err, fs.ErrNotExist) || c.Status()[0].Damaged != int64(i+1) {
			t.Errorf("case %d: %v, %+v", i, err, c.Status())
		}
	}
	_, err := os.Stat(elsewhere)
	check(t, err)
}

func TestWhatAKillLeftIsClearedAway(t *testing.T) {
	dir := t.TempDir()
	abandoned, inProgress := filepath.Join(dir, "1.lockstep-partial"), filepath.Join(dir, "2.lockstep-partial")
	check(t, errors.Join(os.WriteFile(abandoned, []byte("LSKV"), 0o600), os.WriteFile(inProgress, nil, 0o600)))
	check(t, os.Chtimes(abandoned, time.Time{}, time.Now().Add(-time.Minute)))
	at(t, "file://"+dir).Close()
	if left, _ := filepath.Glob(dir + "/*"); len(left) != 1 || left[0] != inProgress {
		t.Errorf("left %v", left)
	}
}

// The folder pins file names, the entry's header, and segments and marks as they are read.
func TestFormatsOfVersion1(t *testing.T) {
	const golden = "testdata/v1"
	keys, records := prompt(1, 2), numbered("record ", 0, 17)
	written, copied := t.TempDir(), t.TempDir()
	writer := at(t, "file://"+written)
	putAll(writer, keys, small)
	writer.Close()
	files, _ := filepath.Glob(written + "/*")
	if pinned, _ := filepath.Glob(golden + "/p*"); len(files) != len(pinned) {
		t.Errorf("wrote %d files, want %d", len(files), len(pinned))
	}
	for _, file := range files {
		got, _ := os.ReadFile(file)
		if want, err := os.ReadFile(filepath.Join(golden, filepath.Base(file))); string(got) != string(want) {
			t.Errorf("%s is %x, want %x (%v)", filepath.Base(file), got, want, err)
		}
	}
	check(t, os.CopyFS(copied, os.DirFS(golden)))
	c := at(t, "file://"+copied)
	wantPrefix(t, c, keys, small, 2)
	join(c).want(t, "", records)
}

// BenchmarkPrefix reads a 2,000-token prompt of SmolLM2-135M.
func BenchmarkPrefix(b *testing.B) {
	const size = 368_640
	for name, url := range map[string]string{"memory": "memory://", "file": "file://" + b.TempDir()} {
		b.Run(name, func(b *testing.B) {
			c, keys := at(b, url), prompt(1, 125)
			putAll(c, keys, size)
			settle(c)
			b.SetBytes(125 * size)
			for b.Loop() {
				if len(c.Prefix(b.Context(), keys, size)) != len(keys) {
					b.Fatal("a miss")
				}
			}
		})
	}
}
