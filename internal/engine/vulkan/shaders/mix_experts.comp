// This kernel adds the weighted results of a token's experts by the summation tree. A workgroup has one subtree in y.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "experts.glsl"

layout(local_size_x = BLOCK) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Choices choices;
    Floats results;
    // These two are the shared expert's, if there is one.
    Choices sharedChoices;
    Floats sharedResults;
    Floats dst;
    // Subtree i has the experts from edges[i] to edges[i+1].
    Words edges;
    uint width;
    uint chosen;
} args;

const uint MAX_DEPTH = 11;

// forkDepth is how far below a node the paths to two of its experts part.
uint forkDepth(uint from, uint to, uint left, uint right) {
    for (uint depth = 0u;; depth++) {
        uint middle = from + (to - from + 1u) / 2u;
        if (right < middle) {
            to = middle;
        } else if (left >= middle) {
            from = middle;
        } else {
            return depth;
        }
    }
}

void main() {
    announce(args.beacon);
    uint column = gl_GlobalInvocationID.x, token = gl_WorkGroupID.z;
    uint from = args.edges.at[gl_WorkGroupID.y], to = args.edges.at[gl_WorkGroupID.y + 1u];
    Choice sharedChoice = Choice(to, 0.0, 0u);
    if (PRESENT(args.sharedChoices)) {
        sharedChoice = args.sharedChoices.at[token];
    }
    // Each pending sum waits for what lies to the right of its fork.
    float pending[MAX_DEPTH];
    uint forks[MAX_DEPTH];
    uint waiting = 0u, last = to;
    // Negative zero is the sum of no experts: adding it changes no value, not even a zero's sign.
    float sum = fromBits(SIGN);
    for (uint i = 0u; i < args.chosen; i++) {
        Choice choice = args.choices.at[token * args.chosen + i];
        if (choice.expert < from || choice.expert >= to) {
            continue;
        }
        if (last != to) {
            uint fork = forkDepth(from, to, last, choice.expert);
            while (waiting > 0u && forks[waiting - 1u] > fork) {
                sum = add(pending[--waiting], sum);
            }
            pending[waiting] = sum;
            forks[waiting++] = fork;
        }
        sum = mul(rowOf(args.results, choice.row, args.width).at[column], choice.weight);
        if (choice.expert == sharedChoice.expert) {
            sum = fused(rowOf(args.sharedResults, token, args.width).at[column], sharedChoice.weight, sum);
        }
        last = choice.expert;
    }
    while (waiting > 0u) {
        sum = add(pending[--waiting], sum);
    }
    rowOf(args.dst, token * gl_NumWorkGroups.y + gl_WorkGroupID.y, args.width).at[column] = sum;
}
