// This encodes activations for products. A workgroup of ENCODE_THREADS takes one value from each thread at a time.

const uint ENCODE_THREADS = 128;

// Quantized has 32 bytes of codes for each block of each token, and the block's scale and scaled total.
struct Quantized {
    Words codes;
    FloatPairs scales;
};

// Encodings has the forms that some weights need. The others are absent.
struct Encodings {
    Floats floats;
    Quantized plain;
    Quantized bounded;
    uint blocks;
    uint unused;
};

shared float staged[ENCODE_THREADS];

float stagedColumn(uint i) {
    return add(add(magnitude(staged[i]), magnitude(staged[i + 8u])), add(magnitude(staged[i + 4u]), magnitude(staged[i + 12u])));
}

// magnitudeOfBlock is cpu.largestMagnitude, or cpu.boundedMagnitude.
float magnitudeOfBlock(uint first, bool isBounded) {
    uint largest = 0u;
    for (uint i = first; i < first + BLOCK; i++) {
        largest = max(largest, magnitudeBits(staged[i]));
    }
    if (!isBounded) {
        return fromBits(largest);
    }
    for (uint i = first; i < first + BLOCK; i += 2u) {
        largest = max(largest, magnitudeBits(add(staged[i], staged[i + 1u])));
    }
    for (uint octet = 0u; octet < 4u; octet++) {
        uint i = first + octet / 2u * 16u + octet % 2u * 2u;
        largest = max(largest, magnitudeBits(mul(add(stagedColumn(i), stagedColumn(i + 1u)), 65.0 / 128.0)));
    }
    return fromBits(largest);
}

void quantizeBlock(Quantized to, uint record, uint first, bool isBounded) {
    const uint TINY = 27u << 23;
    float largest = magnitudeOfBlock(first, isBounded);
    float inverse = divide(127.0, fromBits(max(bitsOf(largest), TINY)));
    int total = 0;
    for (uint group = 0u; group < 8u; group++) {
        uint codes = 0u;
        for (uint i = 0u; i < 4u; i++) {
            uint code = bitsOf(add(mul(staged[first + 4u * group + i], inverse), ROUNDING_SHIFT)) & 255u;
            codes |= code << (8u * i);
            total += bitfieldExtract(int(code), 0, 8);
        }
        to.codes.at[8u * record + group] = codes;
    }
    float scale = divide(largest, 127.0);
    to.scales.at[record] = vec2(scale, mul(float(total), scale));
}

// encode must be called by the whole workgroup, with consecutive columns. Those from end on are left out.
void encode(Encodings to, uint token, uint column, uint end, float value) {
    if (PRESENT(to.floats) && column < end) {
        rowOf(to.floats, token, to.blocks * BLOCK).at[column] = value;
    }
    uint thread = gl_LocalInvocationIndex;
    barrier();
    staged[thread] = value;
    barrier();
    // The first threads each take a block, for one of the two kinds of quantization.
    const uint BLOCKS = ENCODE_THREADS / BLOCK;
    bool isBounded = thread >= BLOCKS;
    Quantized kind = isBounded ? to.bounded : to.plain;
    uint first = thread % BLOCKS * BLOCK;
    uint blockColumn = column - thread + first;
    if (thread < 2u * BLOCKS && PRESENT(kind.codes) && blockColumn < end) {
        quantizeBlock(kind, token * to.blocks + blockColumn / BLOCK, first, isBounded);
    }
}
