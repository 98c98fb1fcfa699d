// This kernel normalizes a row, if there is a norm, and encodes it for products. A workgroup has one row.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "encode.glsl"

layout(local_size_x = ENCODE_THREADS) in;

Floats source;
float inputAt(uint i) { return source.at[i]; }
#include "norm.glsl"

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Encodings to;
    Norm norm;
    Floats x;
    uint width;
    // The row goes to the columns of the encodings from this one on.
    uint firstColumn;
} args;

void main() {
    announce(args.beacon);
    uint token = gl_WorkGroupID.x;
    source = rowOf(args.x, token, args.width);
    Spread spread;
    if (PRESENT(args.norm.weight)) {
        spread = spreadOf(args.norm);
    }
    for (uint first = 0u; first < args.width; first += ENCODE_THREADS) {
        uint i = first + gl_LocalInvocationIndex;
        float value = 0.0;
        if (i < args.width) {
            value = PRESENT(args.norm.weight) ? normalized(args.norm, spread, i) : inputAt(i);
        }
        encode(args.to, token, args.firstColumn + i, args.firstColumn + args.width, value);
    }
}
