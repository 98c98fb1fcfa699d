// This kernel multiplies a few tokens by weights of an integer type. One thread for each row would leave most of a GPU
// idle, so the blocks' exact dot products are computed side by side, and only their sum is taken in order.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

const uint THREAD_TOKENS = 1;
#include "product.glsl"

const uint TILE_TOKENS = 4;
const uint READERS = 8;
// A round covers this many blocks of each row.
const uint ROUND = 2 * READERS;
// A block has a scale, and up to two minimums.
const uint SCALE_TERMS = HAS_HALF_MINIMUMS ? 3 : HAS_MINIMUM ? 2 : 1;

layout(local_size_x = BLOCK, local_size_y = READERS) in;

shared int dots[TILE_TOKENS][ROUND][BLOCK];
shared float weightScales[SCALE_TERMS][ROUND][BLOCK];

void main() {
    announce(args.beacon);
    Tile tile = tileAt(gl_WorkGroupID.z, TILE_TOKENS);
    if (tile.count == 0u) {
        return;
    }
    View view = args.views.at[tile.view];
    uint row = gl_LocalInvocationID.x, reader = gl_LocalInvocationID.y, panel = view.panels.at[gl_WorkGroupID.x];
    // Each of the first readers also adds up one token.
    bool isAdder = reader < tile.count;
    uint ownRecords = firstRecord(tile.first + min(reader, tile.count - 1u));
    startSums();
    uint end = view.sums.at[gl_WorkGroupID.y + 1u];
    for (uint first = view.sums.at[gl_WorkGroupID.y]; first < end; first += ROUND) {
        uint count = min(ROUND, end - first);
        [[unroll]] for (uint turn = 0u; turn < ROUND; turn += READERS) {
            uint i = turn + reader;
            if (i < count) {
                Square s = squareAt(view.matrix, panel, view.firstBlock + first + i);
                Integers w = integersAt(s, row);
                vec3 scales = scalesAt(s, row);
                [[unroll]] for (uint n = 0u; n < SCALE_TERMS; n++) {
                    weightScales[n][i][row] = scales[n];
                }
                for (uint t = 0u; t < tile.count; t++) {
                    dots[t][i][row] = dotProduct(w, firstRecord(tile.first + t) + first + i);
                }
            }
        }
        barrier();
        for (uint i = 0u; isAdder && i < count; i++) {
            vec3 scales = vec3(0.0);
            [[unroll]] for (uint n = 0u; n < SCALE_TERMS; n++) {
                scales[n] = weightScales[n][i][row];
            }
            sums[0] = accumulate(sums[0], dots[reader][i][row], scales, ownRecords + first + i);
            endBlock(view, first + i);
        }
        barrier();
    }
    storeSums(tile.first + reader, uint(isAdder), row);
}
