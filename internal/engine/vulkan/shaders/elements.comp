// This kernel changes each value of a tensor alone, in place.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;

// These are the values of elementFunction.
const uint CLEAR = 0, ADD = 1, SCALE = 2, CAP = 3, GEGLU = 4;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Floats x;
    Floats y;
    uint count;
    uint function;
    float constant;
    // For CAP this is 2 / constant.
    float slope;
} args;

float changed(uint i) {
    switch (args.function) {
    case ADD:
        return add(args.x.at[i], args.y.at[i]);
    case SCALE:
        return mul(args.x.at[i], args.constant);
    case CAP:
        return subtract(gated(add(args.constant, args.constant), mul(args.x.at[i], args.slope)), args.constant);
    case GEGLU:
        return mul(gelu(args.x.at[i]), args.y.at[i]);
    }
    return 0.0;
}

void main() {
    announce(args.beacon);
    uint i = gl_GlobalInvocationID.x;
    if (i < args.count) {
        args.x.at[i] = changed(i);
    }
}
