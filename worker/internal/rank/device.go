package rank

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/worker/internal/track"
)

func (r *Resources) device() device.Device {
	if r.GPU == nil {
		return cpu.NewDevice(r.Pool)
	}
	return r.GPU.Queued
}

// freeBytes is the free memory of the worker's device.
func (r *Resources) freeBytes() int64 {
	if r.GPU == nil {
		return host.FreeBytes()
	}
	return r.GPU.Describe().FreeBytes
}

// DeviceErr is the failure after which the worker's GPU does nothing more, if it has had one. No step may be running.
func (r *Resources) DeviceErr() error {
	if r.GPU == nil || r.GPU.Err() == nil {
		return nil
	}
	return fmt.Errorf("%w; this worker ends, because only a new process can use the GPU again", r.GPU.Err())
}

// awaitDevice returns when the GPU, if there is one, has finished all that it was given.
func (r *Resources) awaitDevice() error {
	if r.GPU == nil {
		return nil
	}
	_, err := r.GPU.Read(device.Tensor{})
	return err
}

// enterDevice tells the GPU, if there is one, which part of the step comes next, and carries out a drill that is meant for it.
func (r *Resources) enterDevice(ctx context.Context, layer int, phase fault.Phase, drill wire.DrillAction) error {
	if r.GPU == nil {
		if drill == wire.HangGPU || drill == wire.LoseGPU {
			r.Log.Warn("the drill does nothing, because this rank has no GPU", "action", drill)
		}
		return nil
	}
	r.GPU.Mark(layer, phase)
	switch drill {
	case wire.HangGPU:
		context.AfterFunc(ctx, r.GPU.Hang())
	case wire.LoseGPU:
		r.GPU.Lose()
	}
	return r.GPU.Err()
}

// deviceWatcher makes heartbeats say what the GPU has finished and where it is, while the rank waits for it.
type deviceWatcher struct{ tracker *track.Tracker }

func (w deviceWatcher) Progress() { w.tracker.Moved() }

func (w deviceWatcher) At(layer int, phase fault.Phase) { w.tracker.Locate(layer, phase) }
