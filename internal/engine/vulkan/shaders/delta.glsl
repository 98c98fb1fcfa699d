// The kernels of a Gated DeltaNet share these arguments. A step is a token, or an accepted draft that is replayed.
// Each step has a prepared row: queries, keys and values, and then each value head's decay and strength.

const uint TAPS = 4;
const uint MAX_DELTA_DIM = 256;

struct Step {
    // The convolution's inputs end with the step's own. An absent one is zeros.
    Floats inputs[TAPS];
    // A replayed step has neither output gates nor a result.
    Floats gates;
    Floats dst;
};

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Steps { Step at[]; };

struct Shape {
    Floats prepared;
    uint keyHeads;
    uint valueHeads;
    uint keyDim;
    uint valueDim;
};

uint channelsOf(Shape s) { return 2u * s.keyHeads * s.keyDim + s.valueHeads * s.valueDim; }
uint valuesAt(Shape s, uint head) { return 2u * s.keyHeads * s.keyDim + head * s.valueDim; }
uint decayAt(Shape s, uint head) { return channelsOf(s) + 2u * head; }
Floats preparedRow(Shape s, uint step) { return rowOf(s.prepared, step, channelsOf(s) + 2u * s.valueHeads); }
