// This kernel adds up the terms of a sum that can cross ranks, by its tree, and adds the result to the residual stream.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;

// Term is the first row of a term, and the width of the part that it lies in.
struct Term {
    Floats values;
    uint width;
    uint unused;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Terms { Term at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Floats x;
    Floats bias;
    // terms has two for each merge, and then the root.
    Terms terms;
    uint merges;
    uint width;
} args;

Floats termRow(uint index) {
    Term term = args.terms.at[index];
    return rowOf(term.values, gl_WorkGroupID.y, term.width);
}

void main() {
    announce(args.beacon);
    uint column = gl_GlobalInvocationID.x;
    if (column >= args.width) {
        return;
    }
    for (uint merge = 0u; merge < args.merges; merge++) {
        Floats left = termRow(2u * merge);
        left.at[column] = add(left.at[column], termRow(2u * merge + 1u).at[column]);
    }
    float sum = termRow(2u * args.merges).at[column];
    if (PRESENT(args.bias)) {
        sum = add(sum, args.bias.at[column]);
    }
    Floats x = rowOf(args.x, gl_WorkGroupID.y, args.width);
    x.at[column] = add(x.at[column], sum);
}
