// The two kernels of attention share these arguments. The first computes a partial for each segment of positions:
// the weighted values, then their maximum score and the sum of their weights. The second joins the partials in order.

#include "cache.glsl"

const uint SEGMENT = 512;
const uint THREADS = 128;

// Query is one token that attends. It sees the positions from first up to its own.
struct Query {
    Words pages;
    uint queryRow;
    uint outRow;
    uint first;
    uint position;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Queries { Query at[]; };

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Cache cache;
    Queries tokens;
    // kvHeads has the cache's head for each query head.
    Words kvHeads;
    Floats queries;
    Floats partials;
    Floats dst;
    // sinks is absent, or has a score for each head that joins only the sum of the weights.
    Floats sinks;
    uint queryWidth;
    uint dstWidth;
    // Each head of each token has room for this many partials.
    uint segments;
    float scale;
    // A row of queries then has each head's gate after all the queries.
    bool isGated;
} args;

// In both kernels a workgroup has a head in y and a token in z.
Floats partialAt(uint index) {
    return rowOf(args.partials, (gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y) * args.segments + index, args.cache.dim + 2u);
}
