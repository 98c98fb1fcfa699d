package checkpoint

import (
	"math"

	"github.com/lockstep/lockstep/internal/arch"
)

// yarn is YaRN with its usual settings.
func yarn(factor float64, originalContext int) arch.RopeScaling {
	return arch.RopeScaling{Factor: factor, OriginalContext: originalContext, FastTurns: 32, SlowTurns: 1, Magnitude: yarnMagnitude(factor, 1)}
}

// yarnMagnitude is rounded to float32, which hides the last bits of Log, where CPUs can differ.
func yarnMagnitude(factor, strength float64) float64 {
	return float64(float32(1 + float64(0.1*strength*math.Log(max(factor, 1)))))
}
