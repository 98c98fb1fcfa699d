package weights

import (
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// ropes describes RoPE in the layers that Config.Full does not describe, and then in those that it does.
func ropes(c arch.Config) [2]*device.Rope {
	return [2]*device.Rope{rope(c), rope(c.WithFull())}
}

// rope describes the model's rotary position embedding, and is nil if it has none.
func rope(c arch.Config) *device.Rope {
	if c.RopeTheta == 0 {
		return nil
	}
	return &device.Rope{Frequencies: frequencies(c), Magnitude: float32(c.RopeScaling.Magnitude)}
}

// frequencies gives each rotary pair's angle per position.
// It rounds to float32 where transformers does: far into a context, the last bit of a frequency shows.
func frequencies(c arch.Config) []float32 {
	list := make([]float32, c.Rotated()/2)
	for i := range len(list) - c.StillPairs {
		period := cpu.Pow(float32(c.RopeTheta), float32(2*i)/float32(c.Rotated()))
		if len(c.RopeDivisors) > 0 {
			period *= c.RopeDivisors[i]
		}
		if c.RopeScaling.FastTurns != 0 {
			kept := 1 - yarnRamp(c, i)
			list[i] = float32(1/(float32(c.RopeScaling.Factor)*period)*(1-kept)) + float32(1/period*kept)
		} else {
			list[i] = stretch(1/period, c.RopeScaling)
		}
	}
	return list
}

// yarnRamp is how much of YaRN's scaling a pair gets, from 0 to 1.
func yarnRamp(c arch.Config, pair int) float32 {
	s := c.RopeScaling
	pairThatTurns := func(times float64) float64 {
		period := float32(float64(s.OriginalContext) / (times * 2 * math.Pi))
		return float64(c.Rotated()/2) * float64(cpu.Log(period)) / float64(cpu.Log(float32(c.RopeTheta)))
	}
	from, to := pairThatTurns(s.FastTurns), pairThatTurns(s.SlowTurns)
	if !s.Unrounded {
		from, to = math.Floor(from), math.Ceil(to)
	}
	from, to = max(from, 0), min(to, float64(c.Rotated()-1))
	if from == to {
		to += 0.001
	}
	return min(max((float32(pair)-float32(from))/float32(to-from), 0), 1)
}

func stretch(frequency float32, s arch.RopeScaling) float32 {
	factor, original := float32(s.Factor), float64(s.OriginalContext)
	wavelength := 1 / frequency * (2 * math.Pi)
	switch {
	case factor == 0:
		return frequency
	case original == 0 || wavelength > float32(original/s.LowFreqFactor):
		return frequency / factor
	case wavelength < float32(original/s.HighFreqFactor):
		return frequency
	}
	turns := float32(1 / wavelength * float32(original))
	smooth := float32((turns - float32(s.LowFreqFactor)) / float32(s.HighFreqFactor-s.LowFreqFactor))
	return float32((1-smooth)*frequency/factor) + float32(smooth*frequency)
}
