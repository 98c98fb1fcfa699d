//go:build vulkan

package vulkan

import "github.com/lockstep/lockstep/internal/engine/device"

// elementFunction has the same values in elements.comp.
type elementFunction uint32

const (
	clearElements elementFunction = iota
	addElements
	scaleElements
	capElements
	geGLUElements
)

// elementOperations implements device.ElementOperations.
type elementOperations struct{ kernels *kernels }

func (o *elementOperations) Clear(x device.Tensor)  { o.apply(clearElements, x, x, 0) }
func (o *elementOperations) Add(x, y device.Tensor) { o.apply(addElements, x, y, 0) }
func (o *elementOperations) Scale(x device.Tensor, factor float32) {
	o.apply(scaleElements, x, x, factor)
}
func (o *elementOperations) Cap(x device.Tensor, limit float32) { o.apply(capElements, x, x, limit) }
func (o *elementOperations) GeGLU(x, y device.Tensor)           { o.apply(geGLUElements, x, y, 0) }

func (o *elementOperations) apply(function elementFunction, x, y device.Tensor, constant float32) {
	o.kernels.queue.startOperation()
	for values := range chunks(x.Len(), maxGrid*rowThreads) {
		skipped := 4 * uint64(values.From)
		arguments := struct {
			beacon
			x, y            uint64
			count           uint32
			function        elementFunction
			constant, slope float32
		}{beacon{}, addressOf(x) + skipped, addressOf(y) + skipped, uint32(values.Len()), function, constant, 2 / constant}
		dispatch(o.kernels.queue, o.kernels.elements, &arguments, [3]int{ceilDiv(values.Len(), rowThreads), 1, 1}, workOf(o.kernels, values, 1))
	}
}
