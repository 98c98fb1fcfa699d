// This kernel finishes one projected head of one token: its bias, its norm and RoPE. Keys and values go to the cache.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "cache.glsl"

const uint THREADS = 64;
layout(local_size_x = THREADS) in;

layout(constant_id = 0) const bool NORMALIZES_VALUES = false;

shared float head[MAX_HEAD_DIM];
float inputAt(uint i) { return head[i]; }
#include "norm.glsl"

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
    uint position = slot.position % PAGE_TOKENS;
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        x.at[i] = head[i];
        if (isValue) {
            valuesOf(args.cache, slot.page, index - args.queries - args.keys).at[position * dim + i] = uint16_t(toHalf(head[i]));
        } else if (!isQuery) {
            keysOf(args.cache, slot.page, index - args.queries).at[i * PAGE_TOKENS + position] = uint16_t(toHalf(head[i]));
        }
    }
}
