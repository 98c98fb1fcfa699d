package sample

import (
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func randomRow(r *rand.Rand, vocab int) Row {
	id := func() int32 { return int32(r.IntN(vocab)) }
	row := drawRow(wire.Params{
		Temperature: oneOf[float32](r, 0, 1e-4, 0.6, 1, 2), TopK: oneOf(r, 0, 0, 0, 1, 5, 70, 1500),
		TopP: oneOf[float32](r, 0, 1, 1e-9, 0.9), MinP: oneOf[float32](r, 0, 0, 0, 0.05), Seed: r.Uint64(), Choice: r.IntN(3),
	})
	row.Position, row.Logprobs, row.Given = r.IntN(1000), oneOf(r, wire.NoLogprobs, 0, 3, 40), oneOf(r, Draw, Draw, Draw, id())
	if r.IntN(2) == 0 {
		p := row.Params
		p.RepetitionPenalty, p.FrequencyPenalty, p.PresencePenalty = oneOf[float32](r, 0, 0.5, 2), oneOf[float32](r, 0, -0.7, 1), oneOf[float32](r, 0, -2, 1)
		for range 50 {
			row.History = append(row.History, id(), id()%20)
		}
		row.PromptLen, row.Banned, p.Bias = r.IntN(100), []int32{id(), id()}, []wire.Bias{{Token: id(), Value: 2}, {Token: id(), Value: -100}}
	}
	if r.IntN(3) == 0 {
		for range max(1, vocab/8-1+r.IntN(3)) {
			row.Allowed = append(row.Allowed, oneOf(r, 0, 0xff, byte(r.Uint32())))
		}
		row.Allowed[0] |= 0xf0
	}
	return row
}

var (
	nan      = float32(math.NaN())
	infinity = float32(math.Inf(1))
)

// awkwardLogits have ties, both zeros, and sometimes values that no healthy model gives.
func awkwardLogits(r *rand.Rand, vocab int) []float32 {
	logits := normalLogits(r, vocab, oneOf(r, 0, 0.3, 2, 2, 30))
	if r.IntN(2) == 0 {
		rounded(logits)
	}
	odd := oneOf(r, nan, infinity, -infinity, math.MaxFloat32, -math.MaxFloat32)
	for range oneOf(r, 0, 0, 0, 3, vocab, 20*vocab) {
		logits[r.IntN(vocab)] = odd
	}
	return logits
}

func awkwardStep(seed uint64) (rows []Row, logits [][]float32) {
	r := rand.New(rand.NewPCG(seed, 3))
	vocab := oneOf(r, 1, 33, 100, 515, 2100, 4099)
	for range 1 + r.IntN(64) {
		rows, logits = append(rows, randomRow(r, vocab)), append(logits, awkwardLogits(r, vocab))
	}
	return rows, logits
}

// spell shows a token's every bit, and fails on a number that JSON cannot carry.
func spell(t *testing.T, token wire.Token) string {
	t.Helper()
	text, err := json.Marshal(token)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func checkSame(t *testing.T, seed uint64, where string, rows []Row, got, want []wire.Token) {
	t.Helper()
	for i, row := range rows {
		if got, want := spell(t, got[i]), spell(t, want[i]); got != want {
			t.Fatalf("seed %d, %s, row %d with %+v:\n got %s\nwant %s", seed, where, i, *row.Params, got, want)
		}
	}
}

func TestEveryLayoutAndBatchGivesTheSameBits(t *testing.T) {
	layouts := []layout.Layout{
		layout.Single(),
		{Stages: 1, Tensor: 2, Sequence: 1},
		{Stages: 1, Tensor: 3, Sequence: 1, Split: []float64{5, 1, 2}},
		{Stages: 2, Tensor: 2, Sequence: 2},
		{Stages: 1, Tensor: 9, Sequence: 1},
	}
	for seed := range uint64(60) {
		rows, logits := awkwardStep(seed)
		var want []wire.Token
		for i, row := range rows {
			want = append(want, sampleOne(t, row, logits[i]))
		}
		for i, l := range layouts {
			got, _ := sampleIn(t, l, 2-i%2, rows, logits)
			checkSame(t, seed, l.String(), rows, got, want)
		}
	}
}

func TestEveryInstructionSetGivesTheSameBits(t *testing.T) {
	original, err := cpu.ISA()
	if err != nil {
		t.Fatal(err)
	}
	defer useISA(t, original)
	for seed := range uint64(30) {
		rows, logits := awkwardStep(seed)
		want, _ := sampleIn(t, layout.Single(), 1, rows, logits)
		for _, isa := range cpu.ISAs() {
			useISA(t, isa)
			got, _ := sampleIn(t, layout.Single(), 1, rows, logits)
			checkSame(t, seed, isa, rows, got, want)
		}
	}
}

func useISA(t *testing.T, isa string) {
	t.Helper()
	if err := cpu.UseISA(isa); err != nil {
		t.Fatal(err)
	}
}

// A change here changes every seeded reply, so it needs a new arch.ArithmeticVersion.
func TestSeededDrawsAreFixed(t *testing.T) {
	logits := make([]float32, 3000)
	for i := range logits {
		logits[i] = float32(i*7919%1009) / 128
	}
	var got []wire.Candidate
	for _, p := range []wire.Params{{}, {Temperature: 1}, {Temperature: 0.7, TopK: 50}, {Temperature: 1, TopP: 0.5}, {Temperature: 2, MinP: 0.2}} {
		p.Seed = 42
		token := sampleOne(t, Row{Params: &p, Position: 7, Given: Draw}, logits)
		got = append(got, wire.Candidate{ID: token.ID, Logprob: token.Logprob})
	}
	if want := []wire.Candidate{{ID: 765, Logprob: -5.9454484}, {ID: 1888, Logprob: -8.20326}, {ID: 1840, Logprob: -6.0079484}, {ID: 1563, Logprob: -5.984511}, {ID: 2975, Logprob: -6.843886}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOddLogitsGiveADefinedToken(t *testing.T) {
	for name, c := range map[string]struct {
		logits  []float32
		allowed []byte
		want    wire.Token
	}{
		"NaN is never drawn":                    {[]float32{nan, -5, nan}, nil, wire.Token{ID: 1}},
		"+Inf is always drawn":                  {[]float32{1, 2, infinity}, nil, wire.Token{ID: 2}},
		"a mask beats +Inf":                     {[]float32{1, 2, infinity}, []byte{0b010}, wire.Token{ID: 1, Logprob: -9999}},
		"all NaN gives the first allowed token": {[]float32{nan, nan, nan}, []byte{0b110}, wire.Token{ID: 1, Logprob: -9999}},
		"nothing allowed gives token 0":         {[]float32{1, 2, 3}, []byte{}, wire.Token{Logprob: -9999}},
	} {
		for _, p := range []wire.Params{{}, {Temperature: 1}, {Temperature: 1, TopK: 2}, {Temperature: 1, TopP: 0.9}, {Temperature: infinity, MinP: 0.5}} {
			if got := sampleOne(t, Row{Params: &p, Given: Draw, Allowed: c.allowed}, c.logits); !reflect.DeepEqual(got, c.want) {
				t.Errorf("%s, with %+v: got %+v, want %+v", name, p, got, c.want)
			}
		}
	}
}

func TestGreedyTiesGoToTheLowerID(t *testing.T) {
	logits := make([]float32, 1000)
	logits[41], logits[42], logits[900] = 3, 3, 3
	tokens, _ := sampleIn(t, layout.Layout{Stages: 1, Tensor: 3, Sequence: 1}, 1, []Row{drawRow(wire.Params{})}, [][]float32{logits})
	if tokens[0].ID != 41 {
		t.Errorf("got token %d, want 41", tokens[0].ID)
	}
}

func TestRanksSendCandidatesInsteadOfLogits(t *testing.T) {
	logits := [][]float32{make([]float32, 49152)} // all tied, the worst case for top_k
	for name, c := range map[string]struct {
		row  Row
		most int
	}{
		"greedy":      {drawRow(wire.Params{TopP: 0.9}), 4},
		"temperature": {drawRow(wire.Params{Temperature: 1}), 4},
		"top_k":       {drawRow(wire.Params{Temperature: 1, TopK: 50, TopP: 0.9}), 204},
		"given":       {Row{Given: 7, Logprobs: 5}, 89},
	} {
		if _, floats := sampleIn(t, layout.Layout{Stages: 1, Tensor: 2, Sequence: 1}, 1, []Row{c.row}, logits); floats > c.most {
			t.Errorf("%s: %d floats crossed, want at most %d", name, floats, c.most)
		}
	}
}

func TestAWarmStepAllocatesNothingAndLeavesItsInputAlone(t *testing.T) {
	const vocab = 2100
	r := rand.New(rand.NewPCG(4, 0))
	var rows []Row
	var logits []float32
	for range 64 {
		row := randomRow(r, vocab)
		row.Logprobs = min(row.Logprobs, 0)
		rows, logits = append(rows, row), append(logits, normalLogits(r, vocab, 2)...)
	}
	s, before := New(configOf(vocab), layout.Single(), 0, cpu.NewPool(1)), slices.Clone(logits)
	tokens := []wire.Token{{ID: 99}}
	allocations := testing.AllocsPerRun(3, func() {
		var err error
		if tokens, err = s.Sample(alone{}, rows, logits, vocab, tokens[:1]); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 || !slices.Equal(logits, before) || len(tokens) != 65 || tokens[0].ID != 99 {
		t.Errorf("%v allocations; logits unchanged: %v; %d tokens, the first %+v", allocations, slices.Equal(logits, before), len(tokens), tokens[0])
	}
}

type abandoned struct{ alone }

func (abandoned) Exchange(int, fault.Phase, [][]float32, [][]float32) error { return fault.LinkLost }

func TestBadCallsAreErrors(t *testing.T) {
	s, logits := New(configOf(100), layout.Single(), 0, cpu.NewPool(1)), make([]float32, 100)
	for want, rows := range map[string][]Row{
		"outside the vocabulary": {{Given: 100}},
		"no sampling fields":     {{Given: Draw}},
		"do not hold 2 rows":     {{Given: 1}, {Given: 1}},
	} {
		if _, err := s.Sample(alone{}, rows, logits, 100, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if tokens, err := s.Sample(abandoned{}, []Row{drawRow(wire.Params{})}, logits, 100, nil); !errors.Is(err, fault.LinkLost) || len(tokens) > 0 {
		t.Errorf("got %v and %v, want the exchange's error", tokens, err)
	}
}

// BenchmarkSample reports the time of one row of SmolLM2's vocabulary on one thread, in steps of 64 rows.
// Normal logits are the hard case: a real model's mass lies in a few slices, and the rest are skipped.
func BenchmarkSample(b *testing.B) {
	const vocab, batch = 49152, 64
	r := rand.New(rand.NewPCG(5, 0))
	logits := normalLogits(r, batch*vocab, 3)
	penalized, masked := drawRow(wire.Params{RepetitionPenalty: 1.1}), drawRow(wire.Params{})
	for range 1000 {
		penalized.History = append(penalized.History, int32(r.IntN(vocab)))
	}
	masked.Allowed = slices.Repeat([]byte{0, 0, 0xff, 0x7b}, vocab/32)
	for _, c := range []struct {
		name string
		row  Row
	}{
		{"greedy", drawRow(wire.Params{})},
		{"temperature", drawRow(wire.Params{Temperature: 1})},
		{"top_p", drawRow(wire.Params{Temperature: 1, TopP: 0.9})},
		{"min_p", drawRow(wire.Params{Temperature: 1, MinP: 0.05})},
		{"top_k", drawRow(wire.Params{Temperature: 1, TopK: 50, TopP: 0.9})},
		{"large_top_k", drawRow(wire.Params{Temperature: 1, TopK: 10000})},
		{"penalized", penalized},
		{"masked", masked},
		{"logprobs", Row{Params: &wire.Params{}, Given: Draw, Logprobs: 5}},
		{"given", Row{Given: 7}},
	} {
		b.Run(c.name, func(b *testing.B) {
			s, rows := New(configOf(vocab), layout.Single(), 0, cpu.NewPool(1)), slices.Repeat([]Row{c.row}, batch)
			tokens := make([]wire.Token, 0, batch)
			for position := 0; b.Loop(); position++ {
				for i := range rows {
					rows[i].Position = position*batch + i
				}
				if _, err := s.Sample(alone{}, rows, logits, vocab, tokens); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*batch), "µs/row")
		})
	}
}
