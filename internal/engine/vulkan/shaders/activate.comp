// This kernel applies an MLP's biases and activation function to its up projection, and encodes the result.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "encode.glsl"

layout(local_size_x = ENCODE_THREADS) in;

// These are the values of device.Activation.
const uint GELU = 0, INTERLEAVED_SWIGLU = 1, SPLIT_SWIGLU = 2, EXACT_GELU = 3;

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
} args;

float projectedAt(uint block, uint i) {
    float x = rowOf(args.projected, gl_WorkGroupID.y, args.width).at[block * BLOCK + i];
    return PRESENT(args.biases) ? add(x, Floats(args.biases.at[block]).at[i]) : x;
}

float activated(uint block, uint i) {
    if (args.activation == GELU) {
        const float LINEAR = -1.5957691216057308, CUBIC = -0.07135481627260025;
        float x = projectedAt(block, i);
        return divide(x, add(1.0, exponential(mul(x, fused(mul(x, x), CUBIC, LINEAR)))));
    }
    if (args.activation == EXACT_GELU) {
        float x = projectedAt(block, i), square = mul(x, x), series = EXACT_GELU_SERIES[0];
        for (int k = 1; k < EXACT_GELU_SERIES.length(); k++) {
            series = fused(series, square, EXACT_GELU_SERIES[k]);
        }
        return divide(x, add(1.0, exponential(mul(x, series))));
    }
    bool isInterleaved = args.activation == INTERLEAVED_SWIGLU;
    float gate = projectedAt(isInterleaved ? 2u * block : block, i);
    float up = projectedAt(isInterleaved ? 2u * block + 1u : args.to.blocks + block, i);
    return mul(divide(gate, add(1.0, exponential(negate(gate)))), up);
}

void main() {
    announce(args.beacon);
    uint column = gl_GlobalInvocationID.x, end = args.to.blocks * BLOCK;
    encode(args.to, gl_WorkGroupID.y, column, end, column < end ? activated(column / BLOCK, column % BLOCK) : 0.0);
}
