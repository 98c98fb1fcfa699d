// This kernel joins the partials of one head of one token. A thread has one dimension.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "attention.glsl"

layout(local_size_x = BLOCK) in;

void main() {
    announce(args.beacon);
    Query token = args.tokens.at[gl_WorkGroupID.z];
    uint i = gl_GlobalInvocationID.x, dim = args.cache.dim;
    Floats first = partialAt(0u);
    float total = first.at[i], highest = first.at[dim], weights = first.at[dim + 1u];
    for (uint index = 1u; index <= token.position / SEGMENT - token.first / SEGMENT; index++) {
        Floats next = partialAt(index);
        // The one with the lower maximum is scaled down.
        float factor = exponential(mul(negate(magnitude(subtract(highest, next.at[dim]))), args.scale));
        bool isHigher = greater(next.at[dim], highest);
        float oldFactor = isHigher ? factor : 1.0, nextFactor = isHigher ? 1.0 : factor;
        highest = isHigher ? next.at[dim] : highest;
        total = fused(next.at[i], nextFactor, mul(total, oldFactor));
        weights = add(mul(weights, oldFactor), mul(next.at[dim + 1u], nextFactor));
    }
    if (PRESENT(args.sinks)) {
        weights = add(weights, exponential(subtract(args.sinks.at[gl_WorkGroupID.y], mul(highest, args.scale))));
    }
    uint column = gl_WorkGroupID.y * dim + i;
    float result = mul(total, divide(1.0, weights));
    if (args.isGated) {
        result = gated(result, rowOf(args.queries, token.queryRow, args.queryWidth).at[args.dstWidth + column]);
    }
    rowOf(args.dst, token.outRow, args.dstWidth).at[column] = result;
}
