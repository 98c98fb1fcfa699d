// This kernel computes an encoder's attention for one head, in x, of one token, in y.
// All of an input's scores need not fit in shared memory, so they are computed once for their maximum and again for their weights.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "lanes.glsl"

const uint THREADS = 128;
const uint QUERY = 0, KEY = 1, VALUE = 2;

layout(local_size_x = THREADS) in;

// Token sees the count rows of heads from firstRow on.
struct Token {
    uint queryRow;
    uint outRow;
    uint firstRow;
    uint count;
};

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Tokens { Token at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Tokens tokens;
    Floats heads;
    Floats bias;
    Floats dst;
    uint dim;
    float scale;
} args;

shared float query[MAX_HEAD_DIM];
shared float mixed[MAX_HEAD_DIM];
shared float weights[THREADS];
shared int highestRank;

float biased(uint row, uint part, uint i) {
    uint width = gl_NumWorkGroups.x * args.dim, column = part * width + gl_WorkGroupID.x * args.dim + i;
    float x = rowOf(args.heads, row, 3u * width).at[column];
    return PRESENT(args.bias) ? add(x, args.bias.at[column]) : x;
}

float scoreAt(uint row) {
    float score = 0.0;
    for (uint i = 0u; i < args.dim; i++) {
        score = fused(query[i], biased(row, KEY, i), score);
    }
    return score;
}

void main() {
    announce(args.beacon);
    Token token = args.tokens.at[gl_WorkGroupID.y];
    uint thread = gl_LocalInvocationIndex;
    for (uint i = thread; i < args.dim; i += THREADS) {
        query[i] = biased(token.queryRow, QUERY, i);
        mixed[i] = 0.0;
    }
    if (thread == 0u) {
        highestRank = -int(INFINITE);
    }
    barrier();
    for (uint position = thread; position < token.count; position += THREADS) {
        atomicMax(highestRank, rankOf(scoreAt(token.firstRow + position)));
    }
    barrier();
    float highest = fromBits(highestRank < 0 ? SIGN | uint(-highestRank) : uint(highestRank));
    float total = 0.0;
    for (uint start = 0u; start < token.count; start += THREADS) {
        uint row = token.firstRow + start, count = min(THREADS, token.count - start);
        if (thread < count) {
            weights[thread] = exponential(mul(subtract(scoreAt(row + thread), highest), args.scale));
        }
        barrier();
        for (uint position = thread; thread < LANES && position < count; position += LANES) {
            total = add(total, weights[position]);
        }
        for (uint i = thread; i < args.dim; i += THREADS) {
            float sum = mixed[i];
            for (uint position = 0u; position < count; position++) {
                sum = fused(weights[position], biased(row + position, VALUE, i), sum);
            }
            mixed[i] = sum;
        }
        barrier();
    }
    float inverse = divide(1.0, foldLanes(total));
    Floats result = rowOf(args.dst, token.outRow, gl_NumWorkGroups.x * args.dim);
    for (uint i = thread; i < args.dim; i += THREADS) {
        // The zeros that pad the positions to a block turn a sum of -0 into +0.
        bool isCleared = token.count % BLOCK != 0u && magnitudeBits(mixed[i]) == 0u;
        result.at[gl_WorkGroupID.x * args.dim + i] = mul(isCleared ? 0.0 : mixed[i], inverse);
    }
}
