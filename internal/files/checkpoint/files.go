package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/host"
)

// Files is the open files of a model or a speculator. It notices when their content is no longer what was opened.
//
// The content has two names. The stamp is made of the files' sizes and times. It costs nothing, but it holds only on
// one host, and it also changes when a file is merely touched. The digest is a hash of the bytes, and settles such doubts.
type Files struct {
	files []*os.File
	// title starts the text from which the digest is made.
	title string
	// opened describes each file as it was when its header was read.
	opened []fs.FileInfo

	// mu is held while files are hashed, so that one hash serves all who wait for it.
	mu sync.Mutex
	// digest is that of the content that was opened. It is empty until it is known.
	digest string
	// hashedStamp and hashedDigest are the result of the last hash, which may be of other content.
	hashedStamp, hashedDigest string
}

// Weights is a Source that reads from Files.
type Weights interface {
	Source
	Files() *Files
	Close() error
}

// A read starts over when a file is touched during it, up to this many times in all.
const readAttempts = 3

// add takes over a file that has just been opened.
func (f *Files) add(file *os.File) (fs.FileInfo, error) {
	f.files = append(f.files, file)
	info, err := file.Stat()
	f.opened = append(f.opened, info)
	return info, err
}

func (f *Files) close() error {
	var err error
	for _, file := range f.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// Stamp names the files as they were opened, without reading them.
func (f *Files) Stamp() string { return stampOf(f.opened) }

// StampV1 is the stamp of the first release, whose coordinator uses it as the digest of weights that it has not hashed.
func (f *Files) StampV1() string {
	text := "lockstep files"
	for i, info := range f.opened {
		text += fmt.Sprintf("\n%q %d %d", f.files[i].Name(), info.Size(), info.ModTime().UnixNano())
	}
	return hashText(text)
}

// stampOf includes the time of the last status change, because a writer can set the modification time back.
func stampOf(infos []fs.FileInfo) string {
	var text strings.Builder
	for _, info := range infos {
		fmt.Fprintln(&text, info.Size(), info.ModTime().UnixNano(), host.ChangeTime(info).UnixNano())
	}
	return hashText(text.String())
}

// Settle waits until any further write would change the stamp. That takes time only for a file that was just written.
func (f *Files) Settle(ctx context.Context) error { return settle(ctx, f.opened, func() {}) }

// Hashing says how files are read for their digest. The zero value uses every core.
type Hashing struct {
	// InBackground takes one core only, because the caller has other work for the rest.
	InBackground bool
	// Progress, if it is set, is called many times a second while files are read.
	Progress func()
}

// Digest identifies the content that was opened, wherever it lies, as 64 hexadecimal digits.
// It fails if a file's stamp changes before the digest is first known.
func (f *Files) Digest(ctx context.Context, how Hashing) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.digest != "" {
		return f.digest, nil
	}
	digest, err := f.hash(ctx, f.opened, how)
	if errors.Is(err, errRestamped) {
		return "", f.changedError("was written to or touched before its checksum was known")
	}
	f.digest = digest
	return digest, err
}

// Expect fails unless the content that was opened has this digest.
func (f *Files) Expect(ctx context.Context, digest string, how Hashing) error {
	own, err := f.Digest(ctx, how)
	if err == nil && own != digest {
		return f.changedError("does not hold the weights that the server started with")
	}
	return err
}

// Guard calls read, and fails unless the files held the content that was opened for all of that call.
// If a file is only touched meanwhile, read is called again.
func (f *Files) Guard(ctx context.Context, how Hashing, read func()) error {
	for range readAttempts {
		before, err := f.verify(ctx, how)
		if errors.Is(err, errRestamped) {
			continue
		}
		if err != nil {
			return err
		}
		read()
		if err := f.checkStamp(before); !errors.Is(err, errRestamped) {
			return err
		}
	}
	return f.changedError("keeps changing while it is read")
}

// verify returns the files' present state, if their content is still what was opened.
func (f *Files) verify(ctx context.Context, how Hashing) ([]fs.FileInfo, error) {
	now, err := f.stat()
	if err != nil || stampOf(now) == f.Stamp() {
		return now, err
	}
	opened, err := f.Digest(ctx, how)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	present, err := f.hash(ctx, now, how)
	if err == nil && present != opened {
		err = f.changedError("has changed since it was opened")
	}
	return now, err
}

// hash returns the digest of the files in the state that infos describe, or errRestamped if they have left that state.
func (f *Files) hash(ctx context.Context, infos []fs.FileInfo, how Hashing) (string, error) {
	stamp := stampOf(infos)
	if stamp == f.hashedStamp {
		return f.hashedDigest, nil
	}
	if how.Progress == nil {
		how.Progress = func() {}
	}
	if err := settle(ctx, infos, how.Progress); err != nil {
		return "", err
	}
	sums, err := fileSums(ctx, f.files, infos, how)
	if err != nil {
		return "", err
	}
	f.hashedStamp = stamp
	f.hashedDigest = hashText(f.title + "\n" + strings.Join(sums, "\n"))
	return f.hashedDigest, nil
}

func (f *Files) stat() ([]fs.FileInfo, error) {
	infos := make([]fs.FileInfo, len(f.files))
	for i, file := range f.files {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		infos[i] = info
	}
	return infos, nil
}

// errRestamped says that a file's stamp is not the expected one. Its content may still be the same.
var errRestamped = errors.New("the file's stamp has changed")

func (f *Files) checkStamp(infos []fs.FileInfo) error {
	for i, file := range f.files {
		if err := checkFileStamp(file, infos[i]); err != nil {
			return err
		}
	}
	return nil
}

func checkFileStamp(file *os.File, expected fs.FileInfo) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	sameTimes := info.ModTime().Equal(expected.ModTime()) && host.ChangeTime(info).Equal(host.ChangeTime(expected))
	if !sameTimes || info.Size() != expected.Size() {
		return errRestamped
	}
	return nil
}

// changedError names the file that changed last, since the digest cannot say which one differs.
func (f *Files) changedError(what string) error {
	infos, err := f.stat()
	if err != nil {
		return err
	}
	last := 0
	for i, info := range infos {
		if host.ChangeTime(info).After(host.ChangeTime(infos[last])) {
			last = i
		}
	}
	return fmt.Errorf("%s %s: restart the server to serve what is there now", f.files[last].Name(), what)
}
