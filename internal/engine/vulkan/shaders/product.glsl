// The three kernels for products share these arguments and the order of their sums. A workgroup has one panel of a view
// in x, one of its sums in y, and some tokens in z.

#extension GL_EXT_integer_dot_product : require

#include "weights.glsl"

struct View {
    Matrix matrix;
    // panels lists the matrix's panels that the view has.
    Words panels;
    // Sum i covers the blocks from sums[i] to sums[i+1], counted from firstBlock.
    Words sums;
    // For the last block of a slice, ends has one more than the merges that follow it. For all others it has zero.
    Words ends;
    uint firstBlock;
    uint unused;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Views { View at[]; };

// Tile is consecutive rows of the result that use the same view.
struct Tile {
    uint view;
    uint first;
    uint count;
};

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Tiles { Tile at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Views views;
    // Only a mixture of experts has tiles. If it has picks too, they give the token of each row of the result.
    Tiles tiles;
    Words picks;
    // values has floats or codes, as the weights need.
    uint64_t values;
    FloatPairs scales;
    Floats dst;
    uint dstWidth;
    uint inputBlocks;
    uint rows;
    uint firstTile;
    uint endTile;
} args;

// Lavapipe makes a load that is the same for all threads even in a branch that none takes. So these two functions
// read an absent list from the views, which are always there, and ignore what they get.

Tile tileAt(uint index, uint size) {
    index += args.firstTile;
    bool isListed = PRESENT(args.tiles) && index < args.endTile;
    Tile listed = Tiles(isListed ? uint64_t(args.tiles) : uint64_t(args.views)).at[isListed ? index : 0u];
    uint count = index < args.endTile ? min(size, args.rows - index * size) : 0u;
    return isListed ? listed : Tile(0u, index * size, count);
}

// firstRecord numbers the first block of the token of a row of the result.
uint firstRecord(uint row) {
    bool isPicked = PRESENT(args.picks);
    uint pick = Words(isPicked ? uint64_t(args.picks) : uint64_t(args.views)).at[isPicked ? row : 0u];
    return (isPicked ? pick : row) * args.inputBlocks;
}

// Integers is one row's block of an integer type.
struct Integers {
    uint groups[8];
    ivec2 factors;
};

Integers integersAt(Square s, uint row) {
    Integers w;
    [[unroll]] for (uint group = 0u; group < 8u; group++) {
        w.groups[group] = groupAt(s, row, group);
    }
    w.factors = ivec2(halfFactor(s, row, 0u), halfFactor(s, row, 1u));
    return w;
}

int dotProduct(Integers w, uint record) {
    ivec2 dots = ivec2(0);
    [[unroll]] for (uint part = 0u; part < 2u; part++) {
        uvec4 codes = WordQuads(args.values).at[2u * record + part];
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            dots[part] += dotPacked4x8EXT(int(w.groups[4u * part + i]), int(codes[i]));
        }
    }
    return dots.x * w.factors.x + dots.y * w.factors.y;
}

// halfTotal adds up one half of a record's values.
int halfTotal(uint record, uint part) {
    uvec4 codes = WordQuads(args.values).at[2u * record + part];
    int total = 0;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        total += dotPacked4x8EXT(0x01010101, int(codes[i]));
    }
    return total;
}

// accumulate is one step of a row's sum for an integer type.
float accumulate(float sum, int dot, vec3 weightScales, uint record) {
    vec2 inputScales = args.scales.at[record];
    sum = fused(float(dot), mul(weightScales.x, inputScales.x), sum);
    if (HAS_HALF_MINIMUMS) {
        sum = fused(weightScales.y, mul(float(halfTotal(record, 0u)), inputScales.x), sum);
        return fused(weightScales.z, mul(float(halfTotal(record, 1u)), inputScales.x), sum);
    }
    return HAS_MINIMUM ? fused(weightScales.y, inputScales.y, sum) : sum;
}

// A thread has THREAD_TOKENS sums. pending holds the subtrees that wait for their right sibling.
const uint MAX_DEPTH = 11;
float sums[THREAD_TOKENS];
float pending[MAX_DEPTH][THREAD_TOKENS];
uint depth = 0u;

void startSums() {
    [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
        sums[t] = 0.0;
        pending[0][t] = 0.0;
    }
}

// endBlock climbs the summation tree as far as it can, if the block is the last of its slice.
void endBlock(View view, uint block) {
    uint end = view.ends.at[block];
    if (end == 0u) {
        return;
    }
    for (; end > 1u; end--) {
        depth--;
        [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
            sums[t] = add(pending[depth][t], sums[t]);
        }
    }
    [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
        pending[depth][t] = sums[t];
        sums[t] = 0.0;
    }
    depth++;
}

void storeSums(uint firstRow, uint count, uint rowInPanel) {
    uint column = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * BLOCK + rowInPanel;
    for (uint t = 0u; t < count; t++) {
        rowOf(args.dst, firstRow + t, args.dstWidth).at[column] = pending[0][t];
    }
}
