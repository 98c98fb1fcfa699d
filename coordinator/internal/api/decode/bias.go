package decode

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/internal/wire"
)

const mostBias = 100

// readBias takes OpenAI's object, and llama-server's list of pairs, in which two biases of one token add up.
func readBias(v field.Value, vocab int) (bias []wire.Bias) {
	values := map[int32]float64{}
	if v.IsList() {
		for _, item := range v.List(maxBiasedTokens) {
			pair := item.List(2)
			if len(pair) != 2 {
				item.Refuse("must be a list of a token id and its bias")
				break
			}
			values[int32(pair[0].Required().Int(0, 0, vocab-1))] += readBiasValue(pair[1])
		}
	} else {
		v.Members(maxBiasedTokens, func(name string, member field.Value) {
			id, err := strconv.Atoi(name)
			if err != nil || id < 0 || id >= vocab {
				v.Refuse("has the key %q, which is not a token id from 0 to %d", field.Shorten(name), vocab-1)
			}
			values[int32(id)] = readBiasValue(member)
		})
	}
	for _, id := range slices.Sorted(maps.Keys(values)) {
		bias = append(bias, wire.Bias{Token: id, Value: float32(min(mostBias, max(-mostBias, values[id])))})
	}
	return bias
}

// readBiasValue takes false, with which llama-server's clients ban a token.
func readBiasValue(v field.Value) float64 {
	if v.Raw() == "false" {
		return -mostBias
	}
	return v.Required().Float(0, -math.MaxFloat32, math.MaxFloat32)
}
