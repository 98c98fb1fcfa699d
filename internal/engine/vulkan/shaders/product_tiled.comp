// This kernel multiplies by weights of any type. A thread has one row and several tokens, so it unpacks each block once.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

const uint THREAD_TOKENS = 8;
#include "product.glsl"

layout(local_size_x = BLOCK, local_size_y = 4) in;

uint records[THREAD_TOKENS];

void multiplyIntegers(Square s, uint row, uint block, uint count) {
    Integers w = integersAt(s, row);
    vec3 scales = scalesAt(s, row);
    [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
        if (t < count) {
            sums[t] = accumulate(sums[t], dotProduct(w, records[t] + block), scales, records[t] + block);
        }
    }
}

// An fp8 block is summed from zero and then scaled. The other float types go on with the row's sum.
void multiplyFloats(Square s, uint row, uint block, uint count) {
    float chains[THREAD_TOKENS];
    [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
        chains[t] = KIND == KIND_E4M3 ? 0.0 : sums[t];
    }
    for (uint i = 0u; i < BLOCK; i += 4u) {
        vec4 w = vec4(floatAt(s, row, i), floatAt(s, row, i + 1u), floatAt(s, row, i + 2u), floatAt(s, row, i + 3u));
        [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
            if (t < count) {
                vec4 x = FloatQuads(args.values).at[(records[t] + block) * 8u + i / 4u];
                chains[t] = fused(w.w, x.w, fused(w.z, x.z, fused(w.y, x.y, fused(w.x, x.x, chains[t]))));
            }
        }
    }
    float scale = KIND == KIND_E4M3 ? mul(e4m3Scale(s, row), 256.0) : 1.0;
    [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
        sums[t] = KIND == KIND_E4M3 ? fused(chains[t], scale, sums[t]) : chains[t];
    }
}

void main() {
    announce(args.beacon);
    Tile tile = tileAt(gl_WorkGroupID.z * gl_WorkGroupSize.y + gl_LocalInvocationID.y, THREAD_TOKENS);
    if (tile.count == 0u) {
        return;
    }
    View view = args.views.at[tile.view];
    uint row = gl_LocalInvocationID.x, panel = view.panels.at[gl_WorkGroupID.x];
    [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
        records[t] = firstRecord(tile.first + min(t, tile.count - 1u));
    }
    startSums();
    uint end = view.sums.at[gl_WorkGroupID.y + 1u];
    for (uint block = view.sums.at[gl_WorkGroupID.y]; block < end; block++) {
        Square s = squareAt(view.matrix, panel, view.firstBlock + block);
        if (KIND == KIND_INTEGER) {
            multiplyIntegers(s, row, block, tile.count);
        } else {
            multiplyFloats(s, row, block, tile.count);
        }
        endBlock(view, block);
    }
    storeSums(tile.first, tile.count, row);
}
