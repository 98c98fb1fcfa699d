// Cache is one layer's keys and values, as float16: [page][head]{keys [dim][position], values [position][dim]}.
struct Cache {
    uint64_t start;
    uint heads;
    uint dim;
};

Halves keysOf(Cache cache, uint page, uint head) {
    return Halves(cache.start + uint64_t(page * cache.heads + head) * (4u * PAGE_TOKENS * cache.dim));
}

Halves valuesOf(Cache cache, uint page, uint head) {
    return Halves(uint64_t(keysOf(cache, page, head)) + 2u * PAGE_TOKENS * cache.dim);
}
