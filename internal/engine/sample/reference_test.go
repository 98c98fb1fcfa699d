package sample

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

func normalLogits(r *rand.Rand, vocab int, deviation float64) []float32 {
	logits := make([]float32, vocab)
	for i := range logits {
		logits[i] = float32(r.NormFloat64() * deviation)
	}
	return logits
}

// rounded makes many ties.
func rounded(logits []float32) []float32 {
	for i, logit := range logits {
		logits[i] = float32(math.Round(float64(logit)))
	}
	return logits
}

func likeliestFirst[T cmp.Ordered](x []T) []int {
	ids := make([]int, len(x))
	for i := range ids {
		ids[i] = i
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(x[b], x[a]) })
	return ids
}

func normalize(weights []float64) []float64 {
	var sum float64
	for _, weight := range weights {
		sum += weight
	}
	for i := range weights {
		weights[i] /= sum
	}
	return weights
}

// adjusted is the plainest reading of vLLM's masks, bias and penalties.
func adjusted(row Row, logits []float32) []float64 {
	p, x := row.Params, make([]float64, len(logits))
	for i, logit := range logits {
		id := int32(i)
		x[i] = float64(logit)
		if row.Allowed != nil && (i/8 >= len(row.Allowed) || row.Allowed[i/8]&(1<<(i%8)) == 0) || slices.Contains(row.Banned, id) {
			x[i] = math.Inf(-1)
		}
		for _, bias := range p.Bias {
			if bias.Token == id {
				x[i] += float64(bias.Value)
			}
		}
		if penalty := float64(p.RepetitionPenalty); penalty != 0 && slices.Contains(row.History, id) {
			x[i] *= math.Pow(penalty, -math.Copysign(1, x[i]))
		}
		var outputs float64
		for _, earlier := range row.History[row.PromptLen:] {
			if earlier == id {
				outputs++
			}
		}
		x[i] -= outputs*float64(p.FrequencyPenalty) + min(outputs, 1)*float64(p.PresencePenalty)
	}
	return x
}

// probabilities is the plainest reading of the rest: a sort, in float64.
func probabilities(row Row, logits []float32) []float64 {
	p, x := row.Params, adjusted(row, logits)
	order, weights := likeliestFirst(x), make([]float64, len(x))
	for i := range x {
		weight := math.Exp((x[i] - x[order[0]]) / float64(p.Temperature))
		if weight >= float64(p.MinP) && (p.TopK == 0 || p.TopK > len(x) || x[i] >= x[order[p.TopK-1]]) {
			weights[i] = weight
		}
	}
	normalize(weights)
	var ahead float64
	for _, id := range order {
		weight := weights[id]
		if p.TopP > 0 && p.TopP < 1 && ahead >= float64(p.TopP) {
			weights[id] = 0
		}
		ahead += weight
	}
	return normalize(weights)
}

// checkCounts is a chi-squared test that pools rare tokens. A token of probability zero fails it at once.
func checkCounts(t *testing.T, counts []int, want []float64, draws int) {
	t.Helper()
	var statistic, bins, expected, observed float64
	for _, id := range likeliestFirst(want) {
		if want[id] == 0 && counts[id] > 0 {
			t.Fatalf("drew token %d, which is cut, %d times", id, counts[id])
		}
		expected, observed = expected+want[id]*float64(draws), observed+float64(counts[id])
		if expected >= 10 {
			statistic += (observed - expected) * (observed - expected) / expected
			bins, expected, observed = bins+1, 0, 0
		}
	}
	if limit := bins + 5*math.Sqrt(2*bins); statistic > limit {
		t.Errorf("chi-squared is %.1f over %.0f bins, above %.1f", statistic, bins, limit)
	}
}

