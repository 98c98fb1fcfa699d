// This kernel reads rows of a matrix as GGML dequantizes them, and stores or adds them.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "weights.glsl"

layout(local_size_x = BLOCK) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Matrix table;
    Words ids;
    Floats dst;
    uint width;
    bool adds;
} args;

float weightAt(Square s, uint row, uint i) {
    if (KIND == KIND_E4M3) {
        return mul(mul(floatAt(s, row, i), 256.0), e4m3Scale(s, row));
    }
    if (KIND != KIND_INTEGER) {
        return floatAt(s, row, i);
    }
    float code = float(signedByte(groupAt(s, row, i / 4u), i % 4u));
    vec3 scales = scalesAt(s, row);
    if (IS_HALVED) {
        float weight = mul(mul(scales.x, float(halfFactor(s, row, i / 16u))), code);
        return HAS_HALF_MINIMUMS ? add(weight, i < 16u ? scales.y : scales.z) : weight;
    }
    return HAS_MINIMUM ? add(mul(code, scales.x), scales.y) : mul(code, scales.x);
}

void main() {
    announce(args.beacon);
    uint token = gl_WorkGroupID.y, id = args.ids.at[token], column = gl_GlobalInvocationID.x;
    float weight = weightAt(squareAt(args.table, id / BLOCK, gl_WorkGroupID.x), id % BLOCK, gl_LocalInvocationID.x);
    Floats dst = rowOf(args.dst, token, args.width);
    dst.at[column] = args.adds ? add(dst.at[column], weight) : weight;
}
