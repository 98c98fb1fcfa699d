// These are the operations of docs/arithmetic.md. Kernels do all arithmetic on floats through them.
//
// Vulkan lets a driver split a fused multiply-add, flush subnormals, and approximate division and square roots.
// The last two are therefore always done on integers. With EMULATED, so is all that touches a float32 subnormal.

const uint SIGN = 0x80000000u;
const uint INFINITE = 0x7f800000u;

uint bitsOf(float x) { return floatBitsToUint(x); }
float fromBits(uint bits) { return uintBitsToFloat(bits); }
float negate(float x) { return fromBits(bitsOf(x) ^ SIGN); }
uint magnitudeBits(float x) { return bitsOf(x) & ~SIGN; }
float magnitude(float x) { return fromBits(magnitudeBits(x)); }

// rankOf orders floats as integers, so that no comparison flushes a subnormal. The two zeros are equal, and a NaN is lowest.
int rankOf(float x) {
    int size = int(magnitudeBits(x));
    if (size > int(INFINITE)) {
        return -0x7fffffff;
    }
    return bitsOf(x) >= SIGN ? -size : size;
}

bool greater(float a, float b) { return rankOf(a) > rankOf(b); }

// rounded is the float nearest to mantissa·2^(exponent-157), ties to even. Bit 30 is the mantissa's highest, and its
// lowest must be set if anything was dropped below it.
float rounded(uint sign, int exponent, uint mantissa) {
    uint dropped = uint(clamp(8 - exponent, 7, 31));
    uint kept = exponent < -23 ? 0u : (mantissa + (1u << (dropped - 1u)) - 1u + ((mantissa >> dropped) & 1u)) >> dropped;
    // The mantissa's leading one, and any carry out of it, add to the exponent.
    uint size = (uint(clamp(exponent, 1, 255) - 1) << 23) + kept;
    return fromBits(sign | min(size, INFINITE));
}

// mantissaOf splits a finite float that is not zero. Bit 23 of the mantissa is set, so a subnormal's exponent is below 1.
uint mantissaOf(float x, out int exponent) {
    uint size = magnitudeBits(x);
    if (size >= 0x800000u) {
        exponent = int(size >> 23);
        return size & 0x7fffffu | 0x800000u;
    }
    int shift = 23 - findMSB(size);
    exponent = 1 - shift;
    return size << shift;
}

#ifdef EMULATED

// The conversions work on bits, because a driver may drop a real one between two operations.
double widen(float x) {
    int exponent;
    uint mantissa = mantissaOf(x, exponent) & 0x7fffffu;
    uint field = exponent == 255 ? 2047u : uint(exponent + (1023 - 127));
    uint high = magnitudeBits(x) == 0u ? 0u : field << 20 | mantissa >> 3;
    return packDouble2x32(uvec2(mantissa << 29, bitsOf(x) & SIGN | high));
}

float narrow(uvec2 words) {
    uint sign = words.y & SIGN;
    int field = int(words.y >> 20 & 2047u);
    uint mantissa = 1u << 30 | (words.y & 0xfffffu) << 10 | words.x >> 22 | uint((words.x & 0x3fffffu) != 0u);
    if (field == 2047 && mantissa != 1u << 30) {
        return fromBits(INFINITE | 0x400000u);
    }
    return rounded(sign, field - (1023 - 127), mantissa);
}

// A float64 holds a product of two float32s exactly, and their sum so nearly that rounding twice does no harm.
float mul(float a, float b) {
    precise double product = widen(a) * widen(b);
    return narrow(unpackDouble2x32(product));
}

float add(float a, float b) {
    precise double sum = widen(a) + widen(b);
    return narrow(unpackDouble2x32(sum));
}

// fused rounds the float64 sum to odd, which makes the second rounding harmless.
float fused(float a, float b, float c) {
    precise double product = widen(a) * widen(b);
    precise double addend = widen(c);
    precise double sum = product + addend;
    precise double fromAddend = sum - product;
    precise double lost = (product - (sum - fromAddend)) + (addend - fromAddend);
    uvec2 words = unpackDouble2x32(sum);
    if (lost < 0.0lf || lost > 0.0lf) {
        uint borrow;
        words.x = usubBorrow(words.x, uint((lost < 0.0lf) != (sum < 0.0lf)), borrow) | 1u;
        words.y -= borrow;
    }
    return narrow(words);
}

float fromHalf(uint half16) {
    uint size = half16 & 0x7fffu;
    uint bits = (size << 13) + (size >= 0x7c00u ? 224u << 23 : 112u << 23);
    if (size < 0x400u) {
        bits = bitsOf(float(size) * (1.0 / 16777216.0));
    }
    return fromBits(half16 >> 15 << 31 | bits);
}

