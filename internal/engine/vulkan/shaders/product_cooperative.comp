// This kernel multiplies many tokens by weights of an integer type, with int8 cooperative matrices. Each block's dot
// products start from zero and pass through shared memory, so the size of a subgroup changes nothing.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

const uint THREAD_TOKENS = 8;
#include "product.glsl"

// The device multiplies M tokens by K inputs by N rows at once.
layout(constant_id = 16) const uint M = 16;
layout(constant_id = 17) const uint N = 16;
layout(constant_id = 18) const uint K = 32;

const uint THREADS = 256;
const uint TILE_TOKENS = THREADS / BLOCK * THREAD_TOKENS;
const uint GROUPS = BLOCK / 4;

layout(local_size_x = THREADS) in;

shared uint weightCodes[BLOCK * GROUPS];
shared uint inputCodes[TILE_TOKENS * GROUPS];
shared int dots[TILE_TOKENS * BLOCK];

void multiplyBlock() {
    for (uint part = gl_SubgroupID; part < TILE_TOKENS / M * (BLOCK / N); part += gl_NumSubgroups) {
        uint token = part / (BLOCK / N) * M, row = part % (BLOCK / N) * N;
        coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> sum = coopmat<int, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0);
        for (uint group = 0u; group < GROUPS; group += K / 4u) {
            coopmat<int8_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> x;
            coopmat<int8_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> w;
            coopMatLoad(x, inputCodes, token * GROUPS + group, GROUPS, gl_CooperativeMatrixLayoutRowMajor);
            coopMatLoad(w, weightCodes, row * GROUPS + group, GROUPS, gl_CooperativeMatrixLayoutColumnMajor);
            sum = coopMatMulAdd(x, w, sum);
        }
        coopMatStore(sum, dots, token * BLOCK + row, BLOCK, gl_CooperativeMatrixLayoutRowMajor);
    }
}

void main() {
    announce(args.beacon);
    Tile tile = tileAt(gl_WorkGroupID.z, TILE_TOKENS);
    View view = args.views.at[tile.view];
    uint thread = gl_LocalInvocationIndex, row = thread % BLOCK, panel = view.panels.at[gl_WorkGroupID.x];
    uint firstToken = thread / BLOCK * THREAD_TOKENS;
    uint count = min(THREAD_TOKENS, tile.count - min(firstToken, tile.count));
    startSums();
    uint end = view.sums.at[gl_WorkGroupID.y + 1u];
    for (uint block = view.sums.at[gl_WorkGroupID.y]; block < end; block++) {
        Square s = squareAt(view.matrix, panel, view.firstBlock + block);
        weightCodes[row * GROUPS + thread / BLOCK] = groupAt(s, row, thread / BLOCK);
        for (uint i = thread; i < tile.count * GROUPS; i += THREADS) {
            inputCodes[i] = Words(args.values).at[(firstRecord(tile.first + i / GROUPS) + block) * GROUPS + i % GROUPS];
        }
        barrier();
        multiplyBlock();
        barrier();
        vec3 scales = scalesAt(s, row);
        [[unroll]] for (uint t = 0u; t < THREAD_TOKENS; t++) {
            if (t < count) {
                uint token = firstToken + t;
                sums[t] = accumulate(sums[t], dots[token * BLOCK + row], scales, firstRecord(tile.first + token) + block);
            }
        }
        endBlock(view, block);
    }
    storeSums(tile.first + firstToken, count, row);
}
