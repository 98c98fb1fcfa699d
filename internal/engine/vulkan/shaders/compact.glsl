// This reads the squares that package cpu/compact specifies. The constants are the fields of its Format and Coding.

layout(constant_id = 10) const uint FAMILY = 0;
layout(constant_id = 11) const uint UNITS = 0;
layout(constant_id = 12) const uint WIDTH = 0;
layout(constant_id = 13) const uint HIGH_BITS = 0;
layout(constant_id = 14) const uint SIGNS = 0;
layout(constant_id = 15) const float INVERSE_DIVISOR = 0.0;

const uint NOT_COMPACT = 0, FAMILY_CODEBOOK = 1, FAMILY_Q2K = 2, FAMILY_Q3K = 3, FAMILY_MXFP4 = 4, FAMILY_INT4 = 5;
const uint ALL_SIGNS = 0, PARITY_SIGNS = 1, BLOCK_DELTA = 2, OCTET_DELTAS = 3;
const bool HAS_HALF_MINIMUMS = FAMILY == FAMILY_Q2K;

const uint ENTRY_GROUPS = WIDTH == 8 ? 2 : 1;
const uint INDEX_UNITS = 2 / ENTRY_GROUPS;
const uint FIRST_FACTOR = INDEX_UNITS * HIGH_BITS;
const uint ZERO_POINT_MASK = 15;

uint unitAt(Square s, uint row, uint line) { return Words(s.start).at[line * BLOCK + row]; }

uint nibbleAt(Square s, uint row, uint line) { return Words(s.start).at[UNITS * BLOCK + line * 4u + row / 8u] >> (row % 8u * 4u) & 15u; }

uint headerAt(Square s, uint row, uint line) { return uint(Halves(s.scales).at[line * BLOCK + row]); }

// flagsOf has the flag of each weight of a group in the lowest bit of its byte.
uint flagsOf(Square s, uint row, uint group) {
    if (SIGNS == BLOCK_DELTA) {
        return (nibbleAt(s, row, FIRST_FACTOR) >> 3) * 0x01010101u;
    }
    if (SIGNS == OCTET_DELTAS) {
        return (nibbleAt(s, row, FIRST_FACTOR + 2u) >> (group / 2u) & 1u) * 0x01010101u;
    }
    uint signs = unitAt(s, row, INDEX_UNITS);
    if (SIGNS == PARITY_SIGNS) {
        signs &= 0x0fffffffu;
        uint parities = signs ^ signs << 16;
        parities ^= parities << 8;
        signs |= (parities ^ parities << 4) & 0xf0000000u;
    }
    return signs >> (group / 2u + group % 2u * 4u) & 0x01010101u;
}

uint codebookGroup(Square s, uint row, uint group) {
    uint n = group / ENTRY_GROUPS;
    uint index = unitAt(s, row, n / 4u) >> (n % 4u * 8u) & 255u;
    [[unroll]] for (uint bit = 0u; bit < HIGH_BITS; bit++) {
        index |= (nibbleAt(s, row, n / 4u * HIGH_BITS + bit) >> (n % 4u) & 1u) << (8u + bit);
    }
    uint integers = Words(s.codebook).at[index * ENTRY_GROUPS + group % ENTRY_GROUPS], flags = flagsOf(s, row, group);
    if (SIGNS >= BLOCK_DELTA) {
        return ((integers ^ 0x80808080u) - 2u * flags) ^ 0x80808080u;
    }
    // No entry has a zero, so negating one carries nothing into the next byte.
    return (integers ^ flags * 255u) + flags;
}

uint compactGroup(Square s, uint row, uint group) {
    if (FAMILY == FAMILY_CODEBOOK) {
        return codebookGroup(s, row, group);
    }
    if (FAMILY == FAMILY_Q2K || FAMILY == FAMILY_Q3K) {
        uint pairs = unitAt(s, row, group / 4u) >> (group % 4u * 2u) & 0x03030303u;
        return FAMILY == FAMILY_Q2K ? pairs : lessOffset(pairs | (unitAt(s, row, 2u) >> group & 0x01010101u) << 2, 4u);
    }
    uint codes = unitAt(s, row, group % 4u) >> (group / 4u * 4u) & 0x0f0f0f0fu;
    if (FAMILY == FAMILY_MXFP4) {
        return levelsOf(codes, uvec4(0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu));
    }
    return lessOffset(codes, headerAt(s, row, 0u) & ZERO_POINT_MASK);
}

int compactFactor(Square s, uint row, uint which) {
    if (FAMILY == FAMILY_Q2K) {
        return int(nibbleAt(s, row, which));
    }
    if (FAMILY == FAMILY_Q3K) {
        return int(nibbleAt(s, row, which) | (nibbleAt(s, row, 2u) >> (2u * which) & 3u) << 4) - 32;
    }
    if (SIGNS != PARITY_SIGNS) {
        return int(2u * (nibbleAt(s, row, FIRST_FACTOR + which) & (SIGNS == BLOCK_DELTA ? 7u : 15u)) + 1u);
    }
    uint second = IS_HALVED ? nibbleAt(s, row, FIRST_FACTOR) : 0u;
    return int(2u * (which == 0u ? unitAt(s, row, INDEX_UNITS) >> 28 : second) + 1u);
}

vec3 compactScales(Square s, uint row) {
    if (FAMILY == FAMILY_MXFP4) {
        int exponent = int(nibbleAt(s, row, 0u) | nibbleAt(s, row, 1u) << 4);
        return vec3(fromBits(uint(max((exponent - 1) << 23, (exponent + 1) << 21))), 0.0, 0.0);
    }
    if (FAMILY == FAMILY_INT4) {
        return vec3(fromBits(headerAt(s, row, 1u) << 16 | headerAt(s, row, 0u) & ~ZERO_POINT_MASK), 0.0, 0.0);
    }
    float scale = fromHalf(headerAt(s, row, 0u));
    if (FAMILY == FAMILY_Q2K) {
        float minimum = fromHalf(headerAt(s, row, 1u));
        return vec3(scale, mul(minimum, float(nibbleAt(s, row, 2u))), mul(minimum, float(nibbleAt(s, row, 3u))));
    }
    if (FAMILY == FAMILY_CODEBOOK) {
        scale = mul(scale, IS_HALVED ? INVERSE_DIVISOR : mul(INVERSE_DIVISOR, float(compactFactor(s, row, 0u))));
    }
    return vec3(scale, 0.0, 0.0);
}
