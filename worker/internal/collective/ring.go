package collective

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A large part is handed over in bursts of this size, so that the peer copies out while this rank still copies in.
const burstBytes = 32 << 10

var errDamagedRing = errors.New("the memory shared with it is damaged")

// counters is the start of a ring. Each field has its own pair of cache lines, because processors fetch them in pairs.
type counters struct {
	// written and read count all bytes since the link was made.
	written atomic.Uint64
	_       [120]byte
	read    atomic.Uint64
	_       [120]byte
	// isWriterAsleep asks the ring's reader to wake its writer at the next move, in either direction.
	isWriterAsleep atomic.Bool
	_              [124]byte
}

// ring is a queue of bytes in shared memory, with one writer and one reader.
type ring struct {
	*counters
	bytes []byte
}

func newRing(memory []byte) ring {
	return ring{counters: (*counters)(unsafe.Pointer(&memory[0])), bytes: memory[unsafe.Sizeof(counters{}):]}
}

// put copies data to a position, wrapping round the end.
func (r ring) put(position uint64, data []byte) {
	n := copy(r.bytes[position%uint64(len(r.bytes)):], data)
	copy(r.bytes, data[n:])
}

// get fills data from a position, wrapping round the end.
func (r ring) get(position uint64, data []byte) {
	n := copy(data, r.bytes[position%uint64(len(r.bytes)):])
	copy(data[n:], r.bytes)
}

// rings is a stream through memory that two ranks share, with a ring for each direction.
type rings struct {
	memory  []byte
	out, in ring
	// bell is a socket to the peer that carries no data. A byte on it wakes a sleeping rank, and the kernel closes it
	// however the peer's process ends.
	bell *socket
	// hangup is the error with which the bell closed, or nil while it is open.
	hangup error
}

// newRings takes over the memory and the bell. Exactly one of the two ranks is the first.
func newRings(memory []byte, bell *socket, isFirst bool) *rings {
	half := len(memory) / 2
	r := &rings{memory: memory, out: newRing(memory[:half]), in: newRing(memory[half:]), bell: bell}
	if !isFirst {
		r.out, r.in = r.in, r.out
	}
	return r
}

func (r *rings) write(head, data []byte) (int, error) {
	if r.hangup != nil {
		return 0, r.hangup
	}
	position := r.out.written.Load()
	used := position - r.out.read.Load()
	if used > uint64(len(r.out.bytes)) {
		return 0, errDamagedRing
	}
	head, data = burst(len(r.out.bytes)-int(used), head, data)
	n := len(head) + len(data)
	if n > 0 {
		r.out.put(position, head)
		r.out.put(position+uint64(len(head)), data)
		r.out.written.Store(position + uint64(n))
		r.wakePeer()
	}
	return n, nil
}

// read still gives what a peer wrote before it ended, as a socket does.
func (r *rings) read(head, data []byte) (int, error) {
	position := r.in.read.Load()
	used := r.in.written.Load() - position
	if used == 0 {
		return 0, r.hangup
	}
	if used > uint64(len(r.in.bytes)) {
		return 0, errDamagedRing
	}
	head, data = burst(int(used), head, data)
	n := len(head) + len(data)
	r.in.get(position, head)
	r.in.get(position+uint64(len(head)), data)
	r.in.read.Store(position + uint64(n))
	r.wakePeer()
	return n, nil
}

// burst cuts a header and its data down to what may move at once.
func burst(available int, head, data []byte) (ofHead, ofData []byte) {
	limit := min(available, burstBytes)
	head = head[:min(len(head), limit)]
	return head, data[:min(len(data), limit-len(head))]
}

func (r *rings) wakePeer() {
	if r.in.isWriterAsleep.Load() && r.in.isWriterAsleep.Swap(false) {
		_, _ = r.bell.write(nil, []byte{0}) // If the peer is gone, the next watch finds out.
	}
}

func (r *rings) watch(_, _ bool) unix.PollFd {
	var rung [16]byte
	if _, err := r.bell.read(nil, rung[:]); err != nil {
		r.hangup = err
	}
	r.out.isWriterAsleep.Store(true)
	return r.bell.watch(true, false)
}

func (r *rings) close() {
	r.bell.close()
	_ = unix.Munmap(r.memory) // This fails only for memory that is not mapped.
}
