// Package remote fetches a rank's share of the weights from the coordinator and keeps it on disk.
package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	// A reply that stops for this long is asked for again. The coordinator's deadline on progress bounds the retries.
	patience         = 1500 * time.Millisecond
	retryInterval    = 50 * time.Millisecond
	progressInterval = time.Second
	// NATS's pings queue behind the replies, so on a slow link more at once would break the connection.
	maxAsking = 2
	// Damaged replies count as progress, so that deadline does not bound them.
	maxDamaged = 3
)

// Source is a checkpoint.Source. Each region is stored as it arrives, so a broken transfer resumes where it stopped.
type Source struct {
	conn   *transport.Conn
	digest string
	dir    string
	total  int64
	log    *slog.Logger
	asking chan struct{}

	fetched, reused atomic.Int64
	loggedAt        atomic.Int64
	cacheFailed     sync.Once
}

// New reads the weights with that digest, of which the rank needs about total bytes, through the cache under cacheDir.
// Without a cacheDir, nothing is kept.
func New(conn *transport.Conn, digest, cacheDir string, total int64, log *slog.Logger) *Source {
	r := &Source{conn: conn, digest: digest, total: total, log: log, asking: make(chan struct{}, maxAsking)}
	if cacheDir != "" {
		r.dir = filepath.Join(cacheDir, "weights", safeName(digest))
	}
	r.loggedAt.Store(time.Now().UnixNano())
	return r
}

// Read implements checkpoint.Source.
func (r *Source) Read(ctx context.Context, region arch.Region, _ []byte) (arch.DType, []byte, error) {
	if stored := r.cached(region); stored != nil {
		r.reused.Add(int64(len(stored.Data)))
		return stored.DType, stored.Data, nil
	}
	piece, frame, err := r.fetch(ctx, region)
	if err != nil {
		return "", nil, err
	}
	r.keep(region, frame)
	fetched := r.fetched.Add(int64(len(piece.Data)))
	last := r.loggedAt.Load()
	if now := time.Now().UnixNano(); now-last > int64(progressInterval) && r.loggedAt.CompareAndSwap(last, now) {
		r.log.Info("receiving weights", "done", host.Size(fetched+r.reused.Load()), "of_about", host.Size(r.total))
	}
	return piece.DType, piece.Data, nil
}

// cached returns nil for a region that is not on disk, or is damaged there.
func (r *Source) cached(region arch.Region) *wire.Weights {
	if r.dir == "" {
		return nil
	}
	stored, err := load(filepath.Join(r.dir, fileName(region)))
	if err != nil || verify(stored, region) != nil {
		return nil
	}
	return stored
}

func (r *Source) keep(region arch.Region, frame []byte) {
	if r.dir == "" {
		return
	}
	if err := save(filepath.Join(r.dir, fileName(region)), frame); err != nil {
		r.cacheFailed.Do(func() {
			r.log.Warn("cannot keep the weights on disk, so the next start fetches them again; see --cache-dir", "error", err)
		})
	}
}

// Identify asks the coordinator for the digest of the content of weights that go by their stamp.
func (r *Source) Identify(ctx context.Context) (string, error) {
	reply, err := r.ask(ctx, wire.Encode(wire.WeightsRequest{Digest: r.digest, Identify: true}))
	if err != nil {
		return "", err
	}
	answer, err := wire.Decode[wire.Weights](reply)
	if err != nil {
		return "", err
	}
	if answer.Err != "" {
		return "", errors.New(answer.Err)
	}
	return answer.Digest, nil
}

// LogTotals says where the weights came from.
func (r *Source) LogTotals() {
	r.log.Info("weights received", "from_coordinator", host.Size(r.fetched.Load()), "from_disk_cache", host.Size(r.reused.Load()))
}

func (r *Source) fetch(ctx context.Context, region arch.Region) (_ *wire.Weights, frame []byte, _ error) {
	request := wire.Encode(wire.WeightsRequest{Digest: r.digest, Region: region})
	for attempt := 1; ; attempt++ {
		reply, err := r.ask(ctx, request)
		if err != nil {
			return nil, nil, err
		}
		piece, err := wire.Decode[wire.Weights](reply)
		if err == nil {
			if piece.Err != "" {
				return nil, nil, fmt.Errorf("the coordinator cannot send its weights: %s", piece.Err)
			}
			if err = verify(piece, region); err == nil {
				return piece, reply, nil
			}
		}
		if attempt == maxDamaged {
			return nil, nil, fmt.Errorf("part of the weights arrived damaged %d times (%w): check the link, or give the worker its own --model", attempt, err)
		}
		r.log.Warn("asking again for part of the weights", "error", err)
	}
}

// ask fails only when ctx ends.
func (r *Source) ask(ctx context.Context, request []byte) ([]byte, error) {
	select {
	case r.asking <- struct{}{}:
		defer func() { <-r.asking }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		if reply, err := r.conn.Fetch(ctx, wire.WeightsSubject, request, patience); err == nil {
			return reply, nil
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func verify(piece *wire.Weights, region arch.Region) error {
	if want := region.Rows.Len() * piece.DType.RowBytes(region.Cols); len(piece.Data) != want {
		return fmt.Errorf("it has %d bytes where %d are due", len(piece.Data), want)
	}
	if !bytes.Equal(piece.SHA256, wire.WeightsSum(piece.DType, piece.Data)) {
		return errors.New("its checksum does not match")
	}
	return nil
}
