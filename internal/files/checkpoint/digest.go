package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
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

	"github.com/lockstep/lockstep/internal/host"
)

// modelTitle starts the text from which a model's digest is made.
const modelTitle = "lockstep weights 1"

func hashText(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// A file can change again within one tick of its file system's clock, and keep its times.
const (
	fineTick = 20 * time.Millisecond
	// coarseTick is for file systems that keep whole seconds.
	coarseTick = 2 * time.Second
)

// settle waits until the tick in which each file last changed is over.
func settle(ctx context.Context, infos []fs.FileInfo, progress func()) error {
	var wait time.Duration
	for _, info := range infos {
		changed := host.ChangeTime(info)
		tick := fineTick
		if changed.Nanosecond() == 0 {
			tick = coarseTick
		}
		wait = max(wait, tick-time.Since(changed).Abs())
	}
	for ; wait > 0 && ctx.Err() == nil; wait -= fineTick {
		time.Sleep(min(wait, fineTick))
		progress()
	}
	return ctx.Err()
}

// fileSums returns the SHA-256 of each file, or errRestamped if one is no longer as infos describe it.
func fileSums(ctx context.Context, files []*os.File, infos []fs.FileInfo, how Hashing) ([]string, error) {
	sums := make([]string, len(files))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	if how.InBackground {
		group.SetLimit(1)
	}
	for i, file := range files {
		group.Go(func() (err error) {
			sums[i], err = fileSum(ctx, file, infos[i], how.Progress)
			return err
		})
	}
	return sums, group.Wait()
}

// fileSum reads a file only if neither the hub's cache nor a note has its sum.
func fileSum(ctx context.Context, file *os.File, info fs.FileInfo, progress func()) (string, error) {
	if err := checkFileStamp(file, info); err != nil {
		return "", err
	}
	// A blob's name and a note are found by the path, which may lead to another file by now.
	var note memo
	if atPath, err := os.Stat(file.Name()); err == nil && os.SameFile(atPath, info) {
		if sum, ok := blobSum(file.Name(), info); ok {
			return sum, nil
		}
		note = memoOf(file.Name(), info)
	}
	if sum, ok := note.recall(); ok {
		return sum, nil
	}
	sum, err := readSum(ctx, io.NewSectionReader(file, 0, info.Size()), progress)
	if err != nil {
		return "", err
	}
	if err := checkFileStamp(file, info); err != nil {
		return "", err
	}
	note.remember(sum)
	return sum, nil
}

func readSum(ctx context.Context, content io.Reader, progress func()) (string, error) {
	hash := sha256.New()
	buffer := make([]byte, 256<<10)
	for ctx.Err() == nil {
		n, err := content.Read(buffer)
		hash.Write(buffer[:n])
		progress()
		if errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		}
		if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}

var (
	// A snapshot in the hub's cache links each large file to a blob named by its SHA-256.
	blobLink = regexp.MustCompile(`^(?:\.\./){2,}blobs/([0-9a-f]{64})$`)
	sumLine  = regexp.MustCompile(`^[0-9a-f]{64}\n$`)
)

// blobSum believes a blob's name unless the blob has changed since the link to it was made, which a download does last.
func blobSum(path string, blob fs.FileInfo) (string, bool) {
	target, _ := os.Readlink(path) // Most files are not links.
	match := blobLink.FindStringSubmatch(filepath.ToSlash(target))
	link, err := os.Lstat(path)
	if match == nil || err != nil {
		return "", false
	}
	changed := blob.ModTime().After(link.ModTime()) || host.ChangeTime(blob).After(host.ChangeTime(link))
	return match[1], !changed
}

// memo is the note of one file's sum in the user's cache folder. Without a path, it remembers nothing.
type memo struct {
	path, heading string
	fileChanged   time.Time
}

func memoOf(name string, info fs.FileInfo) memo {
	cache, err := host.CacheDir()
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
		path:        filepath.Join(cache, "digests", hashText(name)),
		heading:     fmt.Sprintf("version 1\nsize %d\nmodified %d\nsha256 ", info.Size(), info.ModTime().UnixNano()),
		fileChanged: host.ChangeTime(info),
	}
}

// recall ignores a note that is half written, describes another size or time, or is older than the file's last change.
func (m memo) recall() (string, bool) {
	note, err := os.Stat(m.path)
	if err != nil || !note.ModTime().After(m.fileChanged) {
		return "", false
	}
	text, err := os.ReadFile(m.path)
	line, current := strings.CutPrefix(string(text), m.heading)
	return strings.TrimSpace(line), err == nil && current && sumLine.MatchString(line)
}

// remember can fail, as on a read-only home, at a cost in time only.
func (m memo) remember(sum string) {
	if m.path != "" && os.MkdirAll(filepath.Dir(m.path), 0o755) == nil {
		_ = os.WriteFile(m.path, []byte(m.heading+sum+"\n"), 0o644)
	}
}
