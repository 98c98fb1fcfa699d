//go:build vulkan

package vulkan

import (
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// fullAttention implements AttendToAll.
type fullAttention struct {
	queue   *queue
	kernels *kernels
	// tokens is kept from call to call only for its memory.
	tokens []fullToken
}

// fullToken is Token in attend_to_all.comp.
type fullToken struct{ queryRow, outRow, firstRow, count uint32 }

func (at *fullAttention) AttendToAll(dst, heads device.Tensor, a *device.FullAttention, runs []device.Run) {
	if dst.Len() == 0 {
		return
	}
	at.queue.startOperation()
	at.tokens = at.tokens[:0]
	for _, run := range runs {
		for i := range run.Tokens {
			at.tokens = append(at.tokens, fullToken{uint32(run.QueryRow + i), uint32(run.OutRow + i), uint32(run.QueryRow), uint32(run.Length)})
		}
	}
	for left := at.tokens; len(left) > 0; {
		count, work := at.fitting(left, dst.Width())
		arguments := struct {
			beacon
			tokens, heads, bias, dst uint64
			dim                      uint32
			scale                    float32
		}{
			beacon{}, stage(at.queue, left[:count]).Address, addressOf(heads), addressOf(a.Bias), addressOf(dst),
			uint32(arch.Padded(a.HeadDim)), 1 / float32(math.Sqrt(float64(a.HeadDim))),
		}
		dispatch(at.queue, at.kernels.attendToAll, &arguments, [3]int{a.Heads, count, 1}, work)
		left = left[count:]
	}
}

// fitting counts the leading tokens that one dispatch has the time for, which is at least one.
func (at *fullAttention) fitting(tokens []fullToken, width int) (count int, work int64) {
	// The kernel goes over the keys twice, and over the values once.
	const passes = 3
	for _, token := range tokens[:min(len(tokens), maxGrid)] {
		more := passes * at.kernels.floatCost() * int64(width) * int64(token.count)
		if count > 0 && work+more > at.queue.workLimit {
			break
		}
		count++
		work += more
	}
	return count, work
}
