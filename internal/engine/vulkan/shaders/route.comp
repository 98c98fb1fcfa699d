// This kernel picks one token's experts, and weighs them by the softmax of all scores or of theirs alone.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

#include "experts.glsl"
#include "lanes.glsl"

const uint THREADS = 128;
const uint MAX_EXPERTS = 1024;
layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
    Beacon beacon;
    Floats scores;
    Choices choices;
    // With a shared expert, each token has one choice here: that expert's weight, under the id of the token's best.
    Choices sharedChoices;
    // Either of these two may be absent.
    Floats bias;
    Floats scales;
    uint width;
    uint count;
    uint chosen;
    bool normalizes;
} args;

shared float scores[MAX_EXPERTS];
shared float weights[MAX_EXPERTS];
// places counts the experts that come before each, by score and then by id.
shared uint places[MAX_EXPERTS];
shared float highest;

void rankExperts() {
    for (uint expert = gl_LocalInvocationIndex; expert < args.count; expert += THREADS) {
        int own = rankOf(scores[expert]);
        uint place = 0u;
        for (uint other = 0u; other < args.count; other++) {
            int theirs = rankOf(scores[other]);
            place += uint(theirs > own || theirs == own && other < expert);
        }
        places[expert] = place;
        if (place == 0u) {
            highest = scores[expert];
        }
    }
}

// totalWeight adds whole vectors by lanes, and the rest one by one.
float totalWeight() {
    uint whole = args.count / LANES * LANES;
    float total = 0.0;
    for (uint expert = gl_LocalInvocationIndex; gl_LocalInvocationIndex < LANES && expert < whole; expert += LANES) {
        total = add(total, weights[expert]);
    }
    total = foldLanes(total);
    for (uint expert = whole; expert < args.count; expert++) {
        total = add(total, weights[expert]);
    }
    return total;
}

void main() {
    announce(args.beacon);
    uint thread = gl_LocalInvocationIndex, token = gl_WorkGroupID.x;
    for (uint expert = thread; expert < args.count; expert += THREADS) {
        float score = rowOf(args.scores, token, args.width).at[expert];
        scores[expert] = PRESENT(args.bias) ? add(score, args.bias.at[expert]) : score;
    }
    barrier();
    rankExperts();
    barrier();
    for (uint expert = thread; expert < args.count; expert += THREADS) {
        weights[expert] = exponential(subtract(scores[expert], highest));
    }
    barrier();
    float total = args.normalizes ? 0.0 : totalWeight();
    if (thread != 0u) {
        return;
    }
    for (uint expert = 0u; args.normalizes && expert < args.count; expert++) {
        if (places[expert] < args.chosen) {
            total = add(total, weights[expert]);
        }
    }
    uint next = token * args.chosen;
    for (uint expert = 0u; expert < args.count; expert++) {
        if (places[expert] < args.chosen) {
            float weight = divide(weights[expert], total);
            args.choices.at[next++] = Choice(expert, PRESENT(args.scales) ? mul(weight, args.scales.at[expert]) : weight, 0u);
        }
        if (places[expert] == 0u && PRESENT(args.sharedChoices)) {
            float score = rowOf(args.scores, token, args.width).at[(args.count + BLOCK - 1u) / BLOCK * BLOCK];
            args.sharedChoices.at[token] = Choice(expert, gated(1.0, score), token);
        }
    }
}
