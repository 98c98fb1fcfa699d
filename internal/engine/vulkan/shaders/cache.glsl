// Cache is one layer's keys and values: [page][head]{keys, values}, each laid out as package cpu's cache says.
struct Cache {
    uint64_t start;
    uint heads;
    uint dim;
};

layout(constant_id = 0) const bool INT8_KEYS = false;
layout(constant_id = 1) const bool INT8_VALUES = false;

uint vectorsBytes(Cache cache, bool isQuantized) {
    return PAGE_TOKENS * (isQuantized ? 4u + cache.dim : 2u * cache.dim);
}

Halves keysOf(Cache cache, uint page, uint head) {
    return Halves(cache.start + uint64_t(page * cache.heads + head) * (vectorsBytes(cache, INT8_KEYS) + vectorsBytes(cache, INT8_VALUES)));
}

Halves valuesOf(Cache cache, uint page, uint head) {
    return Halves(uint64_t(keysOf(cache, page, head)) + vectorsBytes(cache, INT8_KEYS));
}

// Int8 keys or values start with a scale for each position, and go on with pairs of bytes.
Floats scalesOf(Halves vectors) { return Floats(uint64_t(vectors)); }

const uint FIRST_PAIR = 2u * PAGE_TOKENS;

// A pair of keys has two dimensions of one position, and a pair of values has one dimension of two positions.
uint keyPair(uint position, uint i) { return FIRST_PAIR + i / 2u * PAGE_TOKENS + position % PAGE_TOKENS; }
uint valuePair(uint position, uint i) { return FIRST_PAIR + (i / 16u * 8u + position % PAGE_TOKENS / 2u) * 16u + i % 16u; }
