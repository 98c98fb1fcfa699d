// This kernel finishes one projected head of one token: its bias, its norm and RoPE. Keys and values go to the cache.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "cache.glsl"

const uint THREADS = 64;
layout(local_size_x = THREADS) in;

layout(constant_id = 2) const bool NORMALIZES_VALUES = false;

shared float head[MAX_HEAD_DIM];
float inputAt(uint i) { return head[i]; }
#include "norm.glsl"
#include "int8.glsl"

struct Slot {
    uint row;
    uint page;
    uint position;
};

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Slots { Slot at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Cache cache;
    Norm queryNorm;
    Norm keyNorm;
    Floats x;
    Floats bias;
    Floats angles;
    Slots slots;
    uint queries;
    uint keys;
    uint pairs;
    // These heads lie between the queries and the keys, and are left as they are.
    uint gates;
} args;

void normalizeHead(Norm norm) {
    Spread spread = spreadOf(norm);
    for (uint i = gl_LocalInvocationIndex; i < args.cache.dim; i += THREADS) {
        head[i] = normalized(norm, spread, i);
    }
    barrier();
}

void rotateHead(Floats angles) {
    for (uint i = gl_LocalInvocationIndex; i < args.pairs; i += THREADS) {
        float low = head[i], high = head[args.pairs + i];
        float cosine = angles.at[i], sine = angles.at[args.pairs + i];
        head[i] = fused(negate(high), sine, mul(low, cosine));
        head[args.pairs + i] = fused(low, sine, mul(high, cosine));
    }
    barrier();
}

// storeInt8 changes its own byte of a word atomically, because other workgroups store the neighbouring positions.
void storeInt8(Halves vectors, uint position, bool isValue) {
    uint dim = args.cache.dim;
    if (!isValue) {
        spread(dim);
    }
    Rounding rounding = roundingOfHead(dim, LARGEST_INT8);
    if (gl_LocalInvocationIndex == 0u) {
        scalesOf(vectors).at[position] = rounding.scale;
    }
    Words words = Words(uint64_t(vectors));
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        uint place = isValue ? 2u * valuePair(position, i) + position % 2u : 2u * keyPair(position, i) + i % 2u;
        uint shift = place % 4u * 8u;
        atomicAnd(words.at[place / 4u], ~(255u << shift));
        atomicOr(words.at[place / 4u], uint(integerOf(head[i], rounding) & 255) << shift);
    }
}

void store(Slot slot, uint kvHead, bool isValue) {
    uint position = slot.position % PAGE_TOKENS, dim = args.cache.dim;
    Halves vectors = isValue ? valuesOf(args.cache, slot.page, kvHead) : keysOf(args.cache, slot.page, kvHead);
    if (isValue ? INT8_VALUES : INT8_KEYS) {
        storeInt8(vectors, position, isValue);
        return;
    }
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        vectors.at[isValue ? position * dim + i : i * PAGE_TOKENS + position] = uint16_t(toHalf(head[i]));
    }
}

void main() {
    announce(args.beacon);
    uint index = gl_WorkGroupID.x, dim = args.cache.dim;
    bool isQuery = index < args.queries, isValue = index >= args.queries + args.keys;
    Slot slot = args.slots.at[gl_WorkGroupID.y];
    Floats x = rowOf(args.x, gl_WorkGroupID.y * (gl_NumWorkGroups.x + args.gates) + index + (isQuery ? 0u : args.gates), dim);
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        head[i] = PRESENT(args.bias) ? add(x.at[i], args.bias.at[index * dim + i]) : x.at[i];
    }
    barrier();
    if (!isValue) {
        Norm norm = isQuery ? args.queryNorm : args.keyNorm;
        if (PRESENT(norm.weight)) {
            normalizeHead(norm);
        }
        rotateHead(rowOf(args.angles, slot.row, 2u * args.pairs));
    } else if (NORMALIZES_VALUES) {
        float inverseDeviation = spreadOf(args.keyNorm).inverseDeviation;
        for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
            head[i] = mul(head[i], inverseDeviation);
        }
    }
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        x.at[i] = head[i];
    }
    if (!isQuery) {
        store(slot, (index - args.queries) % args.keys, isValue);
    }
}
