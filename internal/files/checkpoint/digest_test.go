package checkpoint_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// isolateCache gives the test a user cache folder of its own, and returns the pattern of the notes in it.
func isolateCache(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "")
	return filepath.Join(must(os.UserCacheDir()), "lockstep", "digests", "*")
}

func digest(t *testing.T, dir string) string {
	return must(open(t, dir).Files().Digest(t.Context(), checkpoint.Hashing{}))
}

func setTime(dir string, seconds int64) {
	must(0, os.Chtimes(filepath.Join(dir, weights), time.Time{}, time.Unix(seconds, 0)))
}

func TestACopyHasTheDigestOfItsHubSnapshot(t *testing.T) {
	snapshot, plain := modeltest.SmolLM(t), t.TempDir()
	isolateCache(t)
	// A link straight to the blob does not look like a snapshot's, so its content is hashed.
	for _, name := range []string{"config.json", weights} {
		must(0, os.Symlink(must(filepath.EvalSymlinks(filepath.Join(snapshot, name))), filepath.Join(plain, name)))
	}
	want := fmt.Sprintf("%x", sha256.Sum256([]byte("lockstep weights 1\n5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c")))
	if a, b := digest(t, snapshot), digest(t, plain); a != want || b != want {
		t.Errorf("the snapshot has %s and the copy %s, want %s", a, b, want)
	}
}

func TestDigestFollowsTheContentOfEveryShard(t *testing.T) {
	isolateCache(t)
	a, b := modeltest.Tiny(t, modeltest.Shape{Shards: 2}), modeltest.Tiny(t, modeltest.Shape{Shards: 2})
	if digest(t, a) != digest(t, b) {
		t.Error("equal weights have different digests")
	}
	content := must(os.ReadFile(filepath.Join(b, secondShard)))
	content[len(content)-1] ^= 1
	if write(t, b, secondShard, string(content)); digest(t, a) == digest(t, b) {
		t.Error("a changed bit left the digest alone")
	}
}

// The golden note also pins the bits of the dummy weights, from which a tiny model is made.
func TestASumIsRememberedUntilTheFileChanges(t *testing.T) {
	notes, dir := isolateCache(t), modeltest.Tiny(t, modeltest.Shape{})
	setTime(dir, 1700000000)
	first := digest(t, dir)
	note := must(filepath.Glob(notes))[0]
	golden := string(must(os.ReadFile("testdata/digest.golden")))
	if got := string(must(os.ReadFile(note))); got != golden {
		t.Fatalf("the note is\n%swant\n%s", got, golden)
	}
	if write(t, "", note, golden[:len(golden)-10]); digest(t, dir) != first {
		t.Error("half a note was believed")
	}
	if write(t, "", note, golden[:len(golden)-65]+strings.Repeat("0", 64)+"\n"); digest(t, dir) == first {
		t.Error("the file was hashed again although its note is current")
	}
	if setTime(dir, 1700000001); digest(t, dir) != first {
		t.Error("a stale note was believed")
	}
	t.Setenv("HOME", filepath.Join(dir, "config.json"))
	if digest(t, dir) != first {
		t.Error("the digest differs where no note can be written")
	}
}
