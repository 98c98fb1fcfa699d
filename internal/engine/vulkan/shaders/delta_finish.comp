// This kernel normalizes and gates the output of one value head at one step.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "delta.glsl"

const uint THREADS = 64;
layout(local_size_x = THREADS) in;

shared float head[MAX_DELTA_DIM];
float inputAt(uint i) { return head[i]; }
#include "norm.glsl"

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Shape shape;
    Norm norm;
    Steps steps;
    uint firstStep;
} args;

void main() {
    announce(args.beacon);
    uint step = args.firstStep + gl_WorkGroupID.y, dim = args.shape.valueDim, start = gl_WorkGroupID.x * dim;
    Floats gates = args.steps.at[step].gates, dst = args.steps.at[step].dst;
    if (!PRESENT(dst)) {
        return;
    }
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        head[i] = preparedRow(args.shape, step).at[valuesAt(args.shape, gl_WorkGroupID.x) + i];
    }
    barrier();
    Spread spread = spreadOf(args.norm);
    for (uint i = gl_LocalInvocationIndex; i < dim; i += THREADS) {
        float gate = gates.at[start + i];
        dst.at[start + i] = mul(gated(gate, gate), normalized(args.norm, spread, i));
    }
}
