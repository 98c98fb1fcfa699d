package coordinator

import (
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
	t := c.topology()
	if c.GPULayers > 0 && !slices.ContainsFunc(t.Devices, func(name string) bool { return name != cpuDevice }) {
		c.Log.Info("--n-gpu-layers has no effect: no local worker has a GPU")
		return nil
	}
	if c.GPULayers <= 0 || c.GPULayers >= layers {
		return nil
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
