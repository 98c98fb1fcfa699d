// This kernel computes one segment's partial for one head of one token.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "attention.glsl"
#include "lanes.glsl"

layout(local_size_x = THREADS) in;

// head is the query.
shared float head[MAX_HEAD_DIM];
shared float scores[SEGMENT];
shared uint pages[SEGMENT / PAGE_TOKENS];
shared int highestRank;
// integers has the rounded query for int8 keys, and then the rounded weights for int8 values.
shared int integers[SEGMENT];

#include "int8.glsl"

// roundQuery returns the scale of the integers.
float roundQuery(uint dim) {
    spread(dim);
    Rounding rounding = roundingOfHead(dim, LARGEST_INT16);
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        integers[i] = integerOf(head[i], rounding);
    }
    barrier();
    return mul(rounding.scale, fromBits(uint(127 - findMSB(dim)) << 23));
}

float int8ScoreAt(uint kvHead, uint position, float queryScale) {
    Halves keys = keysOf(args.cache, pages[position / PAGE_TOKENS], kvHead);
    int sum = 0;
    for (uint i = 0u; i < args.cache.dim; i += 2u) {
        int pair = int(uint(keys.at[keyPair(position, i)]));
        sum += integers[i] * bitfieldExtract(pair, 0, 8) + integers[i + 1u] * bitfieldExtract(pair, 8, 8);
    }
    return mul(mul(floatOf(sum), queryScale), scalesOf(keys).at[position % PAGE_TOKENS]);
}

// roundWeights multiplies the weights by the values' scales, and returns the scale of the integers.
float roundWeights(uint kvHead, uint from, uint to) {
    uint largest = 0u;
    barrier();
    for (uint position = from + gl_LocalInvocationIndex; position < to; position += THREADS) {
        Floats scales = scalesOf(valuesOf(args.cache, pages[position / PAGE_TOKENS], kvHead));
        scores[position] = mul(scores[position], scales.at[position % PAGE_TOKENS]);
        largest = max(largest, magnitudeBits(scores[position]));
    }
    Rounding rounding = roundingOf(largest, LARGEST_INT16);
    for (uint position = from + gl_LocalInvocationIndex; position < to; position += THREADS) {
        integers[position] = integerOf(scores[position], rounding);
    }
    barrier();
    return rounding.scale;
}

float int8Mixed(uint kvHead, uint from, uint to, uint i, float weightScale) {
    int sum = 0;
    for (uint position = from; position < to; position++) {
        int pair = int(uint(valuesOf(args.cache, pages[position / PAGE_TOKENS], kvHead).at[valuePair(position, i)]));
        sum += integers[position] * bitfieldExtract(pair, int(position % 2u * 8u), 8);
    }
    return mul(floatOf(sum), weightScale);
}

float scoreAt(uint kvHead, uint position) {
    Halves keys = keysOf(args.cache, pages[position / PAGE_TOKENS], kvHead);
    float score = 0.0;
    for (uint i = 0u; i < args.cache.dim; i++) {
        score = fused(head[i], fromHalf(uint(keys.at[i * PAGE_TOKENS + position % PAGE_TOKENS])), score);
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
        head[i] = rowOf(args.queries, token.queryRow, args.queryWidth).at[gl_WorkGroupID.y * dim + i];
    }
    if (thread * PAGE_TOKENS < to) {
        pages[thread] = token.pages.at[start / PAGE_TOKENS + thread];
    }
    if (thread == 0u) {
        highestRank = -int(INFINITE);
    }
    barrier();
    float queryScale = INT8_KEYS ? roundQuery(dim) : 0.0;
    for (uint position = from + thread; position < to; position += THREADS) {
        scores[position] = INT8_KEYS ? int8ScoreAt(kvHead, position, queryScale) : scoreAt(kvHead, position);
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
    float weightScale = INT8_VALUES ? roundWeights(kvHead, from, to) : 0.0;
    Floats partial = partialAt(gl_WorkGroupID.x);
    for (uint i = thread; i < dim; i += THREADS) {
        partial.at[i] = INT8_VALUES ? int8Mixed(kvHead, from, to, i, weightScale) : mixed(kvHead, from, to, i);
    }
    if (thread == 0u) {
        partial.at[dim] = highest;
        partial.at[dim + 1u] = weights;
    }
}
