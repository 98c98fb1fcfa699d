// These are the steps of package cpu's int8KV that caching and attending share. The kernel declares THREADS and a
// shared head. The functions with barriers must be called by the whole workgroup.

const float LARGEST_INT8 = 127.0;
const float LARGEST_INT16 = 32767.0;

shared uint largestBits;

// spread takes the head through its rounds of butterflies, in place.
void spread(uint dim) {
    const uint TURNS = MAX_HEAD_DIM / 2u / THREADS;
    for (int rounds = findMSB(dim); rounds > 0; rounds--) {
        vec2 pairs[TURNS];
        barrier();
        [[unroll]] for (uint turn = 0u; turn < TURNS; turn++) {
            uint i = min(turn * THREADS + gl_LocalInvocationIndex, dim / 2u - 1u);
            pairs[turn] = vec2(head[2u * i], head[2u * i + 1u]);
        }
        barrier();
        [[unroll]] for (uint turn = 0u; turn < TURNS; turn++) {
            uint i = turn * THREADS + gl_LocalInvocationIndex;
            if (i < dim / 2u) {
                head[i] = add(pairs[turn].x, pairs[turn].y);
                head[dim / 2u + i] = subtract(pairs[turn].x, pairs[turn].y);
            }
        }
    }
    barrier();
}

// Rounding has the factor that takes the largest magnitude to a limit, and the scale that takes it back.
struct Rounding {
    float factor;
    float scale;
};

// roundingOf is given the bits of the largest magnitude that each thread has.
Rounding roundingOf(uint ownLargest, float limit) {
    const uint TINY = 27u << 23;
    barrier();
    if (gl_LocalInvocationIndex == 0u) {
        largestBits = 0u;
    }
    barrier();
    atomicMax(largestBits, ownLargest);
    barrier();
    return Rounding(divide(limit, fromBits(max(largestBits, TINY))), divide(fromBits(largestBits), limit));
}

Rounding roundingOfHead(uint dim, float limit) {
    uint largest = 0u;
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        largest = max(largest, magnitudeBits(head[i]));
    }
    return roundingOf(largest, limit);
}

int integerOf(float x, Rounding rounding) {
    return bitfieldExtract(int(bitsOf(add(mul(x, rounding.factor), ROUNDING_SHIFT))), 0, 16);
}

// floatOf rounds to nearest, ties to even, which a driver's conversion need not do.
float floatOf(int x) {
    uint size = uint(abs(x));
    int shift = 30 - findMSB(size);
    return x == 0 ? 0.0 : rounded(uint(x) & SIGN, 157 - shift, size << shift);
}
