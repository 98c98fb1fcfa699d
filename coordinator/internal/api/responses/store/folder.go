package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const recordSuffix, partSuffix = ".response", ".part"

// ownFile matches the names that the store writes, so that it never removes another file of its folder.
var ownFile = regexp.MustCompile(`^[0-9a-f]{32}\.(response|part)$`)

// folder keeps each record in a file. It counts the files that it found at the start, and those that it wrote.
type folder struct {
	path  string
	queue *queue
}

func openFolder(path string, limit int64) (*folder, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	f := &folder{path: path, queue: newQueue(limit)}
	// A folder that cannot be written should fail now, and not the first request.
	probe := filepath.Join(path, strings.Repeat("0", 32)+partSuffix)
	if err := os.WriteFile(probe, nil, 0o600); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var records []fs.FileInfo
	for _, e := range entries {
		info, err := e.Info()
		switch {
		case err != nil || !ownFile.MatchString(e.Name()):
		case strings.HasSuffix(e.Name(), partSuffix):
			_ = os.Remove(filepath.Join(path, e.Name())) // The next start tries again.
		default:
			records = append(records, info)
		}
	}
	slices.SortFunc(records, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, info := range records {
		f.count(strings.TrimSuffix(info.Name(), recordSuffix), info.Size())
	}
	return f, nil
}

func (f *folder) file(key string) string { return filepath.Join(f.path, key+recordSuffix) }

// count notes a file, in whole blocks, and removes those that must make room for it.
func (f *folder) count(key string, bytes int64) {
	const blockBytes = 4096
	for _, old := range f.queue.push(entry{key: key, bytes: (bytes + blockBytes - 1) / blockBytes * blockBytes}) {
		_ = os.Remove(f.file(old)) // The next start counts one that stays.
	}
}

// put renames a whole file into place, so that a crash never leaves half of a record.
func (f *folder) put(_ context.Context, key string, record []byte) error {
	part := filepath.Join(f.path, key+partSuffix)
	file, err := os.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(record)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(part, f.file(key))
	}
	if err != nil {
		_ = os.Remove(part) // The first error says more.
		return err
	}
	f.count(key, int64(len(record)))
	return nil
}

func (f *folder) open(_ context.Context, key string) (io.ReadCloser, error) {
	file, err := os.Open(f.file(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	return file, err
}

func (f *folder) remove(_ context.Context, key string) error {
	err := os.Remove(f.file(key))
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	} else if err != nil {
		return err
	}
	f.queue.forget(key)
	return err
}

func (*folder) close() {}
