//go:build vulkan

package vulkan

import (
	"github.com/lockstep/lockstep/internal/engine/device"
)

// These are the operations of speculator.comp.
const (
	addScaled = iota
	normalizeAndGELU
	advanceLSTM
	argMax
)

// speculatorOperations implements device.SpeculatorOperations.
type speculatorOperations struct {
	queue   *queue
	kernels *kernels
	best    buffer
}

// speculatorArguments is Arguments in speculator.comp.
type speculatorArguments struct {
	beacon
	dst, x, cell           uint64
	gates                  [4]uint64
	norm, cellNorm         [2]uint64
	operation, width, size uint32
	scale                  float32
}

func speculatorNormOf(n *device.SpeculatorNorm) [2]uint64 {
	return [2]uint64{addressOf(n.Weight), addressOf(n.Bias)}
}

// run gives each row of a tensor a workgroup.
func (o *speculatorOperations) run(over device.Tensor, arguments speculatorArguments) {
	arguments.width = uint32(over.Width())
	dispatch(o.queue, o.kernels.speculator, &arguments, [3]int{over.Rows(), 1, 1}, 0)
}

func (o *speculatorOperations) AddScaled(dst, x device.Tensor, scale float32) {
	o.run(dst, speculatorArguments{operation: addScaled, dst: addressOf(dst), x: addressOf(x), scale: scale})
}

func (o *speculatorOperations) NormalizeAndGELU(x device.Tensor, norm *device.SpeculatorNorm) {
	o.run(x, speculatorArguments{operation: normalizeAndGELU, dst: addressOf(x), norm: speculatorNormOf(norm), size: uint32(norm.Weight.Len())})
}

func (o *speculatorOperations) AdvanceLSTM(state, cell device.Tensor, gates device.Gates, embedded device.Tensor, lstm *device.LSTM) {
	o.run(state, speculatorArguments{
		operation: advanceLSTM, dst: addressOf(state), x: addressOf(embedded), cell: addressOf(cell),
		gates: [4]uint64{addressOf(gates.Forget), addressOf(gates.Input), addressOf(gates.Output), addressOf(gates.Cell)},
		norm:  speculatorNormOf(lstm.StateNorm), cellNorm: speculatorNormOf(lstm.CellNorm),
		size: uint32(lstm.StateNorm.Weight.Len()), scale: lstm.TokenWeight,
	})
}

func (o *speculatorOperations) ArgMax(best []int32, x device.Tensor, count int) error {
	found := o.best.tensor(x.Rows(), 1)
	o.run(x, speculatorArguments{operation: argMax, dst: addressOf(found), x: addressOf(x), size: uint32(count)})
	values, err := read(o.queue, found)
	copy(bytesOf(best), bytesOf(values))
	return err
}
