package coordinator

import (
	"errors"
	"fmt"
	"slices"
)

const cpuDevice = "cpu"

// localDevices has a device for each local worker, or is empty.
func (c *Config) localDevices() []string {
	if len(c.Devices) <= 1 {
		return slices.Repeat(c.Devices, c.LocalWorkers)
	}
	return slices.Concat(c.Devices, slices.Repeat([]string{cpuDevice}, max(0, c.LocalWorkers-len(c.Devices))))
}

// splitLayers gives the layers beyond GPULayers to a first stage on the CPU. The head is with the last, on the GPU.
func (c *Config) splitLayers(layers int) error {
	if c.GPULayers <= 0 || c.GPULayers >= layers {
		return nil
	}
	t := c.topology()
	if t.LocalWorkers == 0 || !t.HasGPU(0) {
		return errors.New("--n-gpu-layers needs a GPU for the first local worker: give one in --device")
	}
	if t.Workers() > 1 {
		return fmt.Errorf("--n-gpu-layers %d splits a single rank, and this server has %d: leave it out, and name each rank's device and share, "+
			"as in --device cpu,vulkan:0 -pp 2 --tensor-split %d,%d", c.GPULayers, t.Workers(), layers-c.GPULayers, c.GPULayers)
	}
	c.Devices = slices.Concat([]string{cpuDevice}, t.Devices)
	c.LocalWorkers++
	c.PipelineParallel = 2
	c.TensorSplit = []float64{float64(layers - c.GPULayers), float64(c.GPULayers)}
	return nil
}
