// Package store keeps the responses that clients build on. It is not a cache: a response stays until it is deleted, or
// until it is the oldest and the store is full.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"regexp"
	"time"

	"github.com/lockstep/lockstep/transport"
)

// The errors of a Store.
var (
	ErrNotFound    = errors.New("the response is not stored")
	ErrTooLarge    = errors.New("the response would take more than half of the store")
	ErrUnavailable = errors.New("the store of responses has failed")
)

const (
	// MinBytes is the least size of a store.
	MinBytes = 1 << 20
	// patience bounds each use of a store that is reached over the network.
	patience = 10 * time.Second

	defaultMemoryBytes, defaultDiskBytes = 128 << 20, 1 << 30
	forms                                = "memory://, file:///DIR or jetstream://BUCKET"
)

// backend keeps records by key, and drops the oldest to stay within its size. A key is written again only in JetStream, by a resumed stream.
type backend interface {
	put(ctx context.Context, key string, record []byte) error
	// open and remove return ErrNotFound for an unknown key.
	open(ctx context.Context, key string) (io.ReadCloser, error)
	remove(ctx context.Context, key string) error
	close()
}

// Config describes a store.
type Config struct {
	// URL is memory://, file:///DIR or jetstream://BUCKET.
	URL string
	// Bytes is the store's size. Zero is the default for its kind.
	Bytes int64
	// IsShared says that several coordinators use the store.
	IsShared bool
}

var bucketName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Check touches no store.
func (c Config) Check() error {
	switch {
	case c.URL == "" && c.Bytes != 0:
		return errors.New("--responses-store-bytes needs --responses-store")
	case c.URL == "":
		return nil
	case c.Bytes != 0 && c.Bytes < MinBytes:
		return fmt.Errorf("--responses-store-bytes %d: use %dM or more", c.Bytes, MinBytes>>20)
	}
	kind, _, err := c.parse()
	if err == nil && c.IsShared && kind != "jetstream" {
		return errors.New("--failover needs stored responses to be shared: use --responses-store jetstream://BUCKET")
	}
	return err
}

// parse returns the kind of store, and its folder or its bucket.
func (c Config) parse() (kind, place string, err error) {
	// The errors do not repeat the URL, which may hold a password.
	u, err := url.Parse(c.URL)
	switch {
	case err != nil || u.User != nil || u.Opaque != "" || u.Fragment != "":
	case u.RawQuery != "":
		return "", "", errors.New("--responses-store takes no options: give its size with --responses-store-bytes")
	case u.Scheme == "memory" && u.Host+u.Path == "":
		return u.Scheme, "", nil
	case u.Scheme == "file" && u.Host == "" && filepath.Clean("/"+u.Path) != "/":
		return u.Scheme, filepath.Clean(u.Path), nil
	case u.Scheme == "jetstream" && bucketName.MatchString(u.Host+u.Path):
		return u.Scheme, u.Host, nil
	}
	return "", "", errors.New("--responses-store: use " + forms)
}

// Store is safe for concurrent use. Its keys are 32 hexadecimal digits.
type Store struct {
	backend backend
	bytes   int64
}

// Open returns a store that is ready, and must be closed. Only JetStream calls locateNATS.
func Open(ctx context.Context, cfg Config, locateNATS func() (transport.Config, error)) (*Store, error) {
	kind, place, err := cfg.parse()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s := &Store{bytes: cmp.Or(cfg.Bytes, defaultDiskBytes)}
	switch kind {
	case "memory":
		s.bytes = cmp.Or(cfg.Bytes, defaultMemoryBytes)
		s.backend = newMemory(s.bytes)
	case "file":
		s.backend, err = openFolder(place, s.bytes)
	default:
		s.backend, err = openBucket(ctx, place, s.bytes, cfg.IsShared, locateNATS)
	}
	if err != nil {
		return nil, fmt.Errorf("--responses-store %s: %w", cfg.URL, err)
	}
	return s, nil
}

// Close ends the use of the store.
func (s *Store) Close() { s.backend.close() }

// MaxRecordBytes keeps one response from pushing out all the others.
func (s *Store) MaxRecordBytes() int64 { return s.bytes / 2 }

// Save stores a record under a new key.
func (s *Store) Save(ctx context.Context, key string, r Record) error {
	encoded := r.encode()
	if int64(len(encoded)) > s.MaxRecordBytes() {
		return ErrTooLarge
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return unavailable(s.backend.put(ctx, key, encoded))
}

// Load reads a record, with or without its input. It first lets admit refuse the number of bytes that this takes.
func (s *Store) Load(ctx context.Context, key string, withInput bool, admit func(bytes int64) error) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	source, err := s.backend.open(ctx, key)
	if err != nil {
		return Record{}, unavailable(err)
	}
	defer source.Close()
	return readRecord(source, withInput, admit)
}

// Delete removes a record.
func (s *Store) Delete(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return unavailable(s.backend.remove(ctx, key))
}

func unavailable(err error) error {
	if err == nil || errors.Is(err, ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}
