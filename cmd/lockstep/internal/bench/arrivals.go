package bench

import (
	"math"
	"math/rand/v2"
	"time"
)

// randomArrivals returns when each of count conversations is due, to be called once for each in order.
// The gaps have a gamma distribution of the given shape, and they fill the span, so that the rate is exact even in a short level.
func randomArrivals(random *rand.Rand, count int, span, shape float64) func(i int) time.Duration {
	left := 1.0
	return func(i int) time.Duration {
		gaps := float64(count - i)
		switch {
		case i == 0:
		case shape == 1:
			left *= math.Pow(random.Float64(), 1/gaps)
		case math.IsInf(shape, 1):
			left *= gaps / (gaps + 1)
		default:
			// The sum of the later gaps has a gamma distribution too.
			gap, later := gamma(random, shape), gamma(random, shape*gaps)
			left *= later / max(gap+later, math.SmallestNonzeroFloat64)
		}
		return time.Duration(span * (1 - left))
	}
}

// gamma draws by the method of Marsaglia and Tsang.
func gamma(random *rand.Rand, shape float64) float64 {
	if shape < 1 {
		return gamma(random, shape+1) * math.Pow(random.Float64(), 1/shape)
	}
	d := shape - 1.0/3
	for {
		x := random.NormFloat64()
		v := math.Pow(1+x/math.Sqrt(9*d), 3)
		if v > 0 && math.Log(random.Float64()) < x*x/2+d-d*v+d*math.Log(v) {
			return d * v
		}
	}
}
