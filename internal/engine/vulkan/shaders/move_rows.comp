// This kernel copies lists of rows. A thread has one column of one list, so a row may be read by one move and set by a later one.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;

// An absent source is zeros.
struct Move {
    Words dst;
    Words src;
    uint width;
    uint unused;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Moves { Move at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Moves moves;
    // List i has the moves from edges[i] to edges[i+1].
    Words edges;
} args;

void main() {
    announce(args.beacon);
    uint column = gl_GlobalInvocationID.x;
    for (uint i = args.edges.at[gl_WorkGroupID.y]; i < args.edges.at[gl_WorkGroupID.y + 1u]; i++) {
        Move move = args.moves.at[i];
        if (column < move.width) {
            move.dst.at[column] = PRESENT(move.src) ? move.src.at[column] : 0u;
        }
    }
}
