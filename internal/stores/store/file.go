package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	entrySuffix = ".lockstep"
	draftSuffix = ".lockstep-partial"
	// A partial file this old was left by a process that died.
	draftLife = 10 * time.Second
)

// ErrNoFolder is the listing of a folder that no Put has made yet, or whose name is mistyped.
var ErrNoFolder = errors.New("no such folder")

// folder keeps an entry in a file, which gets its name only once it is whole. Its time of modification is its last use.
// Nothing is synced: what a power cut tears fails its checksum.
type folder string

// fileFootprint allows for whole blocks, and for the file's name in the folder.
func fileFootprint(bytes int64) int64 { return (bytes+4095)/4096*4096 + 256 }

func (f folder) path(key string) string { return filepath.Join(string(f), key+entrySuffix) }

func (f folder) Get(_ context.Context, key string) ([]byte, error) {
	file, err := os.OpenFile(f.path(key), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, ErrMiss
	case errors.Is(err, syscall.ELOOP):
		return foreign, nil
	case err != nil:
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > MaxValueBytes {
		return foreign, nil
	}
	value := make([]byte, info.Size())
	n, err := io.ReadFull(file, value)
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if !IsJournal(key) { // reading a journal must not change which of its segments is the oldest
		_ = f.touch(key) // a read-only folder is still good to read
	}
	return value[:n], nil
}

func (f folder) touch(key string) error { return os.Chtimes(f.path(key), time.Time{}, time.Now()) }

func (f folder) Put(_ context.Context, key string, value []byte) error {
	if f.touch(key) == nil {
		return nil
	}
	draft, err := os.CreateTemp(string(f), "*"+draftSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(string(f), 0o700); err == nil {
			draft, err = os.CreateTemp(string(f), "*"+draftSuffix)
		}
	}
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(value)
	if err := cmp.Or(err, draft.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link replaces nothing. Where there are no links, two writers can race for a key.
	switch err := os.Link(draft.Name(), f.path(key)); {
	case errors.Is(err, fs.ErrExist):
		return nil
	case errors.Is(err, syscall.EPERM) || errors.Is(err, errors.ErrUnsupported):
		return os.Rename(draft.Name(), f.path(key))
	default:
		return err
	}
}

func (f folder) Delete(_ context.Context, key string) error {
	if err := os.Remove(f.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// List also clears away abandoned partial files.
func (f folder) List(ctx context.Context) (items []Item, err error) {
	files, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoFolder
	} else if err != nil {
		return nil, err
	}
	for _, file := range files {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		key, isEntry := strings.CutSuffix(file.Name(), entrySuffix)
		isEntry = isEntry && validKey.MatchString(key)
		if !file.Type().IsRegular() || !isEntry && !strings.HasSuffix(file.Name(), draftSuffix) {
			continue
		}
		switch info, err := file.Info(); {
		case err != nil: // another process has deleted it
		case isEntry:
			items = append(items, Item{Key: key, Bytes: fileFootprint(info.Size()), Used: info.ModTime()})
		case time.Since(info.ModTime()) > draftLife:
			_ = os.Remove(filepath.Join(string(f), file.Name())) // or the next listing does
		}
	}
	return items, nil
}

func (folder) Close() {}
