package device

import (
	"errors"

	"github.com/lockstep/lockstep/internal/fault"
)

// ErrLost says that a device has been reset or has failed. Its memory is gone, and the process cannot use it again.
var ErrLost = errors.New("the GPU is lost")

// Queued is a Device that runs its operations some time after they were called.
// The host is then ahead of the work, so only the device can say where a step is and whether it moves.
type Queued interface {
	Device
	// Watch has a watcher told of the device's progress, from within the calls that wait for it. It may be nil.
	Watch(Watcher)
	// Mark says which part of a step the following operations are for.
	Mark(layer int, phase fault.Phase)
	// Err is the failure after which the device does nothing more, if it has had one.
	Err() error
	// Counts says what has been asked of the device so far.
	Counts() Counts

	// Hang and Lose are for drills. After Hang, the following operations wait until release is called, from any goroutine.
	// After Lose, every wait returns ErrLost.
	Hang() (release func())
	Lose()

	Close()
}

// Watcher follows a Queued device.
type Watcher interface {
	// Progress says that the device has finished some work.
	Progress()
	// At says which marked part the device is in. When a wait ends, it is called with the last Mark.
	At(layer int, phase fault.Phase)
}

// Counts are totals. BytesIn and BytesOut have crossed the bus to the device and from it.
type Counts struct {
	Dispatches, Submissions, Waits int64
	BytesIn, BytesOut              int64
}

// Description is what a driver says of a GPU.
type Description struct {
	Model, Driver            string
	IsSoftware, IsIntegrated bool
	TotalBytes, FreeBytes    int64
	// LargestPiece bounds the bytes of one matrix, and of one layer's pages.
	LargestPiece int64
	// UUID is the same for one card under two drivers.
	UUID [16]byte
	// Problem says why the kernels cannot run on it, if they cannot.
	Problem string
}
