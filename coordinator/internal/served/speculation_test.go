package served

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/spec"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Speculation{
		``:                     {Method: SuffixDecoding, SuffixTokens: defaultSuffixTokens},
		`{"method":"none"}`:    {Method: NoSpeculation},
		`{"ignore_cost":true}`: {Method: SuffixDecoding, SuffixTokens: defaultSuffixTokens, IgnoresCost: true},
		`{"method":"ngram","num_speculative_tokens":5,"prompt_lookup_max":4}`:                                 {Method: SuffixDecoding, SuffixTokens: 5, Ignored: []string{"prompt_lookup_max"}},
		`{"model":"a/b","max_model_len":null}`:                                                                {Method: fromModel, Model: "a/b", NeuralTokens: defaultNeuralTokens},
		`{"suffix_cache_max_requests":0,"suffix_min_token_prob":0}`:                                           {Method: SuffixDecoding, SuffixTokens: defaultSuffixTokens, Suffix: spec.Config{MaxCachedRequests: -1, MinTokenProb: -1}},
		`{"suffix_decoding_max_cached_requests":-1,"num_speculative_tokens":4,"suffix_speculative_tokens":9}`: {Method: SuffixDecoding, SuffixTokens: 9},
		`{"method":"arctic","model":"s","num_speculative_tokens":3,"enable_suffix_decoding":true,"disable_by_batch_size":64}`: {
			Method: Speculator, Model: "s", NeuralTokens: 3, NeuralTokensGiven: true, SuffixTokens: defaultSuffixTokens, MaxStreams: 64,
		},
	} {
		if want.NeuralContext = math.MaxInt; want.MaxStreams == 0 {
			want.MaxStreams = math.MaxInt - 1
		}
		want.isDefault = !strings.Contains(text, `"method"`) && !strings.Contains(text, `"model"`)
		if got, err := parseSpeculation(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		`suffix`:                          "JSON object",
		`null`:                            "JSON object",
		`{"metod":"suffix"}`:              `unknown key "metod"; the keys are method,`,
		`{"method":"eagle"}`:              `method is "eagle": use one of arctic, draft_model,`,
		`{"num_speculative_tokens":0}`:    "num_speculative_tokens is 0: use a number from 1 to 256",
		`{"num_speculative_tokens":"3"}`:  `num_speculative_tokens is "3"`,
		`{"method":"arctic"}`:             `needs a "model"`,
		`{"method":"suffix","model":"m"}`: "has no model",
		`{"method":"none","num_speculative_tokens":3}`:                    "drafts nothing",
		`{"enable_suffix_decoding":false}`:                                "leaves no drafter",
		`{"model":"m","suffix_cache_max_depth":8}`:                        "need \"enable_suffix_decoding\"",
		`{"suffix_cache_max_depth":8,"suffix_decoding_max_tree_depth":8}`: "give only one",
	} {
		if _, err := parseSpeculation(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
