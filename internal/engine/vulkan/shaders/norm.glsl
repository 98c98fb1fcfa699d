// This is RMSNorm and LayerNorm for a workgroup that has one row. The kernel must first define inputAt(i).

#include "lanes.glsl"

// Norm is absent if its weight is. With a bias it is a LayerNorm.
struct Norm {
    Floats weight;
    Floats bias;
    uint size;
    float epsilon;
};

// Spread is what a norm finds out about a row.
struct Spread {
    float mean;
    float inverseDeviation;
};

float centered(Norm norm, float mean, uint i) {
    if (!PRESENT(norm.bias)) {
        return inputAt(i);
    }
    return i < norm.size ? subtract(inputAt(i), mean) : 0.0;
}

// spreadOf must be called by the whole workgroup.
Spread spreadOf(Norm norm) {
    uint lane = gl_LocalInvocationIndex;
    uint end = lane < LANES ? (norm.size + BLOCK - 1u) / BLOCK * BLOCK : 0u;
    float mean = 0.0;
    if (PRESENT(norm.bias)) {
        float sum = 0.0;
        for (uint i = lane; i < end; i += LANES) {
            sum = add(sum, inputAt(i));
        }
        mean = divide(foldLanes(sum), float(norm.size));
    }
    float squares = 0.0;
    for (uint i = lane; i < end; i += LANES) {
        float x = centered(norm, mean, i);
        squares = add(squares, mul(x, x));
    }
    float variance = divide(foldLanes(squares), float(norm.size));
    return Spread(mean, divide(1.0, squareRoot(add(variance, norm.epsilon))));
}

float normalized(Norm norm, Spread spread, uint i) {
    float x = mul(mul(centered(norm, spread.mean, i), spread.inverseDeviation), norm.weight.at[i]);
    return PRESENT(norm.bias) ? add(x, norm.bias.at[i]) : x;
}
