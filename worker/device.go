package worker

import (
	"cmp"
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/gpu"
)

// openDevice opens the GPU, if the worker is to have one. A GPU that fails its self-test is named in the hello,
// so that the coordinator refuses the worker with the reason.
func (w *worker) openDevice() error {
	w.hello.Device = gpu.CPU
	chooser := gpu.NewChooser(w.Log)
	chooser.Prove = func(number int) (err error) {
		w.GPU, _, err = gpu.Open(number)
		return err
	}
	chosen, err := chooser.Choose(cmp.Or(w.cfg.Device, gpu.Auto), 1)
	if err != nil {
		return err
	}
	if len(chosen) > 1 {
		return fmt.Errorf("--device %s: a worker has one device, so start one worker for each", w.cfg.Device)
	}
	number, isGPU := gpu.Number(chosen[0])
	if !isGPU {
		return nil
	}
	if w.GPU == nil {
		if err := chooser.Prove(number); err != nil {
			w.hello.DeviceFailure = err.Error()
			// A coordinator of the first release knows no such field, but refuses a worker that can compute no type.
			w.hello.TensorTypes = nil
			return nil
		}
	}
	described := w.GPU.Describe()
	w.hello.Device = fmt.Sprintf("%s (%s)", chosen[0], described.Model)
	w.hello.HasOwnMemory = !described.IsSoftware && !described.IsIntegrated
	w.hello.MaxLayerBytes = described.LargestPiece
	// Every hello gives this figure from before any load, so that a new coordinator plans the pages that are already there.
	w.hello.FreeBytes = described.FreeBytes
	w.Log.Info("the GPU has passed its self-test", "device", w.hello.Device, "kernels", w.GPU.Kernels)
	return nil
}
