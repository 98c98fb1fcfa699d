// This kernel takes BLOCK columns of one head's state through a stretch of steps, and replaces their values by their outputs.
// A thread keeps one column in its registers.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "delta.glsl"

layout(local_size_x = BLOCK) in;
layout(constant_id = 0) const uint KEY_DIM = BLOCK;

// Emulated operations are too long to repeat for each dimension.
#ifdef EMULATED
#define UNROLL
#else
#define UNROLL [[unroll]]
#endif

// The state comes from memory, or from zeros if that is absent, and goes to those of the two places that are present.
struct Stretch {
    Floats from;
    Floats to;
    Floats saved;
    uint firstStep;
    uint endStep;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Stretches { Stretch at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Shape shape;
    Stretches stretches;
    // keyHeads has the key head of each value head.
    Words keyHeads;
} args;

void main() {
    announce(args.beacon);
    Shape s = args.shape;
    Stretch stretch = args.stretches.at[gl_WorkGroupID.z];
    uint head = gl_WorkGroupID.y, column = valuesAt(s, head) + gl_GlobalInvocationID.x;
    uint query = args.keyHeads.at[head] * KEY_DIM, key = query + s.keyHeads * KEY_DIM;
    uint start = (head * gl_NumWorkGroups.x + gl_WorkGroupID.x) * KEY_DIM * BLOCK + gl_LocalInvocationIndex;
    float state[KEY_DIM];
    UNROLL for (uint i = 0u; i < KEY_DIM; i++) {
        state[i] = PRESENT(stretch.from) ? stretch.from.at[start + i * BLOCK] : 0.0;
    }
    for (uint step = stretch.firstStep; step < stretch.endStep; step++) {
        Floats row = preparedRow(s, step);
        float decay = row.at[decayAt(s, head)], strength = row.at[decayAt(s, head) + 1u];
        float recalled = 0.0, result = 0.0;
        UNROLL for (uint i = 0u; i < KEY_DIM; i++) {
            recalled = fused(state[i], row.at[key + i], recalled);
        }
        float update = mul(fused(negate(decay), recalled, row.at[column]), strength);
        UNROLL for (uint i = 0u; i < KEY_DIM; i++) {
            state[i] = fused(row.at[key + i], update, mul(state[i], decay));
            result = fused(state[i], row.at[query + i], result);
        }
        row.at[column] = result;
    }
    UNROLL for (uint i = 0u; i < KEY_DIM; i++) {
        if (PRESENT(stretch.to)) {
            stretch.to.at[start + i * BLOCK] = state[i];
        }
        if (PRESENT(stretch.saved)) {
            stretch.saved.at[start + i * BLOCK] = state[i];
        }
    }
}
