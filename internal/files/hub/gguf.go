package hub

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// errNotGGUF is for a name without a tag, whose repository has safetensors, or no GGUF model, or cannot be listed.
var errNotGGUF = errors.New("it is not known to be a repository of GGUF files")

// maxDepth is how deep in a repository a cached file is looked for.
const maxDepth = 4

func (f *fetcher) resolveGGUF(ctx context.Context) (string, error) {
	commit := f.cache.commit(f.revision)
	cached := f.cachedGGUF(commit)
	return f.refresh(ctx, cached, commit == f.revision, func() (string, error) { return f.updateGGUF(ctx, cached != "") })
}

// cachedGGUF is the path of the cached model that the tag picks, or empty.
func (f *fetcher) cachedGGUF(commit string) string {
	if commit == "" {
		return ""
	}
	for _, dir := range f.ggufFolders(commit) {
		name, ok := gguf.Pick(ggufFiles(dir, maxDepth), cmp.Or(f.tag, gguf.DefaultTag))
		if path := filepath.Join(dir, name); ok && f.opens(path) {
			return path
		}
	}
	return ""
}

func (f *fetcher) ggufFolders(commit string) []string {
	if f.skipWeights {
		return []string{f.cache.snapshot(commit), f.cache.headers(commit)}
	}
	return []string{f.cache.snapshot(commit)}
}

// opens finds a part that is missing or was cut short.
func (f *fetcher) opens(path string) bool {
	if f.skipWeights {
		return !slices.ContainsFunc(gguf.Parts(path), func(part string) bool { return !exists(part) })
	}
	weights, err := checkpoint.Open(path)
	return err == nil && weights.Close() == nil
}

func (f *fetcher) updateGGUF(ctx context.Context, cached bool) (string, error) {
	var repo listing
	var err error
	if cached {
		repo, err = f.client.listOnce(ctx, f.revision, min(updateCheckTimeout, f.client.statTimeout))
	} else if repo, err = f.client.list(ctx, f.revision); err != nil && f.tag == "" {
		err = errNotGGUF
	}
	if err != nil {
		return "", err
	}
	name, ok := gguf.Pick(repo.files, cmp.Or(f.tag, gguf.DefaultTag))
	switch {
	case f.tag == "" && (!ok || slices.Contains(repo.files, checkpoint.WeightsFile) || slices.Contains(repo.files, checkpoint.IndexFile)):
		return "", errNotGGUF
	case !ok:
		return "", noSuchTag(f.cache.model, f.tag, gguf.Models(repo.files))
	}
	path, err := f.fetchGGUF(ctx, repo.commit, name)
	if err == nil && repo.commit != f.cache.commit(f.revision) {
		err = f.cache.setCommit(f.revision, repo.commit)
	}
	return path, err
}

// fetchGGUF takes the headers first, so that a model which cannot be served is refused before its weights move.
func (f *fetcher) fetchGGUF(ctx context.Context, commit, name string) (string, error) {
	for _, dir := range f.ggufFolders(commit) {
		if path := filepath.Join(dir, name); f.opens(path) {
			return path, nil
		}
	}
	parts, header := gguf.Parts(name), filepath.Join(f.cache.headers(commit), name)
	err := inParallel(ctx, parts, func(ctx context.Context, part string) error {
		err := f.fetchHeader(ctx, commit, part)
		if errors.Is(err, errNoFile) {
			return fmt.Errorf("%s lacks %q, one of the model's %d parts: try another quantization or --revision", f.cache.model, part, len(parts))
		}
		return err
	})
	if err != nil || f.skipWeights {
		return header, err
	}
	if _, err := checkpoint.ReadConfig(header); err != nil {
		return "", err
	}
	err = inParallel(ctx, parts, func(ctx context.Context, part string) error { return f.fetch(ctx, commit, part) })
	return filepath.Join(f.cache.snapshot(commit), name), err
}

func (f *fetcher) fetchHeader(ctx context.Context, commit, name string) error {
	path := filepath.Join(f.cache.headers(commit), name)
	if exists(path) {
		return nil
	}
	file, err := f.client.stat(ctx, commit, name)
	if err != nil {
		return err
	}
	return f.client.retry(ctx, name, func() (advanced bool, err error) {
		header, err := f.client.receiveHeader(ctx, commit, file)
		if err != nil {
			return false, err
		}
		return false, f.cache.replace(path, func(temp string) error { return os.WriteFile(temp, header, 0o666) })
	})
}

// receiveHeader downloads a GGUF file only as far as its header goes.
func (c *client) receiveHeader(ctx context.Context, commit string, file remoteFile) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := time.AfterFunc(c.idleTimeout, func() { cancel(fmt.Errorf("no data for %v", c.idleTimeout)) })
	defer idle.Stop()
	response, err := c.request(ctx, http.MethodGet, c.fileAddress(commit, file.name), commit, 0)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	start := &fileStart{body: response.Body, advanced: func() { idle.Reset(c.idleTimeout) }}
	if _, err := gguf.Parse(start, file.size); start.err != nil {
		return nil, transient{error: cmp.Or(context.Cause(ctx), start.err)}
	} else if err != nil {
		return nil, fmt.Errorf("%q of %s %w", file.name, c.model, err)
	}
	return start.received.Bytes(), nil
}

// fileStart receives as much of a file as is read from it.
type fileStart struct {
	body     io.Reader
	advanced func()
	received bytes.Buffer
	err      error
}

func (s *fileStart) ReadAt(dst []byte, offset int64) (int, error) {
	if missing := offset + int64(len(dst)) - int64(s.received.Len()); missing > 0 && s.err == nil {
		_, s.err = io.CopyN(&s.received, s.body, missing)
		s.advanced()
	}
	if s.err != nil {
		return 0, s.err
	}
	return copy(dst, s.received.Bytes()[offset:]), nil
}
