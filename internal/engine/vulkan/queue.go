//go:build vulkan

package vulkan

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
)

const (
	// The host records one batch while the device works on up to this many others.
	batchesInFlight = 4
	// A batch is submitted when it has this many dispatches, which is a few layers.
	batchDispatches = 48
	// A wait looks this often at how far the device has come.
	pollInterval = 50 * time.Millisecond
)

// queue records commands in batches, submits them, and follows the device's progress through them.
// Once anything has failed it records nothing more, and every wait returns that first error.
type queue struct {
	dev *vk.Device
	err error
	// workLimit bounds the multiply-adds of one dispatch and of one batch, which keeps each far below any watchdog's limit.
	workLimit int64

	// Batch n is batches[n%batchesInFlight], and raises the timeline to n. The one being recorded is submitted+1.
	batches             [batchesInFlight]batch
	timeline            vk.Timeline
	submitted, finished uint64
	isRecording         bool
	// Every batch waits for gate to reach gateValue, which only a drill ever raises.
	gate      vk.Timeline
	gateValue uint64

	lists lists
	// writes are copies whose source the host may still be filling.
	writes   []write
	progress progress
	counts   device.Counts
}

type batch struct {
	// The prologue copies the lists that the body reads.
	prologue, body vk.Commands
	firstDispatch  uint32
	dispatches     int
	work           int64
}

type transfer struct{ dst, src vk.Span }

type write struct {
	transfer
	buffer *buffer
}

func (q *queue) open(own *pool) {
	for i := range q.batches {
		q.batches[i].prologue = check(q, q.dev.NewCommands)
		q.batches[i].body = check(q, q.dev.NewCommands)
	}
	q.timeline = check(q, q.dev.NewTimeline)
	q.gate = check(q, q.dev.NewTimeline)
	q.lists.pool = own
	q.progress.beacon = own.take(4, onHost)
	clear(q.progress.beacon.Host)
}

func check[T any](q *queue, create func() (T, error)) T {
	made, err := create()
	q.fail(err)
	return made
}

func (q *queue) fail(err error) {
	switch {
	case err == nil || q.err != nil:
	case errors.Is(err, vk.OutOfDeviceMemory) || errors.Is(err, vk.OutOfHostMemory):
		q.err = fmt.Errorf("%w on %s: %w", device.ErrNoMemory, q.dev.Name, err)
	case errors.Is(err, vk.DeviceLost):
		q.err = fmt.Errorf("%w (%s)", device.ErrLost, q.dev.Name)
	default:
		q.err = fmt.Errorf("%s: %w", q.dev.Name, err)
	}
}

// startOperation comes before an operation stages any list, because it may take back the memory of earlier ones.
func (q *queue) startOperation() {
	if q.lists.isCrowded() {
		_ = q.drain()
	}
	if !q.isRecording && q.finished == q.submitted {
		q.lists.reset()
	}
}

// recording returns the open batch, with all earlier writes recorded. It is nil after a failure.
func (q *queue) recording() *batch {
	b := &q.batches[(q.submitted+1)%batchesInFlight]
	if !q.isRecording && q.submitted >= batchesInFlight {
		q.await(q.submitted + 1 - batchesInFlight)
	}
	if !q.isRecording && q.err == nil {
		q.fail(b.body.Begin())
		*b = batch{prologue: b.prologue, body: b.body, firstDispatch: q.progress.recorded + 1}
		q.isRecording = true
	}
	if q.err != nil {
		q.writes = q.writes[:0]
		return nil
	}
	for _, w := range q.writes {
		b.body.Copy(w.dst, w.src)
		w.buffer.shadowBatch = q.submitted + 1
		q.counts.BytesIn += w.src.Size
	}
	if len(q.writes) > 0 {
		b.body.Barrier()
		q.writes = q.writes[:0]
	}
	return b
}

// beacon starts the arguments of every kernel. The queue fills it in.
type beacon struct {
	reached     uint64
	dispatch, _ uint32
}

func (b *beacon) set(to beacon) { *b = to }

// withBeacon is a pointer to arguments that start with a beacon.
type withBeacon[Arguments any] interface {
	*Arguments
	set(beacon)
}

// dispatch records a kernel, which takes about so many multiply-adds.
func dispatch[A any, Pointer withBeacon[A]](q *queue, kernel vk.Pipeline, arguments Pointer, grid [3]int, work int64) {
	if grid[0]*grid[1]*grid[2] == 0 {
		return
	}
	b := q.recording()
	if b == nil {
		return
	}
	q.progress.recorded++
	arguments.set(beacon{reached: q.progress.beacon.Address, dispatch: q.progress.recorded})
	q.dev.Dispatch(b.body, kernel, bytesOf(unsafe.Slice((*A)(arguments), 1)), grid)
	b.body.Barrier()
	q.counts.Dispatches++
	b.dispatches++
	b.work += work
	if b.dispatches >= batchDispatches || b.work >= q.workLimit {
		q.submit()
	}
}

// copy records copies that do not depend on each other.
func (q *queue) copy(transfers ...transfer) {
	b := q.recording()
	if b == nil {
		return
	}
	for _, t := range transfers {
		if t.src.Size == 0 {
			continue
		}
		b.body.Copy(t.dst, t.src)
		if t.src.Host != nil {
			q.counts.BytesIn += t.src.Size
		}
		if t.dst.Host != nil {
			q.counts.BytesOut += t.src.Size
		}
	}
	b.body.Barrier()
}

func (q *queue) submit() {
	if !q.isRecording && len(q.writes) == 0 {
		return
	}
	b := q.recording()
	if b == nil {
		return
	}
	q.isRecording = false
	q.fail(b.prologue.Begin())
	q.counts.BytesIn += q.lists.recordCopies(b.prologue)
	b.prologue.Barrier()
	b.body.HostBarrier()
	q.fail(errors.Join(b.prologue.End(), b.body.End()))
	if q.err != nil {
		return
	}
	q.fail(q.dev.Submit(vk.Point{Timeline: q.gate, Value: q.gateValue}, vk.Point{Timeline: q.timeline, Value: q.submitted + 1}, b.prologue, b.body))
	if q.err == nil {
		q.submitted++
		q.counts.Submissions++
	}
}

// drain submits what has been recorded, and waits for all of it.
func (q *queue) drain() error {
	q.submit()
	if q.finished < q.submitted {
		q.counts.Waits++
	}
	q.await(q.submitted)
	// A lost device may still report that it has finished.
	if q.err == nil && q.progress.reached() != q.progress.recorded {
		q.fail(vk.DeviceLost)
	}
	q.progress.forgetMarks()
	return q.err
}

// await waits for a batch. It has no deadline of its own: the coordinator's is on the progress that it reports.
// Work that was submitted before a failure is waited for too, because its memory cannot be freed before it ends.
func (q *queue) await(batch uint64) {
	for q.finished < batch {
		err := q.dev.Wait(q.timeline, batch, pollInterval)
		finished, readErr := q.dev.Value(q.timeline)
		if err := errors.Join(err, readErr); err != nil {
			q.fail(err)
			return
		}
		if finished > q.finished {
			q.finished = min(finished, q.submitted)
			q.progress.tick()
		}
		if q.finished < batch {
			q.progress.reportWait(q.batches[(q.finished+1)%batchesInFlight].firstDispatch)
		}
	}
	q.progress.endWait()
}

func (q *queue) close() {
	q.dev.DestroyTimeline(q.timeline)
	q.dev.DestroyTimeline(q.gate)
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}

func valuesOf[T any](data []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(*new(T))))
}
