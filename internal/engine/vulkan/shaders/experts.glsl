// Choice is one of a token's experts. A token's choices are listed by rising id.
struct Choice {
    uint expert;
    float weight;
    // row holds the expert's result, if this rank owns the expert.
    uint row;
};

layout(buffer_reference, buffer_reference_align = 4) buffer Choices { Choice at[]; };
