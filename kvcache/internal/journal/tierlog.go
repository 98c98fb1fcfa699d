package journal

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/internal/stores/store"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

// These shape the marks by which the end of a log is found, and time the search for it.
const (
	digitBits = 4
	digits    = 8 // of a position
	FanOut    = 1 << digitBits

	pollGap        = 3   // missing segments in a row that end a poll
	historyGap     = 256 // and a read back in time
	historyTimeout = 5 * time.Second
	SearchInterval = 30 * time.Second
	markInterval   = 2 * time.Second
)

// tierLog is a journal in one tier: segments at the positions 0, 1, 2 and so on, shared by all writers.
//
// A writer claims a position by putting its segment there and reading it back. If another was first, it tries the next.
// Nothing is listed or overwritten, and old segments vanish, so the end is found through empty entries called marks:
// the mark (level, n) says that the log has reached position n × 16^level. A search goes down the levels, and finds one
// hexadecimal digit of the last position on each. A digit of 0 needs no mark; on level 0 the segments are their own marks.
type tierLog struct {
	life context.Context
	tier *tier.Tier
	name [32]byte
	wake chan struct{}

	next             uint64 // the first position not known to be taken
	searched, marked time.Time
	found            []segment

	mu          sync.Mutex
	unsent      []segment
	unsentBytes int
}

// offer queues a segment. If the tier is down for long, the oldest are lost.
func (l *tierLog) offer(s segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsent, l.unsentBytes = append(l.unsent, s), l.unsentBytes+len(s.records)
	for len(l.unsent) > KeptSegments || len(l.unsent) > 1 && l.unsentBytes > keptBytes {
		l.dropOldest()
		l.tier.Dropped.Add(1)
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *tierLog) dropOldest() {
	l.unsentBytes -= len(l.unsent[0].records)
	l.unsent[0] = segment{}
	l.unsent = l.unsent[1:]
}

// oldestAfter forgets the segment that was sent, and returns the next to send.
func (l *tierLog) oldestAfter(sent uint64) (_ segment, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unsent) > 0 && l.unsent[0].stamp == sent {
		l.dropOldest()
	}
	if len(l.unsent) == 0 {
		return segment{}, false
	}
	return l.unsent[0], true
}

// exchange writes what is queued, and returns the segments that it has come across.
func (l *tierLog) exchange(poll bool) (found []segment) {
	var err error
	if time.Since(l.searched) > SearchInterval {
		err = l.search()
	} else if poll {
		err = l.poll()
	}
	for s, ok := l.oldestAfter(0); ok && err == nil && l.tier.Writable(); s, ok = l.oldestAfter(s.stamp) {
		if err = l.write(s); err != nil {
			break
		}
	}
	if err != nil { // the store may come back empty, or far ahead
		l.searched = time.Time{}
	}
	found, l.found = l.found, nil
	return found
}

// read visits entries until visit returns false. It gives nil for a missing one, and an empty payload for a damaged one.
func (l *tierLog) read(ctx context.Context, n int, key func(int) string, visit func(i int, payload []byte) bool) (failure error) {
	i := -1
	err := l.tier.ReadEach(ctx, n, key, entry.AnyLength, func(sealed []byte, err error) bool {
		switch i++; {
		case err == nil:
			return visit(i, entry.Payload(sealed))
		case errors.Is(err, store.ErrMiss):
			return visit(i, nil)
		case errors.Is(err, entry.ErrDamaged):
			// Its place stays taken, or a writer could put there what readers have already gone past.
			_ = l.tier.Put(key(i), entry.Seal(key(i), 0, nil))
			return visit(i, []byte{})
		}
		failure = err
		return false
	})
	return errors.Join(err, failure)
}

func (l *tierLog) keep(payload []byte) {
	if s, ok := decodeSegment(payload); ok {
		l.found = append(l.found, s)
	}
}

