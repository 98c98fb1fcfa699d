package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// Digest identifies the content of the weight files, wherever they lie, as 64 hexadecimal digits.
// It reads a file only the first time that it meets it, and never one in the hub's cache.
func (c *Checkpoint) Digest() (string, error) {
	sums := make([]string, len(c.files))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, file := range c.files {
		group.Go(func() (err error) {
			sums[i], err = fileSum(file)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	return hashText("lockstep weights 1\n" + strings.Join(sums, "\n")), nil
}

// Stamp stands in for Digest on one host, without reading the files. It changes when they do.
func (c *Checkpoint) Stamp() (string, error) {
	text := "lockstep files"
	for _, file := range c.files {
		info, err := file.Stat()
		if err != nil {
			return "", err
		}
		text += fmt.Sprintf("\n%q %d %d", file.Name(), info.Size(), info.ModTime().UnixNano())
	}
	return hashText(text), nil
}

func hashText(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

var (
	// A snapshot in the hub's cache links each large file to a blob named by its SHA-256.
	blobLink = regexp.MustCompile(`^(?:\.\./){2,}blobs/([0-9a-f]{64})$`)
	sumLine  = regexp.MustCompile(`^[0-9a-f]{64}\n$`)
)

// settleTime is the coarsest clock of a file system. A younger file could change again without a new time.
const settleTime = 2 * time.Second

func fileSum(file *os.File) (string, error) {
	if target, err := os.Readlink(file.Name()); err == nil {
		if match := blobLink.FindStringSubmatch(filepath.ToSlash(target)); match != nil {
			return match[1], nil
		}
	}
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	memo := memoOf(file.Name(), info)
	if sum, ok := memo.recall(); ok {
		return sum, nil
	}
	settled := time.Since(info.ModTime()).Abs() > settleTime
	hash := sha256.New()
	if _, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, info.Size()), make([]byte, 256<<10)); err != nil {
		return "", err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	if settled {
		memo.remember(sum)
	}
	return sum, nil
}

// memo is the note of one file's sum in the user's cache folder. Without a path, it remembers nothing.
type memo struct{ path, stamp string }

func memoOf(name string, info fs.FileInfo) memo {
	cache, err := os.UserCacheDir()
	if err != nil {
		return memo{}
	}
	if name, err = filepath.EvalSymlinks(name); err == nil {
		name, err = filepath.Abs(name)
	}
	if err != nil {
		return memo{}
	}
	return memo{
		path:  filepath.Join(cache, "lockstep", "digests", hashText(name)),
		stamp: fmt.Sprintf("version 1\nsize %d\nmodified %d\nsha256 ", info.Size(), info.ModTime().UnixNano()),
	}
}

// recall treats a note that is stale or half written as none.
func (m memo) recall() (string, bool) {
	text, err := os.ReadFile(m.path)
	line, current := strings.CutPrefix(string(text), m.stamp)
	return strings.TrimSpace(line), err == nil && current && sumLine.MatchString(line)
}

// remember can fail, as on a read-only home, at a cost in time only.
func (m memo) remember(sum string) {
	if m.path != "" && os.MkdirAll(filepath.Dir(m.path), 0o755) == nil {
		_ = os.WriteFile(m.path, []byte(m.stamp+sum+"\n"), 0o644)
	}
}
