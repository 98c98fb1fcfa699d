package httpx

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
)

const (
	maxBodyBytes = 8 << 20
	bodyTimeout  = time.Minute
	// Most clients read no answer until they have sent everything, so a refused upload is discarded for this long.
	discardTimeout = 2 * time.Second
	// A body up to this size is decoded in a few milliseconds.
	quickBodyBytes = 256 << 10

	leastPieceBytes = 4 << 10
	mostPieceBytes  = 64 << 10

	// A request has a connection, goroutines and their buffers, and a map entry for each header.
	exchangeBytes = 32 << 10
	headerBytes   = 96
)

func headBytes(req *http.Request) int64 {
	size := exchangeBytes + 2*len(req.RequestURI)
	for name, values := range req.Header {
		for _, value := range values {
			size += headerBytes + len(name) + len(value)
		}
	}
	return int64(size)
}

// upload is a body in pieces. It grows with what has come, so a length that is only claimed costs nothing.
type upload struct {
	pieces [][]byte
	size   int64
}

// arrive counts a request as an unfinished upload, whose reads end after the timeout or when the budget evicts it.
func arrive(w http.ResponseWriter, memory *budget.Budget, timeout time.Duration) (*budget.Arrival, *readDeadline) {
	deadline := &readDeadline{control: http.NewResponseController(w)}
	deadline.limit(timeout)
	return memory.Arrive("its body", func() { go deadline.limit(0) }), deadline
}

// readBody reads to the end, which is also what makes net/http notice a client that leaves.
func readBody(w http.ResponseWriter, req *http.Request, memory *budget.Budget, headBytes int64) (*upload, error) {
	if req.ContentLength > maxBodyBytes {
		return nil, describeReadError(&http.MaxBytesError{})
	}
	arrival, deadline := arrive(w, memory, bodyTimeout)
	defer arrival.Close()

	source := http.MaxBytesReader(w, req.Body, maxBodyBytes)
	body := new(upload)
	err := arrival.Add(headBytes)
	if err == nil {
		err = body.readFrom(source, arrival)
	}
	if _, isRefused := errors.AsType[*budget.Refusal](err); isRefused {
		body.pieces = nil
		deadline.limit(discardTimeout)
		discard(req.Context(), source)
		deadline.stop()
		return nil, err
	}
	deadline.stop()
	// An eviction looks like a timeout to the reader, and only the arrival can tell them apart.
	if evicted := arrival.Add(0); evicted != nil {
		return nil, evicted
	}
	if err != nil {
		return nil, describeReadError(err)
	}
	_ = deadline.control.SetReadDeadline(time.Time{})
	return body, nil
}

// linger discards a body that has been refused as too large, since closing would break the write of a client that reads
// its answer only afterwards. Meanwhile the request counts as an unfinished upload.
func linger(w http.ResponseWriter, req *http.Request, memory *budget.Budget) {
	arrival, deadline := arrive(w, memory, discardTimeout)
	defer deadline.stop()
	defer arrival.Close()
	if arrival.Add(headBytes(req)) == nil {
		discard(req.Context(), req.Body)
	}
}

// discarding paces all refused bodies together, so that a flood of them leaves the cores to the step loop.
var discarding = rate.NewLimiter(discardBytesPerSecond, discardPieceBytes)

const discardBytesPerSecond, discardPieceBytes = 512 << 20, 256 << 10

// discard reads the rest of a refused body. The refusal is sent however this ends.
func discard(ctx context.Context, body io.Reader) {
	for {
		_, err := io.CopyN(io.Discard, body, discardPieceBytes)
		if err != nil || discarding.WaitN(ctx, discardPieceBytes) != nil {
			return
		}
	}
}

func describeReadError(err error) error {
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return Errorf(http.StatusRequestEntityTooLarge, "the body is over the limit of %d MiB", maxBodyBytes>>20)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return Errorf(http.StatusRequestTimeout, "the body did not arrive within %v", bodyTimeout)
	}
	return Errorf(http.StatusBadRequest, "the body could not be read: %v", err)
}

func (u *upload) readFrom(source io.Reader, arrival *budget.Arrival) error {
	var room []byte
	for {
		var growth int64
		if len(room) == 0 {
			growth = min(max(u.size, leastPieceBytes), mostPieceBytes)
		}
		// Adding nothing still notes that the client is not silent.
		if err := arrival.Add(growth); err != nil {
			return err
		}
		if growth > 0 {
			room = make([]byte, growth)
			u.pieces = append(u.pieces, room[:0])
		}
		n, err := source.Read(room)
		last := &u.pieces[len(u.pieces)-1]
		*last = (*last)[:len(*last)+n]
		room = room[n:]
		u.size += int64(n)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// take joins the pieces and drops them.
func (u *upload) take() string {
	var text strings.Builder
	text.Grow(int(u.size))
	for _, piece := range u.pieces {
		text.Write(piece)
	}
	u.pieces = nil
	return text.String()
}

// decodedBytes estimates the memory of the body together with what is decoded from it. A text is held as sent,
// unescaped and joined. A token id takes four bytes for two. Each small object becomes a much larger struct.
func (u *upload) decodedBytes() int64 {
	const objectBytes = 256
	var objects int64
	for _, piece := range u.pieces {
		objects += int64(bytes.Count(piece, []byte("{")))
	}
	return 3*u.size + min(objects*objectBytes, 5*u.size)
}

// readDeadline lets another goroutine cut a read short, but never once the body has been read.
type readDeadline struct {
	control *http.ResponseController

	mu        sync.Mutex
	at        time.Time
	isStopped bool
}

// limit only ever brings the deadline nearer.
func (d *readDeadline) limit(wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	at := time.Now().Add(wait)
	if !d.isStopped && (d.at.IsZero() || at.Before(d.at)) {
		d.at = at
		_ = d.control.SetReadDeadline(at) // Not every ResponseWriter has deadlines.
	}
}

func (d *readDeadline) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isStopped = true
}
