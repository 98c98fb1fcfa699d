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

// flipBit changes a file in place, and keeps its size and its modification time.
func flipBit(path string) {
	modified := must(os.Stat(path)).ModTime()
	content := must(os.ReadFile(path))
	content[len(content)-1] ^= 1
	must(0, os.WriteFile(path, content, 0o644))
	must(0, os.Chtimes(path, time.Time{}, modified))
}

func touch(path string) { must(0, os.Chtimes(path, time.Time{}, time.Now())) }

func TestGuardTellsAChangeFromATouch(t *testing.T) {
	truncate := func(path string) { must(0, os.Truncate(path, 10)) }
	remove := func(path string) { must(0, os.Remove(path)) }
	for name, c := range map[string]struct {
		unhashed bool
		// change happens before the first read, or else during each of so many reads.
		change    func(path string)
		during    int
		wantReads int
		wantErr   string
	}{
		"nothing happens":                {unhashed: true, change: func(string) {}, wantReads: 1},
		"a touch is no change":           {change: touch, wantReads: 1},
		"a deleted file stays readable":  {change: remove, wantReads: 1},
		"a touch repeats the read":       {change: touch, during: 1, wantReads: 2},
		"endless touching ends":          {change: touch, during: 100, wantReads: 3, wantErr: "keeps changing"},
		"a change stops the read":        {change: flipBit, wantErr: "has changed"},
		"a change voids the read":        {change: flipBit, during: 1, wantReads: 1, wantErr: "has changed"},
		"truncating is a change":         {change: truncate, wantErr: "has changed"},
		"a touch before the hash counts": {unhashed: true, change: touch, wantErr: "was written to or touched"},
	} {
		t.Run(name, func(t *testing.T) {
			isolateCache(t)
			dir := modeltest.Tiny(t, modeltest.Shape{Layers: 1, Shards: 2})
			path, files := filepath.Join(dir, secondShard), open(t, dir).Files()
			must(0, files.Settle(t.Context()))
			if !c.unhashed {
				must(files.Digest(t.Context(), checkpoint.Hashing{}))
			}
			if c.during == 0 {
				c.change(path)
			}
			reads := 0
			err := files.Guard(t.Context(), checkpoint.Hashing{}, func() {
				reads++
				if reads <= c.during {
					c.change(path)
				}
			})
			if reads != c.wantReads {
				t.Errorf("%d reads, want %d", reads, c.wantReads)
			}
			if (err != nil) != (c.wantErr != "") || err != nil && !strings.HasPrefix(err.Error(), path+" "+c.wantErr) {
				t.Errorf("got %v, want %q", err, c.wantErr)
			}
		})
	}
}

func TestANoteDoesNotOutliveAChangeThatKeepsTheTime(t *testing.T) {
	isolateCache(t)
	dir := modeltest.Tiny(t, modeltest.Shape{Layers: 1})
	before := digest(t, dir)
	flipBit(filepath.Join(dir, weights))
	if digest(t, dir) == before {
		t.Error("the changed file has the old digest")
	}
}

func TestABlobsNameIsBelievedUntilTheBlobChanges(t *testing.T) {
	isolateCache(t)
	root := t.TempDir()
	snapshot, name := filepath.Join(root, "snapshots", "main"), strings.Repeat("a", 64)
	blob := filepath.Join(root, "blobs", name)
	must(0, os.CopyFS(snapshot, os.DirFS(modeltest.Tiny(t, modeltest.Shape{Layers: 1}))))
	must(0, os.Mkdir(filepath.Dir(blob), 0o755))
	must(0, os.Rename(filepath.Join(snapshot, weights), blob))
	must(0, os.Symlink("../../blobs/"+name, filepath.Join(snapshot, weights)))
	digestOf := func(sum string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte("lockstep weights 1\n"+sum))) }
	if digest(t, snapshot) != digestOf(name) {
		t.Error("an untouched blob was hashed")
	}
	flipBit(blob)
	if digest(t, snapshot) != digestOf(fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(blob))))) {
		t.Error("the digest of a changed blob is not that of its content")
	}
}

func TestHashingShowsProgress(t *testing.T) {
	isolateCache(t)
	dir := modeltest.Tiny(t, modeltest.Shape{})
	files, calls := open(t, dir).Files(), int64(0)
	must(0, files.Settle(t.Context()))
	must(files.Digest(t.Context(), checkpoint.Hashing{Progress: func() { calls++ }}))
	if size := must(os.Stat(filepath.Join(dir, weights))).Size(); calls <= size>>20 {
		t.Errorf("%d calls for %d bytes", calls, size)
	}
}
