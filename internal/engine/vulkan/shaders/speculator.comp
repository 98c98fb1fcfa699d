// This kernel has the steps of Arctic's speculators that work on one row. A draft never changes an answer,
// so it uses the driver's own arithmetic.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

const uint THREADS = 128;
layout(local_size_x = THREADS) in;

const uint ADD_SCALED = 0, NORMALIZE_AND_GELU = 1, ADVANCE_LSTM = 2, ARG_MAX = 3;

struct Norm {
    Floats weight;
    Floats bias;
};

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Floats dst;
    Floats x;
    Floats cell;
    // gates has the projections for forgetting, input, output and the cell's candidate.
    Floats gates[4];
    Norm norm;
    Norm cellNorm;
    uint operation;
    uint width;
    // size leaves out the padding.
    uint size;
    float scale;
} args;

shared float partials[THREADS];
shared uint indices[THREADS];

Floats own(Floats tensor) { return rowOf(tensor, gl_WorkGroupID.x, args.width); }

// errorFunction is formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
float errorFunction(float x) {
    float t = 1.0 / (1.0 + 0.3275911 * abs(x));
    float series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return sign(x) * (1.0 - series * exp(-x * x));
}

// In this and the other steps, a thread touches only the columns that are its own.
void normalizeAndGELU(Floats x, Norm norm) {
    uint thread = gl_LocalInvocationIndex;
    float squares = 0.0;
    for (uint i = thread; i < args.size; i += THREADS) {
        squares += x.at[i] * x.at[i];
    }
    barrier();
    partials[thread] = squares;
    barrier();
    squares = 0.0;
    for (uint i = 0u; i < THREADS; i++) {
        squares += partials[i];
    }
    float scale = inversesqrt(squares / float(args.size) + 1e-6);
    for (uint i = thread; i < args.width; i += THREADS) {
        float v = i < args.size ? x.at[i] * scale * norm.weight.at[i] + norm.bias.at[i] : 0.0;
        x.at[i] = v / 2.0 * (1.0 + errorFunction(v * inversesqrt(2.0)));
    }
}

void addScaled(Floats dst, Floats x) {
    for (uint i = gl_LocalInvocationIndex; i < args.width; i += THREADS) {
        dst.at[i] += args.scale * x.at[i];
    }
}

float gateAt(Floats gate, uint i) { return 1.0 / (1.0 + exp(-(own(gate).at[i] + args.scale * own(args.x).at[i]))); }

void advanceLSTM() {
    Floats state = own(args.dst), cell = own(args.cell), candidate = own(args.gates[3]);
    addScaled(candidate, own(args.x));
    normalizeAndGELU(candidate, args.cellNorm);
    for (uint i = gl_LocalInvocationIndex; i < args.width; i += THREADS) {
        cell.at[i] = gateAt(args.gates[0], i) * cell.at[i] + gateAt(args.gates[1], i) * candidate.at[i];
        state.at[i] = cell.at[i];
    }
    normalizeAndGELU(state, args.norm);
    for (uint i = gl_LocalInvocationIndex; i < args.width; i += THREADS) {
        state.at[i] *= gateAt(args.gates[2], i);
    }
}

// argMax stores -1 for a row of NaNs.
void argMax() {
    uint thread = gl_LocalInvocationIndex, best = ~0u;
    float highest = fromBits(~0u);
    for (uint i = thread; i < args.size; i += THREADS) {
        if (greater(own(args.x).at[i], highest)) {
            highest = own(args.x).at[i];
            best = i;
        }
    }
    partials[thread] = highest;
    indices[thread] = best;
    barrier();
    if (thread != 0u) {
        return;
    }
    for (uint i = 1u; i < THREADS; i++) {
        if (greater(partials[i], highest) || rankOf(partials[i]) == rankOf(highest) && indices[i] < best) {
            highest = partials[i];
            best = indices[i];
        }
    }
    Words(uint64_t(args.dst)).at[gl_WorkGroupID.x] = best;
}

void main() {
    announce(args.beacon);
    switch (args.operation) {
    case ADD_SCALED:
        addScaled(own(args.dst), own(args.x));
        break;
    case NORMALIZE_AND_GELU:
        normalizeAndGELU(own(args.dst), args.norm);
        break;
    case ADVANCE_LSTM:
        advanceLSTM();
        break;
    case ARG_MAX:
        argMax();
        break;
    }
}
