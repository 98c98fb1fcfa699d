// This reads weights in the CPU's packing, which cpu/form.go and cpu/cell.go describe. A square is one block of each of
// a panel's rows. Its lines hold one small unit for each row, so threads with consecutive rows read consecutive memory.

// A pipeline is specialized for one type of weights, by the fields of cpu.Packing.
layout(constant_id = 0) const uint KIND = 0;
layout(constant_id = 1) const uint SQUARE_BYTES = 0;
layout(constant_id = 2) const uint BITS = 0;
layout(constant_id = 3) const uint OFFSET = 0;
layout(constant_id = 4) const uint SCALES = 0;
layout(constant_id = 5) const uint FACTORS = 0;
layout(constant_id = 6) const uint SHARED_BLOCKS = 0;
layout(constant_id = 7) const bool HAS_MINIMUM = false;
layout(constant_id = 8) const bool HAS_LEVELS = false;
// Such a type has a factor for each half of a block.
layout(constant_id = 9) const bool IS_HALVED = false;

const uint KIND_F32 = 0, KIND_F16 = 1, KIND_BF16 = 2, KIND_E4M3 = 3, KIND_INTEGER = 4;
const uint SCALE_LINE_BYTES = 2 * BLOCK;
const uint FACTORS_AT = SHARED_BLOCKS > 0 ? 0 : SCALES * SCALE_LINE_BYTES;
const uint CODES_AT = FACTORS_AT + FACTORS * BLOCK;

struct Matrix {
    uint64_t squares;
    uint64_t headers;
    uint64_t codebook;
    uint blocks;
    uint headerBytes;
    uint phase;
    // Each block counts as 1 << thinning toward the next header.
    uint thinning;
};

// Square has the addresses of a square, of its scales, and of its type's codebook.
struct Square {
    uint64_t start;
    uint64_t scales;
    uint64_t codebook;
};

// lessOffset subtracts from each of four codes. The high bits keep a borrow from crossing into the next byte.
uint lessOffset(uint codes, uint offset) { return ((codes | 0x80808080u) - offset * 0x01010101u) ^ 0x80808080u; }

// levelsOf replaces each of four codes by one of 16 bytes.
uint levelsOf(uint codes, uvec4 table) {
    uint levels = 0u;
    [[unroll]] for (uint shift = 0u; shift < 32u; shift += 8u) {
        uint code = codes >> shift;
        uint low = (code & 4u) == 0u ? table.x : table.y;
        uint high = (code & 4u) == 0u ? table.z : table.w;
        levels |= (((code & 8u) == 0u ? low : high) >> (8u * (code & 3u)) & 255u) << shift;
    }
    return levels;
}

#include "compact.glsl"

Square squareAt(Matrix m, uint panel, uint block) {
    uint64_t start = m.squares + uint64_t(panel * m.blocks + block) * SQUARE_BYTES;
    if (SHARED_BLOCKS == 0u) {
        return Square(start, start, m.codebook);
    }
    uint run = ((m.phase + block) << m.thinning) / max(SHARED_BLOCKS, 1u);
    return Square(start, m.headers + panel * m.headerBytes + run * SCALES * SCALE_LINE_BYTES, m.codebook);
}

uint factorOf(Square s, uint row, uint which) {
    uint word = Words(s.start + FACTORS_AT).at[(which * BLOCK + row) / 4u];
    return word >> (8u * (row % 4u)) & 255u;
}

int signedByte(uint word, uint index) { return bitfieldExtract(int(word), int(8u * index), 8); }

// floatAt reads a weight of a float type. An e4m3fn value comes divided by 256, and without its scale.
float floatAt(Square s, uint row, uint i) {
    switch (KIND) {
    case KIND_F32:
        return Floats(s.start).at[i * BLOCK + row];
    case KIND_F16:
        return fromHalf(uint(Halves(s.start).at[i * BLOCK + row]));
    case KIND_BF16:
        return fromBits(Words(s.start).at[i / 2u * BLOCK + row] >> (16u * (i % 2u)) << 16);
    }
    uint pair = uint(Halves(s.start + CODES_AT).at[i / 2u * BLOCK + row]);
    return fromHalf(uint(signedByte(pair, i % 2u) << 7) & 0xbf80u);
}

float e4m3Scale(Square s, uint row) {
    return FACTORS > 0u ? fromBits(factorOf(s, row, 0u) << 23) : Floats(s.scales).at[row];
}

// groupAt reads four consecutive weights of an integer type, as signed bytes.
uint groupAt(Square s, uint row, uint group) {
    if (FAMILY != NOT_COMPACT) {
        return compactGroup(s, row, group);
    }
    Words lines = Words(s.start + CODES_AT);
    if (BITS == 8u) {
        return lines.at[group * BLOCK + row] ^ 0x80808080u;
    }
    uint codes = lines.at[group % 4u * BLOCK + row] >> (group / 4u * 4u) & 0x0f0f0f0fu;
    if (BITS == 5u) {
        codes |= (lines.at[4u * BLOCK + row] >> group & 0x01010101u) << 4;
    }
    if (BITS == 6u) {
        codes |= (lines.at[(4u + group / 4u) * BLOCK + row] >> (group % 4u * 2u) & 0x03030303u) << 4;
    }
    return HAS_LEVELS ? levelsOf(codes, uvec4(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u)) : lessOffset(codes, OFFSET);
}

// scalesAt gives the scale of a block of an integer type, and then its minimum, or those of its two halves.
// The factors of a halved type are not in the scale.
vec3 scalesAt(Square s, uint row) {
    if (FAMILY != NOT_COMPACT) {
        return compactScales(s, row);
    }
    float scale = fromHalf(uint(Halves(s.scales).at[row]));
    float minimum = HAS_MINIMUM ? fromHalf(uint(Halves(s.scales).at[BLOCK + row])) : 0.0;
    if (FACTORS > 0u && !IS_HALVED) {
        scale = mul(scale, float(signedByte(factorOf(s, row, 0u), 0u)));
    }
    if (FACTORS > 0u && HAS_MINIMUM) {
        minimum = mul(minimum, float(factorOf(s, row, 1u)));
    }
    return vec3(scale, minimum, minimum);
}

int halfFactor(Square s, uint row, uint which) {
    if (!IS_HALVED) {
        return 1;
    }
    return FAMILY != NOT_COMPACT ? compactFactor(s, row, which) : signedByte(factorOf(s, row, which), 0u);
}
