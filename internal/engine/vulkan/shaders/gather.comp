// This kernel copies chosen rows.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Floats dst;
    Floats src;
    Words rows;
    uint width;
} args;

void main() {
    announce(args.beacon);
    uint row = gl_WorkGroupID.y, column = gl_GlobalInvocationID.x;
    if (column < args.width) {
        rowOf(args.dst, row, args.width).at[column] = rowOf(args.src, args.rows.at[row], args.width).at[column];
    }
}
