// This kernel computes one segment's partial for one head of one token.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "attention.glsl"
#include "lanes.glsl"

layout(local_size_x = THREADS) in;

shared float query[MAX_HEAD_DIM];
shared float scores[SEGMENT];
shared uint pages[SEGMENT / PAGE_TOKENS];
shared int highestRank;

float scoreAt(uint kvHead, uint position) {
    Halves keys = keysOf(args.cache, pages[position / PAGE_TOKENS], kvHead);
    float score = 0.0;
    for (uint i = 0u; i < args.cache.dim; i++) {
        score = fused(query[i], fromHalf(uint(keys.at[i * PAGE_TOKENS + position % PAGE_TOKENS])), score);
    }
    return score;
}

float mixed(uint kvHead, uint from, uint to, uint i) {
    float sum = 0.0;
    for (uint position = from; position < to; position++) {
        Halves values = valuesOf(args.cache, pages[position / PAGE_TOKENS], kvHead);
        sum = fused(scores[position], fromHalf(uint(values.at[position % PAGE_TOKENS * args.cache.dim + i])), sum);
    }
    return sum;
}

void main() {
    announce(args.beacon);
    Query token = args.tokens.at[gl_WorkGroupID.z];
    uint start = (token.first / SEGMENT + gl_WorkGroupID.x) * SEGMENT;
    if (start > token.position) {
        return;
    }
    uint thread = gl_LocalInvocationIndex, dim = args.cache.dim, kvHead = args.kvHeads.at[gl_WorkGroupID.y];
    uint from = max(token.first, start) - start, to = min(token.position + 1u - start, SEGMENT);
    for (uint i = thread; i < dim; i += THREADS) {
        query[i] = rowOf(args.queries, token.queryRow, args.queryWidth).at[gl_WorkGroupID.y * dim + i];
    }
    if (thread * PAGE_TOKENS < to) {
        pages[thread] = token.pages.at[start / PAGE_TOKENS + thread];
    }
    if (thread == 0u) {
        highestRank = -int(INFINITE);
    }
    barrier();
    for (uint position = from + thread; position < to; position += THREADS) {
        scores[position] = scoreAt(kvHead, position);
        atomicMax(highestRank, rankOf(scores[position]));
    }
    barrier();
    float highest = fromBits(highestRank < 0 ? SIGN | uint(-highestRank) : uint(highestRank));
    for (uint position = from + thread; position < to; position += THREADS) {
        scores[position] = exponential(mul(subtract(scores[position], highest), args.scale));
    }
    barrier();
    float weights = 0.0;
    for (uint position = thread; thread < LANES && position < to; position += LANES) {
        weights = position < from ? 0.0 : add(weights, scores[position]);
    }
    weights = foldLanes(weights);
    Floats partial = partialAt(gl_WorkGroupID.x);
    for (uint i = thread; i < dim; i += THREADS) {
        partial.at[i] = mixed(kvHead, from, to, i);
    }
    if (thread == 0u) {
        partial.at[dim] = highest;
        partial.at[dim + 1u] = weights;
    }
}