func TestDrawsFollowTheReferenceDistribution(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	smooth, tied, wide := normalLogits(r, 203, 2), rounded(normalLogits(r, 203, 1)), normalLogits(r, 2500, 0.5)
	flat := make([]float32, 203)
	penalized := drawRow(wire.Params{
		Temperature: 1.2, TopP: 0.95, RepetitionPenalty: 1.5, FrequencyPenalty: 0.3, PresencePenalty: -1,
		Bias: []wire.Bias{{Token: 3, Value: 4}, {Token: 200, Value: 2}, {Token: 64, Value: -100}},
	})
	penalized.History, penalized.PromptLen = []int32{3, 5, 7, 200, 7, 7, 9, 9, 9, 40}, 4
	penalized.Banned, penalized.Allowed = []int32{int32(likeliestFirst(smooth)[0])}, slices.Repeat([]byte{0xfb, 0xff, 0}, 8)
	for name, c := range map[string]struct {
		row    Row
		logits []float32
	}{
		"temperature 1":                         {drawRow(wire.Params{Temperature: 1}), smooth},
		"a low temperature":                     {drawRow(wire.Params{Temperature: 0.3}), smooth},
		"a high temperature over 64 slices":     {drawRow(wire.Params{Temperature: 2}), wide},
		"equal logits, with a short last slice": {drawRow(wire.Params{Temperature: 1}), flat},
		"top_k":                                 {drawRow(wire.Params{Temperature: 1.5, TopK: 10}), smooth},
		"top_k keeps ties":                      {drawRow(wire.Params{Temperature: 1, TopK: 20}), tied},
		"top_k 1 keeps ties":                    {drawRow(wire.Params{Temperature: 1, TopK: 1}), flat},
		"a large top_k":                         {drawRow(wire.Params{Temperature: 2, TopK: 1100, TopP: 0.9}), wide},
		"a large top_k keeps ties":              {drawRow(wire.Params{Temperature: 2, TopK: 1100}), rounded(slices.Clone(wide))},
		"top_k past the vocabulary":             {drawRow(wire.Params{Temperature: 1, TopK: 1000}), smooth},
		"top_p":                                 {drawRow(wire.Params{Temperature: 1, TopP: 0.8}), smooth},
		"a small top_p":                         {drawRow(wire.Params{Temperature: 2, TopP: 0.1}), smooth},
		"top_p cuts ties at the lower ids":      {drawRow(wire.Params{Temperature: 1, TopP: 0.3}), flat},
		"top_p counts the ties of top_k":        {drawRow(wire.Params{Temperature: 1, TopK: 100, TopP: 0.3}), flat},
		"min_p":                                 {drawRow(wire.Params{Temperature: 1.5, MinP: 0.1}), smooth},
		"min_p 1 keeps the best":                {drawRow(wire.Params{Temperature: 1, MinP: 1}), tied},
		"top_p follows min_p":                   {drawRow(wire.Params{Temperature: 1.5, MinP: 0.1, TopP: 0.7}), smooth},
		"top_p follows top_k and min_p":         {drawRow(wire.Params{Temperature: 1.5, TopK: 40, MinP: 0.15, TopP: 0.7}), smooth},
		"masks, bias and penalties come first":  {penalized, smooth},
	} {
		t.Run(name, func(t *testing.T) {
			const draws = 20000
			rows := slices.Repeat([]Row{c.row}, draws)
			for i := range rows {
				rows[i].Position = i
			}
			tokens, err := New(configOf(len(c.logits)), layout.Single(), 0, cpu.NewPool(1)).Sample(alone{}, rows, c.logits, 0, nil)
			if err != nil {
				t.Fatal(err)
			}
			counts := make([]int, len(c.logits))
			for _, token := range tokens {
				counts[token.ID]++
			}
			checkCounts(t, counts, probabilities(c.row, c.logits), draws)
		})
	}
}

func TestSeedsAndChoicesDrawIndependently(t *testing.T) {
	logits := normalLogits(rand.New(rand.NewPCG(2, 0)), 100, 1)
	var rows []Row
	for i := range 30 * 30 * 30 {
		row := drawRow(wire.Params{Temperature: 1, Seed: uint64(i % 30), Choice: i / 30 % 30})
		row.Position = i / 900
		rows = append(rows, row)
	}
	tokens, _ := sampleIn(t, layout.Single(), 1, rows, slices.Repeat([][]float32{logits}, len(rows)))
	counts := make([]int, len(logits))
	for _, token := range tokens {
		counts[token.ID]++
	}
	checkCounts(t, counts, probabilities(rows[0], logits), len(rows))
}

func TestGreedyTakesTheReferenceBest(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 1))
		logits := normalLogits(r, 40+r.IntN(300), 1)
		row := randomRow(r, len(logits))
		row.Given, row.Params.Temperature = Draw, 0
		if got, want := sampleOne(t, row, logits).ID, likeliestFirst(adjusted(row, logits))[0]; int(got) != want {
			t.Fatalf("seed %d: got token %d, want %d", seed, got, want)
		}
	}
}

func TestLogprobsAreTheLogSoftmaxOfTheRawLogits(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 2))
		logits := normalLogits(r, 40+r.IntN(5000), 4)
		if seed%2 == 0 {
			rounded(logits)
		}
		row := randomRow(r, len(logits))
		row.Logprobs = r.IntN(21)
		want, order := probabilities(drawRow(wire.Params{Temperature: 1}), logits), likeliestFirst(logits)
		token := sampleOne(t, row, logits)
		if len(token.Top) != row.Logprobs {
			t.Fatalf("seed %d: got %d top tokens, want %d", seed, len(token.Top), row.Logprobs)
		}
		for i, c := range append(token.Top, wire.Candidate{ID: token.ID, Logprob: token.Logprob}) {
			if i < row.Logprobs && int(c.ID) != order[i] || math.Abs(float64(c.Logprob)-math.Log(want[c.ID])) > 1e-5 {
				t.Fatalf("seed %d: entry %d is %v; token %d belongs there, and the logprob is %v", seed, i, c, order[i], math.Log(want[c.ID]))
			}
		}
		if rank := 1 + slices.Index(order, int(row.Given)); int(token.Rank) != rank || row.Given != Draw && token.ID != row.Given {
			t.Fatalf("seed %d: got %+v for the given token %d, of rank %d", seed, token, row.Given, rank)
		}
	}
}