#else

float mul(float a, float b) {
    precise float product = a * b;
    return product;
}

float add(float a, float b) {
    precise float sum = a + b;
    return sum;
}

float fused(float a, float b, float c) {
    precise float sum = fma(a, b, c);
    return sum;
}

float fromHalf(uint half16) { return unpackHalf2x16(half16).x; }

#endif

float subtract(float a, float b) { return add(a, negate(b)); }

float divide(float a, float b) {
    uint sign = (bitsOf(a) ^ bitsOf(b)) & SIGN;
    uint sizeA = magnitudeBits(a), sizeB = magnitudeBits(b);
    if (max(sizeA, sizeB) > INFINITE || sizeA == sizeB && (sizeA == 0u || sizeA == INFINITE)) {
        return fromBits(INFINITE | 0x400000u);
    }
    if (sizeA == INFINITE || sizeB == 0u) {
        return fromBits(sign | INFINITE);
    }
    if (sizeA == 0u || sizeB == INFINITE) {
        return fromBits(sign);
    }
    int exponentA, exponentB;
    uint dividend = mantissaOf(a, exponentA), divisor = mantissaOf(b, exponentB);
    if (dividend < divisor) {
        dividend <<= 1;
        exponentA--;
    }
    // The driver's quotient is a guess that is off by a few dozen at most, so the remainder fits in 32 bits.
    uint quotient = uint(float(dividend) / float(divisor) * 33554432.0);
    int remainder = int((dividend << 25) - quotient * divisor);
    int correction = int(floor(float(remainder) / float(divisor)));
    remainder -= correction * int(divisor);
    int last = remainder < 0 ? -1 : int(remainder >= int(divisor));
    remainder -= last * int(divisor);
    quotient += uint(correction + last);
    return rounded(sign, exponentA - exponentB + 127, quotient << 5 | uint(remainder != 0));
}

// squareRoot finds one bit at a time. It is needed only once for each row.
float squareRoot(float x) {
    if (magnitudeBits(x) == 0u || bitsOf(x) >= INFINITE) {
        return bitsOf(x) > SIGN ? fromBits(INFINITE | 0x400000u) : x;
    }
    int exponent;
    uint64_t square = uint64_t(mantissaOf(x, exponent)) << 27;
    if ((exponent & 1) == 0) {
        square <<= 1;
        exponent--;
    }
    uint64_t root = 0ul;
    for (int bit = 25; bit >= 0; bit--) {
        uint64_t trial = root | 1ul << bit;
        root = trial * trial <= square ? trial : root;
    }
    return rounded(0u, (exponent + 127) >> 1, uint(root) << 5 | uint(root * root != square));
}

uint toHalf(float x) {
    uint sign = bitsOf(x) >> 31 << 15, size = magnitudeBits(x);
    if (size > INFINITE) {
        return sign | 0x7e00u;
    }
    if (size >= (127u + 16u) << 23) {
        return sign | 0x7c00u;
    }
    if (size < (127u - 14u) << 23) {
        // Beside one half, a float32's last bit is worth a subnormal float16's.
        return sign | bitsOf(add(fromBits(size), 0.5)) & 0xffffu;
    }
    return sign | (size - (112u << 23) + 0xfffu + (size >> 13 & 1u)) >> 13;
}

// Adding ROUNDING_SHIFT leaves the nearest integer in a float32's low bits.
const float ROUNDING_SHIFT = 12582912.0;

// exponential is cpu.Exp.
float exponential(float x) {
    if (!greater(x, -88.0)) {
        return 0.0;
    }
    x = greater(x, 88.3) ? 88.3 : x;
    float shifted = fused(x, 1.4426950408889634, ROUNDING_SHIFT + 127.0);
    float n = subtract(shifted, ROUNDING_SHIFT + 127.0);
    float r = fused(n, 0.00021219444005469057, fused(n, -0.693359375, x));
    const float coefficients[6] = {1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0};
    float p = 1.0 / 720.0;
    for (int i = 0; i < 6; i++) {
        p = fused(p, r, coefficients[i]);
    }
    return mul(p, fromBits(bitsOf(shifted) << 23));
}

// gated is x times the sigmoid of a gate.
float gated(float x, float gate) { return divide(x, add(1.0, exponential(negate(gate)))); }

// gelu is the tanh form.
float gelu(float x) {
    const float LINEAR = -1.5957691216057308, CUBIC = -0.07135481627260025;
    return divide(x, add(1.0, exponential(mul(x, fused(mul(x, x), CUBIC, LINEAR)))));
}
