// Every kernel starts with this file. Memory is reached by address, so there are no descriptors.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

// BLOCK is the number of inputs that share a scale, and the number of rows in a panel of weights.
const uint BLOCK = 32;
const uint PAGE_TOKENS = 16;
const uint MAX_HEAD_DIM = 512;

layout(buffer_reference, buffer_reference_align = 2) buffer Halves { uint16_t at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer Addresses { uint64_t at[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer FloatPairs { vec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer WordQuads { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer FloatQuads { vec4 at[]; };

#define PRESENT(reference) (uint64_t(reference) != 0ul)

// Beacon comes first in every kernel's arguments. It tells the host which dispatch the device has reached.
struct Beacon {
    Words reached;
    uint dispatch;
    uint unused;
};

void announce(Beacon beacon) {
    if (gl_GlobalInvocationID == uvec3(0)) {
        beacon.reached.at[0] = beacon.dispatch;
    }
}

// rowOf computes in 64 bits, because a tensor can be larger than a driver's offsets.
Floats rowOf(Floats tensor, uint row, uint width) {
    return Floats(uint64_t(tensor) + 4ul * row * width);
}

#include "arithmetic.glsl"
