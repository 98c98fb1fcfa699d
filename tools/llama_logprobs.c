// Prints the logprob that llama.cpp gives each token after the first: llama_logprobs MODEL.gguf TOKEN...
// Its own programs need a tokenizer, which the small models of family_reference.py lack.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

int main(int argc, char **argv) {
    int count = argc - 2;
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (model == NULL) {
        return 1;
    }
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = 256;
    settings.n_threads = 1;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, settings);
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int i = 0; i + 1 < count; i++) {
        llama_token token = atoi(argv[2 + i]);
        if (llama_decode(context, llama_batch_get_one(&token, 1)) != 0) {
            return 1;
        }
        float *logits = llama_get_logits_ith(context, -1);
        double total = 0;
        for (int id = 0; id < vocabulary; id++) {
            total += exp(logits[id]);
        }
        printf("%.5f\n", logits[atoi(argv[3 + i])] - log(total));
    }
    return 0;
}
