package collective

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/worker/internal/track"
)

const (
	// Sleeping in the kernel costs several times an exchange itself, so a rank polls for this long first.
	// That outlasts a peer's loss of its core to a short task. Between polls it offers its own to any thread that wants it.
	spinFor = 2 * time.Millisecond
	// A sleeping rank looks this often whether its epoch has ended.
	sleepMillis = 10
)

// stream carries bytes to and from one peer, in order. None of its methods blocks.
type stream interface {
	// write and read move what they can of head and then of data, which may be nothing.
	write(head, data []byte) (int, error)
	read(head, data []byte) (int, error)
	// watch returns what to poll until a read or a write can move more. It covers only what happens after the call,
	// so the caller must try them once more before it sleeps.
	watch(isReading, isWriting bool) unix.PollFd
	close()
}

// links carries parts over one stream per peer.
type links struct {
	tracker *track.Tracker
	byRank  []link
	polled  []unix.PollFd
}

// link is the stream to one peer, and how far the current collective has come on it.
type link struct {
	// stream is nil for this rank itself.
	stream stream
	// whyNotShared is set if the two ranks tried to share memory, and could not.
	whyNotShared error

	outHead, inHead [headerBytes]byte
	// unwritten and unread count the bytes that are still to move, of the header and the data together.
	unwritten, unread int
}

func (l *links) close() {
	if l == nil {
		return
	}
	for i := range l.byRank {
		if s := l.byRank[i].stream; s != nil {
			s.close()
		}
	}
}

// exchange interleaves all writes and reads, so that two ranks with full buffers cannot block each other.
func (l *links) exchange(ctx context.Context, peers []peer) error {
	for r := range peers {
		l.byRank[r].begin(&peers[r])
	}
	var idleSince time.Time
	isWatching := false
	for waitingFor := fault.NoRank; ; {
		moved, late, err := l.pump(peers)
		if err != nil || late == fault.NoRank {
			return err
		}
		if late != waitingFor {
			waitingFor = late
			l.tracker.Wait(late)
		}
		switch {
		case moved:
			l.tracker.Moved()
			idleSince = time.Now()
			isWatching = false
		case idleSince.IsZero():
			idleSince = time.Now()
		case time.Since(idleSince) < spinFor:
			host.Yield()
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !isWatching:
			l.watch()
			isWatching = true
		default:
			_, _ = unix.Poll(l.polled, sleepMillis) // whatever woke it, the next pump finds out
			isWatching = false
		}
	}
}

// pump moves what can move without blocking, and names a rank that is still awaited.
func (l *links) pump(peers []peer) (moved bool, late int, err error) {
	late = fault.NoRank
	for r := range peers {
		k := &l.byRank[r]
		before := k.pending()
		if err := k.send(&peers[r].send); err != nil {
			site := peers[r].send.header.site.Counterpart()
			return false, r, &fault.Error{Rank: r, Site: site, Cause: fault.LinkLost, Detail: err.Error()}
		}
		if err := k.receive(&peers[r].receive); err != nil {
			return false, r, err
		}
		moved = moved || k.pending() < before
		if k.pending() > 0 && late == fault.NoRank {
			late = r
		}
	}
	return moved, late, nil
}

// watch lists what can end a sleep.
func (l *links) watch() {
	l.polled = l.polled[:0]
	for i := range l.byRank {
		if k := &l.byRank[i]; k.pending() > 0 {
			l.polled = append(l.polled, k.stream.watch(k.unread > 0, k.unwritten > 0))
		}
	}
}

func (k *link) begin(p *peer) {
	k.unwritten, k.unread = 0, 0
	if len(p.send.data) > 0 {
		k.outHead = p.send.header.encode()
		k.unwritten = headerBytes + len(p.send.data)
	}
	if len(p.receive.data) > 0 {
		k.unread = headerBytes + len(p.receive.data)
	}
}

func (k *link) pending() int { return k.unwritten + k.unread }

func (k *link) send(p *part) error {
	if k.unwritten == 0 {
		return nil
	}
	n, err := k.stream.write(last(k.unwritten, k.outHead[:], p.data))
	k.unwritten -= n
	return err
}

// receive checks the header as soon as it is whole, because a wrong part may never have as many bytes as are due.
func (k *link) receive(p *part) error {
	if k.unread == 0 {
		return nil
	}
	lackedHeader := k.unread > len(p.data)
	n, err := k.stream.read(last(k.unread, k.inHead[:], p.data))
	if err != nil {
		return p.header.blame(fault.LinkLost, err.Error())
	}
	k.unread -= n
	if lackedHeader && k.unread <= len(p.data) {
		return p.header.verify(k.inHead[:])
	}
	return nil
}

// last returns the last n bytes of a header followed by its data.
func last(n int, head, data []byte) (ofHead, ofData []byte) {
	if n <= len(data) {
		return nil, data[len(data)-n:]
	}
	return head[len(head)+len(data)-n:], data
}
