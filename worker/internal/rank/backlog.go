package rank

import (
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/wire"
)

const (
	// A backlog is full once it has this many frames and this many bytes. Frames alone would not do: while the sender
	// waits a few milliseconds for a core, short steps make many small ones.
	fullBacklogFrames, fullBacklogBytes = 4, 16 << 20
	mostBacklogFrames                   = 1024
)

// backlog holds the frames of saved pages that NATS has not taken yet. One goroutine adds, and one takes.
type backlog struct {
	frames chan *wire.Saved
	bytes  atomic.Int64
}

func newBacklog() *backlog { return &backlog{frames: make(chan *wire.Saved, mostBacklogFrames)} }

func (b *backlog) hasRoom() bool {
	frames := len(b.frames)
	return frames < fullBacklogFrames || frames < mostBacklogFrames && b.bytes.Load() < fullBacklogBytes
}

// add does not block after hasRoom.
func (b *backlog) add(frame *wire.Saved) {
	b.bytes.Add(bytesOf(frame))
	b.frames <- frame
}

func (b *backlog) close() { close(b.frames) }

// take yields the frames in order, until the backlog is closed and empty.
func (b *backlog) take(yield func(*wire.Saved) bool) {
	for frame := range b.frames {
		b.bytes.Add(-bytesOf(frame))
		if !yield(frame) {
			return
		}
	}
}

func bytesOf(frame *wire.Saved) (bytes int64) {
	for _, part := range frame.Parts {
		bytes += int64(len(part))
	}
	return bytes
}
