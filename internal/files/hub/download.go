package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// download puts a file into its snapshot, fetching only the bytes that the cache lacks.
func (f *fetcher) download(ctx context.Context, file remoteFile) error {
	present := func() bool { return sizeOf(filepath.Join(f.cache.snapshot(file.commit), file.name)) == file.size }
	if present() {
		return nil
	}
	lock, err := f.cache.lock(ctx, file, func() { f.progress.note("waiting for another process to download %s", file.name) })
	if err != nil {
		return err
	}
	defer lock.Close()
	if present() {
		return nil
	}
	if sizeOf(f.cache.blob(file)) != file.size {
		if err := f.downloadBlob(ctx, file); err != nil {
			return err
		}
	}
	return f.cache.link(file)
}

func (f *fetcher) downloadBlob(ctx context.Context, file remoteFile) error {
	blob, err := openPartial(f.cache.blob(file)+".incomplete", file)
	if err != nil {
		return err
	}
	defer blob.disk.Close()
	if need, free := file.size-blob.written, freeBytes(f.cache.root); uint64(need) > free {
		return fmt.Errorf("%s needs %s and %s are free: %w", file.name, megabytes(need), megabytes(int64(free)), syscall.ENOSPC)
	}
	meter := f.progress.start(file, blob.written)
	defer meter.stop()
	furthest, damaged := blob.written, 0
	err = f.client.retry(ctx, file.name, func() (advanced bool, err error) {
		if blob.written < file.size {
			err = f.client.receive(ctx, blob, meter)
		}
		advanced, furthest = blob.written > furthest, max(furthest, blob.written)
		if err != nil || blob.isIntact() {
			return advanced, err
		}
		// The first mismatch may be the fault of the bytes that were resumed from.
		if damaged++; damaged == 1 {
			furthest = 0
			return advanced, cmp.Or[error](blob.restart(), transient{error: errors.New("wrong checksum")})
		}
		return false, cmp.Or(os.Remove(blob.disk.Name()),
			fmt.Errorf("%q of %s arrived twice with the wrong checksum: check HF_ENDPOINT and any proxy, then try again", file.name, f.cache.model))
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(blob.disk.Sync(), blob.disk.Close()); err != nil {
		return err
	}
	return os.Rename(blob.disk.Name(), f.cache.blob(file))
}

// receive appends the rest of a file to its blob, and gives up when the bytes stop coming.
func (c *client) receive(ctx context.Context, blob *partial, meter *meter) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := time.AfterFunc(c.idleTimeout, func() { cancel(fmt.Errorf("no data for %v", c.idleTimeout)) })
	defer idle.Stop()
	response, err := c.request(ctx, http.MethodGet, c.fileAddress(blob.commit, blob.name), blob.commit, blob.written)
	if errors.Is(err, errNoFile) {
		return transient{error: errors.New("HTTP 404 for a file that the hub lists")}
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	// A server that does not resume sends the file from its start.
	if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", blob.written)) {
		if err := blob.restart(); err != nil {
			return err
		}
	}
	buf := make([]byte, 256<<10)
	for blob.written < blob.size {
		idle.Reset(c.idleTimeout)
		n, readErr := response.Body.Read(buf[:min(int64(len(buf)), blob.size-blob.written)])
		idle.Stop() // a slow disk is not a silent hub
		if err := blob.append(buf[:n]); err != nil {
			return err
		}
		meter.set(blob.written)
		if readErr != nil && blob.written < blob.size {
			return transient{error: cmp.Or(context.Cause(ctx), readErr)}
		}
	}
	return nil
}

// partial is an unfinished blob, with the hash of its bytes so far.
type partial struct {
	remoteFile
	disk    *os.File
	hash    hash.Hash
	written int64
}

func openPartial(path string, file remoteFile) (*partial, error) {
	disk, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	p := &partial{remoteFile: file, disk: disk, hash: file.newHash()}
	if p.written, err = io.Copy(p.hash, disk); err == nil && p.written > file.size {
		err = p.restart()
	}
	if err != nil {
		disk.Close()
		return nil, err
	}
	return p, nil
}

func (p *partial) append(data []byte) error {
	n, err := p.disk.WriteAt(data, p.written)
	p.hash.Write(data[:n])
	p.written += int64(n)
	return err
}

func (p *partial) restart() error {
	p.hash, p.written = p.newHash(), 0
	return p.disk.Truncate(0)
}

// checksumForm is that of the hub's own etags. A mirror's may be an MD5 or only look like one, as in an encrypted bucket.
var checksumForm = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

func (p *partial) isIntact() bool {
	return !checksumForm.MatchString(p.etag) || hex.EncodeToString(p.hash.Sum(nil)) == p.etag
}

// newHash starts the hash that the file's content turns into its etag.
func (f remoteFile) newHash() hash.Hash {
	if len(f.etag) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	git := sha1.New()
	fmt.Fprintf(git, "blob %d\x00", f.size)
	return git
}
