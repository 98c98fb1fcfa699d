// This kernel sorts the choices of the owned experts by expert, and cuts them into tiles for the products.
// There is one workgroup. Which row a choice gets changes no result.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "experts.glsl"

const uint THREADS = 256;
const uint MAX_EXPERTS = 1024;
layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Choices choices;
    Words picks;
    // A tile is three words: its expert among those that are owned, its first row, and its number of rows.
    Words tiles;
    uint choiceCount;
    uint chosen;
    uint firstOwned;
    uint owned;
    uint tileSize;
    // Tiles that are not needed are left empty.
    uint tileCount;
} args;

shared uint counts[MAX_EXPERTS];
shared uint nextRows[MAX_EXPERTS];
shared uint firstTiles[MAX_EXPERTS + 1];

void setTile(uint tile, uint expert, uint first, uint count) {
    args.tiles.at[3u * tile] = expert;
    args.tiles.at[3u * tile + 1u] = first;
    args.tiles.at[3u * tile + 2u] = count;
}

void addUpCounts() {
    uint row = 0u;
    firstTiles[0] = 0u;
    for (uint expert = 0u; expert < args.owned; expert++) {
        nextRows[expert] = row;
        row += counts[expert];
        firstTiles[expert + 1u] = firstTiles[expert] + (counts[expert] + args.tileSize - 1u) / args.tileSize;
    }
}

void main() {
    announce(args.beacon);
    uint thread = gl_LocalInvocationIndex;
    for (uint expert = thread; expert < args.owned; expert += THREADS) {
        counts[expert] = 0u;
    }
    barrier();
    for (uint i = thread; i < args.choiceCount; i += THREADS) {
        uint expert = args.choices.at[i].expert - args.firstOwned;
        if (expert < args.owned) {
            atomicAdd(counts[expert], 1u);
        }
    }
    barrier();
    if (thread == 0u) {
        addUpCounts();
    }
    barrier();
    for (uint expert = thread; expert < args.owned; expert += THREADS) {
        for (uint done = 0u; done < counts[expert]; done += args.tileSize) {
            setTile(firstTiles[expert] + done / args.tileSize, expert, nextRows[expert] + done, min(args.tileSize, counts[expert] - done));
        }
    }
    for (uint tile = firstTiles[args.owned] + thread; tile < args.tileCount; tile += THREADS) {
        setTile(tile, 0u, 0u, 0u);
    }
    barrier();
    for (uint i = thread; i < args.choiceCount; i += THREADS) {
        uint expert = args.choices.at[i].expert - args.firstOwned;
        if (expert < args.owned) {
            uint row = atomicAdd(nextRows[expert], 1u);
            args.choices.at[i].row = row;
            args.picks.at[row] = i / args.chosen;
        }
    }
}
