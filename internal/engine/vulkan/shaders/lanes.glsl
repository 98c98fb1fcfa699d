// A reduction within a row keeps LANES running sums, as the CPU's vectors do, whatever the size of a subgroup.

const uint LANES = 16;
shared float laneSums[LANES];

// foldLanes takes a running sum from each of the workgroup's first LANES threads, and gives all threads their total.
float foldLanes(float own) {
    barrier();
    if (gl_LocalInvocationIndex < LANES) {
        laneSums[gl_LocalInvocationIndex] = own;
    }
    barrier();
    if (gl_LocalInvocationIndex == 0u) {
        for (uint count = LANES / 2u; count > 0u; count /= 2u) {
            for (uint i = 0u; i < count; i++) {
                laneSums[i] = add(laneSums[i], laneSums[i + count]);
            }
        }
    }
    barrier();
    return laneSums[0];
}
