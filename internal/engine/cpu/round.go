package cpu

import "math"

// largestMagnitude compares bits, so a NaN wins and ends up in the block's scale.
func largestMagnitude(x *[Block]float32) float32 {
	var bits uint32
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&^signBit)
	}
	return math.Float32frombits(bits)
}

// tiny keeps the reciprocal of a block's scale finite. A scale below it is zero as a float16.
const tiny = 0x1p-100

// roundQ8 gives the values of GGML's Q8_0, which rounds halves away from zero.
func roundQ8(c *cell, x *[Block]float32) {
	const justUnderHalf = 0x3effffff
	scale := largestMagnitude(x) / 127
	inverse := 1 / max(scale, tiny)
	for i, v := range x {
		half := math.Float32frombits(math.Float32bits(v)&signBit | justUnderHalf)
		c.codes[i] = uint8(int32(float32(v*inverse)+half) + 128)
	}
	c.scales[0] = toHalf(scale)
}

// roundQ4 gives the values of GGML's Q4_0, where the first value of the largest magnitude becomes -8.
func roundQ4(c *cell, x *[Block]float32) {
	extreme := largestMagnitude(x)
	for _, v := range x {
		if math.Float32bits(v)&^signBit == math.Float32bits(extreme) {
			extreme = v
			break
		}
	}
	scale, inverse := extreme/-8, float32(0)
	if scale > tiny || scale < -tiny {
		inverse = 1 / scale
	}
	for i, v := range x {
		c.codes[i] = uint8(min(int32(float32(v*inverse)+8.5), 15)) & 15
	}
	c.scales[0] = toHalf(scale)
}

const (
	largestE4M3 = 448
	// e4m3Shrink is what an e4m3fn value is multiplied by when its bits are read as a float16's.
	e4m3Shrink = 0x1p-8
)

// roundFP8 scales by the least power of two that brings the block within e4m3fn's range. That loses
// nothing to a finer scale, since the values are floats themselves.
func roundFP8(c *cell, x *[Block]float32) {
	const carriesAboveLargest = 1<<21 - 1 // 448 is 1.75·2^8
	exponent := max(int32((math.Float32bits(largestMagnitude(x))+carriesAboveLargest)>>23)-8, 1)
	inverse := math.Float32frombits(uint32(254-exponent) << 23)
	for i, v := range x {
		c.codes[i] = toE4M3(v * inverse)
	}
	c.factors[0] = uint8(exponent)
}

// toE4M3 rounds to the nearest e4m3fn, ties to even. What is too large, or NaN, becomes the largest.
func toE4M3(x float32) uint8 {
	const smallestNormal = 127 - 6
	bits := math.Float32bits(x)
	rest := min(bits&^signBit, math.Float32bits(largestE4M3))
	exponent := max(rest>>23, smallestNormal)
	// Beside 2^20 times a number's power of two, a float32's last bit is worth an e4m3fn's.
	steps := math.Float32bits(math.Float32frombits(rest) + math.Float32frombits((exponent+20)<<23))
	return uint8(bits>>31<<7 | ((exponent-smallestNormal)<<3 + steps&31))
}

// shrunkE4M3 is a code's value times e4m3Shrink. The two codes for NaN read as ±480.
func shrunkE4M3(code uint8) float32 { return fromHalf(uint16(int8(code)) << 7 & 0xbf80) }
