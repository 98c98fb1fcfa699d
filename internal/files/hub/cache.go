package hub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// cache is one model's part of huggingface_hub's cache:
//
//	models--OWNER--NAME/blobs/ETAG             a file's content
//	models--OWNER--NAME/snapshots/COMMIT/FILE  a link to its blob
//	models--OWNER--NAME/.no_exist/COMMIT/FILE  says that the commit has no such file
//	models--OWNER--NAME/refs/REVISION          holds the commit
//	.locks/models--OWNER--NAME/ETAG.lock       held while the blob is written
//
// One folder is our own:
//
//	models--OWNER--NAME/.headers/COMMIT/FILE   the start of a GGUF file
type cache struct{ root, model string }

func (c cache) folder() string { return "models--" + strings.ReplaceAll(c.model, "/", "--") }

func (c cache) path(parts ...string) string {
	return filepath.Join(c.root, c.folder(), filepath.Join(parts...))
}

func (c cache) snapshot(commit string) string { return c.path("snapshots", commit) }

func (c cache) headers(commit string) string { return c.path(".headers", commit) }

func (c cache) blob(file remoteFile) string { return c.path("blobs", file.etag) }

// commit is what a revision named when it was last fetched, or empty.
func (c cache) commit(revision string) string {
	if commitID.MatchString(revision) {
		return revision
	}
	text, _ := os.ReadFile(c.path("refs", revision)) // an unreadable ref is as good as none
	return commitID.FindString(strings.TrimSpace(string(text)))
}

func (c cache) setCommit(revision, commit string) error {
	return c.replace(c.path("refs", revision), func(temp string) error { return os.WriteFile(temp, []byte(commit), 0o666) })
}

// knows reports whether the cache has the file, or knows that the commit has none.
func (c cache) knows(commit, name string) bool {
	return exists(c.path("snapshots", commit, name)) || exists(c.path(".no_exist", commit, name))
}

// markAbsent only saves a question, so a read-only cache can do without.
func (c cache) markAbsent(commit, name string) {
	_ = c.replace(c.path(".no_exist", commit, name), func(temp string) error { return os.WriteFile(temp, nil, 0o666) })
}

// link puts a file's blob into its snapshot. A file system without links gets the blob itself there.
func (c cache) link(file remoteFile) error {
	return c.replace(c.path("snapshots", file.commit, file.name), func(temp string) error {
		up := strings.Repeat("../", 2+strings.Count(file.name, "/"))
		if os.Symlink(filepath.Join(up, "blobs", file.etag), temp) == nil {
			return nil
		}
		return os.Rename(c.blob(file), temp)
	})
}

// replace makes a file under another name first, so that no reader sees half of it.
func (c cache) replace(path string, create func(temp string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp := c.path("." + rand.Text())
	defer os.Remove(temp)
	if err := create(temp); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

const (
	lockPoll = 100 * time.Millisecond
	// lockPatience is how long another process may hold a blob's lock without adding to the blob.
	lockPatience = 5 * time.Minute
)

// lock takes a blob's lock, and calls waiting once if another process has it.
func (c cache) lock(ctx context.Context, file remoteFile, waiting func()) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(c.root, ".locks", c.folder(), file.etag+".lock"), flock.SetPermissions(0o664))
	for _, dir := range []string{filepath.Dir(lock.Path()), c.path("blobs")} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
	}
	seen, since := int64(-1), time.Now()
	for {
		if locked, err := lock.TryLock(); locked || err != nil {
			return lock, err
		}
		if seen < 0 {
			waiting()
		}
		if written := c.partialBytes(file); written != seen {
			seen, since = written, time.Now()
		} else if time.Since(since) > lockPatience {
			return nil, fmt.Errorf("another process holds %s but has downloaded nothing for %v: stop it and try again", lock.Path(), lockPatience)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(lockPoll):
		}
	}
}

// partialBytes counts what any client has written of a blob. Their unfinished files all start with its name.
func (c cache) partialBytes(file remoteFile) (total int64) {
	blobs, _ := os.ReadDir(c.path("blobs"))
	for _, blob := range blobs {
		if strings.HasPrefix(blob.Name(), file.etag) {
			total += max(0, sizeOf(c.path("blobs", blob.Name())))
		}
	}
	return total
}

// explain adds the fix to an error of the cache's file system.
func (c cache) explain(err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk of the cache %s is too full for %s (%w): free some space, or set HF_HUB_CACHE to a folder on another disk",
			c.root, c.model, err)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("cannot write to the cache (%w): set HF_HUB_CACHE to a folder that this user can write to", err)
	}
	return err
}

func exists(path string) bool { return sizeOf(path) >= 0 }

// sizeOf is negative where there is no file.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return -1
	}
	return info.Size()
}
