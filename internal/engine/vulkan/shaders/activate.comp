// This kernel applies an MLP's biases and activation function to its up projection, and encodes the result.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "encode.glsl"

layout(local_size_x = ENCODE_THREADS) in;

// These are the values of device.Activation.
const uint GELU = 0, INTERLEAVED_GATE = 1, SPLIT_GATE = 2, EXACT_GELU = 3;

// These are the values of arch.Gating, and the constants of the last.
const uint SWIGLU = 0, GEGLU = 1, CLAMPED_SWIGLU = 2;
const float CLAMP_LIMIT = 7.0, CLAMPED_SLOPE = 1.702;

// This is exactGELUSeries of package cpu.
const float EXACT_GELU_SERIES[] = float[](-3.611234e-9, 2.6689287e-7, -7.93822e-6, 1.1048032e-4, 6.625997e-5, -7.266857e-2, -1.5957685);

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Encodings to;
    Floats projected;
    // If there are biases, this has the address of those for each block of a projected row.
    Addresses biases;
    uint width;
    uint activation;
    uint gating;
} args;

float projectedAt(uint block, uint i) {
    float x = rowOf(args.projected, gl_WorkGroupID.y, args.width).at[block * BLOCK + i];
    return PRESENT(args.biases) ? add(x, Floats(args.biases.at[block]).at[i]) : x;
}

float activated(uint block, uint i) {
    if (args.activation == GELU) {
        return gelu(projectedAt(block, i));
    }
    if (args.activation == EXACT_GELU) {
        float x = projectedAt(block, i), square = mul(x, x), series = EXACT_GELU_SERIES[0];
        for (int k = 1; k < EXACT_GELU_SERIES.length(); k++) {
            series = fused(series, square, EXACT_GELU_SERIES[k]);
        }
        return divide(x, add(1.0, exponential(mul(x, series))));
    }
    bool isInterleaved = args.activation == INTERLEAVED_GATE;
    float gate = projectedAt(isInterleaved ? 2u * block : block, i);
    float up = projectedAt(isInterleaved ? 2u * block + 1u : args.to.blocks + block, i);
    if (args.gating == GEGLU) {
        return mul(gelu(gate), up);
    }
    if (args.gating == CLAMPED_SWIGLU) {
        gate = greater(gate, CLAMP_LIMIT) ? CLAMP_LIMIT : gate;
        up = greater(magnitude(up), CLAMP_LIMIT) ? fromBits(bitsOf(up) & SIGN | bitsOf(CLAMP_LIMIT)) : up;
        return gated(mul(add(up, 1.0), gate), mul(gate, CLAMPED_SLOPE));
    }
    return mul(divide(gate, add(1.0, exponential(negate(gate)))), up);
}

void main() {
    announce(args.beacon);
    uint column = gl_GlobalInvocationID.x, end = args.to.blocks * BLOCK;
    encode(args.to, gl_WorkGroupID.y, column, end, column < end ? activated(column / BLOCK, column % BLOCK) : 0.0);
}
