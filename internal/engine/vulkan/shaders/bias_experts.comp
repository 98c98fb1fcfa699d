// This kernel adds an expert's bias to the row of one choice, if this rank owns the expert. A workgroup has one choice in y.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "experts.glsl"

layout(local_size_x = BLOCK) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Choices choices;
    // biases has the address of each owned expert's.
    Addresses biases;
    Floats x;
    uint width;
    uint firstOwned;
    uint owned;
} args;

void main() {
    announce(args.beacon);
    Choice choice = args.choices.at[gl_WorkGroupID.y];
    uint expert = choice.expert - args.firstOwned, column = gl_GlobalInvocationID.x;
    if (expert < args.owned) {
        Floats x = rowOf(args.x, choice.row, args.width);
        x.at[column] = add(x.at[column], Floats(args.biases.at[expert]).at[column]);
    }
}
