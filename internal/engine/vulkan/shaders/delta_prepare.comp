// This kernel convolves one head of one step. It scales a query or a key to its length, and finds a value head's gates.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "delta.glsl"
#include "lanes.glsl"

const uint THREADS = 64;
layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Shape shape;
    Steps steps;
    Floats taps;
    // These two start at the rank's first value head.
    Floats rate;
    Floats bias;
    // In an input, that head's decay and strength are at these columns.
    uint decays;
    uint strengths;
    uint firstStep;
    float queryLength;
} args;

shared float head[MAX_DELTA_DIM];

float convolved(uint step, uint channel) {
    float sum;
    for (uint tap = 0u; tap < TAPS; tap++) {
        Floats row = args.steps.at[step].inputs[tap];
        float x = PRESENT(row) ? row.at[channel] : 0.0;
        float weight = args.taps.at[tap * channelsOf(args.shape) + channel];
        sum = tap == 0u ? mul(x, weight) : fused(x, weight, sum);
    }
    return gated(sum, sum);
}

// softplus has the series of cpu.log1p.
float softplus(float x) {
    float e = exponential(negate(magnitude(x)));
    float s = divide(e, add(2.0, e)), square = mul(s, s);
    const float coefficients[7] = {2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0};
    float p = 2.0 / 15.0;
    for (int i = 0; i < 7; i++) {
        p = add(mul(p, square), coefficients[i]);
    }
    return add(greater(x, 0.0) ? x : 0.0, mul(p, s));
}

void finishGates(uint step, uint valueHead) {
    Floats own = args.steps.at[step].inputs[TAPS - 1u], row = preparedRow(args.shape, step);
    float x = add(own.at[args.decays + valueHead], args.bias.at[valueHead]);
    uint at = decayAt(args.shape, valueHead);
    row.at[at] = exponential(mul(args.rate.at[valueHead], softplus(x)));
    row.at[at + 1u] = gated(1.0, own.at[args.strengths + valueHead]);
}

void main() {
    announce(args.beacon);
    Shape s = args.shape;
    uint thread = gl_LocalInvocationIndex, index = gl_WorkGroupID.x, step = args.firstStep + gl_WorkGroupID.y;
    bool isValue = index >= 2u * s.keyHeads;
    uint start = isValue ? valuesAt(s, index - 2u * s.keyHeads) : index * s.keyDim, dim = isValue ? s.valueDim : s.keyDim;
    for (uint i = thread; i < dim; i += THREADS) {
        head[i] = convolved(step, start + i);
    }
    barrier();
    float factor = 1.0;
    if (!isValue) {
        float squares = 0.0;
        for (uint i = thread; thread < LANES && i < dim; i += LANES) {
            squares = add(squares, mul(head[i], head[i]));
        }
        factor = divide(index < s.keyHeads ? args.queryLength : 1.0, squareRoot(add(foldLanes(squares), 1e-6)));
    } else if (thread == 0u) {
        finishGates(step, index - 2u * s.keyHeads);
    }
    for (uint i = thread; i < dim; i += THREADS) {
        preparedRow(s, step).at[start + i] = mul(head[i], factor);
    }
}