// poll reads on from the last position known. A gap before a segment is read a second time, and only then passed over:
// it may have been filled between the two reads.
func (l *tierLog) poll() error {
	for reached, bytes := l.next, 0; ; {
		from, written := l.next, reached
		err := l.read(l.life, KeptSegments, func(i int) string { return l.key(0, from+uint64(i)) }, func(i int, payload []byte) bool {
			at := from + uint64(i)
			if at < written || at == l.next && payload != nil {
				l.keep(payload)
				l.next, bytes = at+1, bytes+len(payload)
			} else if payload != nil {
				reached = at
				return false
			}
			return at+1 < l.next+pollGap && bytes < keptBytes
		})
		if err != nil || reached == written {
			return err
		}
	}
}

// search finds the end of the log, and reads the newest of what is new.
func (l *tierLog) search() error {
	end, err := l.findEnd()
	if err == nil && end > l.next {
		err = l.readHistory(end)
	}
	if err != nil {
		return err
	}
	l.searched = time.Now()
	if err := l.poll(); err != nil {
		return err
	}
	l.mark()
	return nil
}

func (l *tierLog) findEnd() (end uint64, _ error) {
	var last uint64
	for level := digits - 1; level >= 0; level-- {
		last *= FanOut
		top := last + FanOut - 1
		err := l.read(l.life, FanOut-1, func(i int) string { return l.key(level, top-uint64(i)) }, func(i int, payload []byte) bool {
			if payload != nil {
				last = top - uint64(i)
			}
			return payload == nil
		})
		if err != nil {
			return 0, err
		}
	}
	if last == 0 {
		return 0, nil
	}
	return last + 1, nil
}

// readHistory reads backward from the end, so that what it has no room or time for is the oldest.
func (l *tierLog) readHistory(end uint64) error {
	ctx, cancel := context.WithTimeout(l.life, historyTimeout)
	defer cancel()
	var payloads [][]byte
	bytes, gap := 0, 0
	err := l.read(ctx, int(min(end-l.next, KeptSegments)), func(i int) string { return l.key(0, end-1-uint64(i)) }, func(_ int, payload []byte) bool {
		if gap++; payload != nil {
			payloads, bytes, gap = append(payloads, payload), bytes+len(payload), 0
		}
		return gap < historyGap && bytes < keptBytes
	})
	if err != nil && ctx.Err() == nil {
		return err
	}
	for _, payload := range slices.Backward(payloads) {
		l.keep(payload)
	}
	l.next = end
	return nil
}

func (l *tierLog) write(s segment) error {
	payload := s.encode()
	for {
		key := l.key(0, l.next)
		if err := l.tier.Put(key, entry.Seal(key, 0, payload)); err != nil {
			return err
		}
		sealed, err := l.tier.Get(key, entry.AnyLength)
		if err != nil {
			if errors.Is(err, entry.ErrDamaged) {
				l.next++
			}
			return err
		}
		l.next++
		if winner, _ := decodeSegment(entry.Payload(sealed)); winner.writer == s.writer && winner.stamp == s.stamp {
			break
		}
		l.keep(entry.Payload(sealed))
		if err := l.poll(); err != nil {
			return err
		}
	}
	if l.next%FanOut == 1 || time.Since(l.marked) > markInterval {
		l.mark()
	}
	l.prune(l.next - 1)
	return nil
}

// mark puts the marks that lead to the last position, again and again, since they can be evicted too.
func (l *tierLog) mark() {
	l.marked = time.Now()
	for level, n := 1, (max(l.next, 1)-1)/FanOut; n > 0; level, n = level+1, n/FanOut {
		if key := l.key(level, n); n%FanOut != 0 {
			_ = l.tier.Put(key, entry.Seal(key, 0, nil)) // the next call tries again
		}
	}
}

// prune deletes the segment that nobody will read once this one is written, and the marks that led only there.
func (l *tierLog) prune(written uint64) {
	if written < KeptSegments {
		return
	}
	for level, n := 0, written-KeptSegments; ; level, n = level+1, n/FanOut {
		if l.tier.Remove(l.key(level, n)); n%FanOut != FanOut-1 {
			return
		}
	}
}

// EntryKey names a segment, on level 0, or a mark.
func EntryKey(name [32]byte, level int, n uint64) string {
	hash := sha256.Sum256(binary.LittleEndian.AppendUint64(append(name[:], byte(level)), n))
	return entry.JournalPrefix + hex.EncodeToString(hash[:])
}

func (l *tierLog) key(level int, n uint64) string { return EntryKey(l.name, level, n) }
