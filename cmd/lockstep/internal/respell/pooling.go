package respell

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const pooler = "pooler-config."

// meaning is what one value of a flag sets. It sets nothing if the target is empty.
type meaning struct{ target, value string }

// oneOf makes rules for a flag whose values each stand for a setting of serve's.
func oneOf(flags, says string, meanings map[string]meaning) []Rule {
	return custom(flags, says, func(t *translation, value string) error {
		chosen, ok := meanings[value]
		if !ok {
			return fmt.Errorf("%.60s is not supported: use one of %s", value, strings.Join(slices.Sorted(maps.Keys(meanings)), ", "))
		}
		if chosen.target == "" {
			return nil
		}
		return t.set(chosen.target, chosen.value)
	})
}

func vllmPoolingRules() []Rule {
	return slices.Concat(
		oneOf("--task NAME", "generate is `--runner generate`, score is `--runner pooling`, and embed and classify are `--convert`", map[string]meaning{
			"auto": {}, "none": {}, "generate": {"runner", "generate"}, "score": {"runner", "pooling"},
			"embed": {"convert", "embed"}, "embedding": {"convert", "embed"}, "classify": {"convert", "classify"},
		}),
		same("--override-pooler-config JSON", "pooler-config"),
	)
}

func llamaPoolingRules() []Rule {
	const kind = pooler + "pooling_type"
	return slices.Concat(
		fixed("--embedding --embeddings", "runner", "pooling"),
		fixed("--rerank --reranking", "convert", "classify"),
		oneOf("--pooling NAME", "mean, cls and last are `--"+kind+"`, and rank is `--convert classify`; none is refused", map[string]meaning{
			"mean": {kind, "MEAN"}, "cls": {kind, "CLS"}, "last": {kind, "LAST"}, "rank": {"convert", "classify"},
		}),
		choice("--embd-normalize N", pooler+"normalize", "2", "true", "-1", "false"),
		refused("--attention KIND", "an encoder's tokens see all of their input, and a decoder's those before them"),
	)
}
