package embeddings

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

func TestModelsEqualSentenceTransformersAloneAndInABatch(t *testing.T) {
	ref := readReference(t)
	for _, want := range ref.Models {
		t.Run(want.Model, func(t *testing.T) {
			s := rig.Serve(t, folder(t, want.Model), "")
			tooLong := fmt.Sprintf("tokens, but the model's maximum context length is %d tokens", want.Length)
			if want.Scores == nil {
				checkVectors(t, s, ref.Texts, want)
				expectRefusal(s, "/v1/embeddings", rig.Request{"input": []string{"fits", ref.Texts[len(ref.Texts)-1]}}, tooLong)
			} else {
				checkScores(t, s, ref, want)
				expectRefusal(s, "/v1/rerank", rig.Request{"query": ref.Query, "documents": ref.Texts}, tooLong)
			}
			s.AwaitIdle()
			s.NoStall()
		})
	}
}

func TestAnEncoderFromLlamaCppsConverterEqualsItsOriginal(t *testing.T) {
	ref := readReference(t)
	want := ref.Models[slices.IndexFunc(ref.Models, func(r recorded) bool { return r.Model == "bert-cls" })]
	// The converter takes every encoder's tokenizer for WordPiece, which this one's is not.
	flags := fmt.Sprintf(`--tokenizer testdata/bert-cls --max-model-len %d --pooler-config {"normalize":false}`, want.Length)
	s := rig.Serve(t, folder(t, "bert-cls.gguf"), flags)
	checkVectors(t, s, ref.Texts, want)
}

func checkVectors(t *testing.T, s *rig.Server, texts []string, want recorded) {
	batch := embed(s, cut.With(rig.Request{"input": texts}))
	var alone [][]float32
	worst := 1.0
	for i, text := range texts {
		alone = append(alone, embed(s, cut.With(rig.Request{"input": text}))...)
		got, wanted := alone[i], floats(want.Vectors[i])
		worst = min(worst, cosine(got, wanted))
		if ratio := length(got) / length(wanted); len(got) != len(wanted) || math.Abs(ratio-1) > 1e-3 {
			t.Errorf("text %d: %d values of %v times the length, want %d", i, len(got), ratio, len(wanted))
		}
	}
	if t.Logf("the lowest cosine is 1 - %.1e", 1-worst); !(worst > 0.9999) {
		t.Fail()
	}
	expectSame(t, "in a batch", batch, alone)
}

func checkScores(t *testing.T, s *rig.Server, ref reference, want recorded) {
	batch := score(s, cut.With(rig.Request{"text_1": ref.Query, "text_2": ref.Texts}))
	var alone []float32
	for _, text := range ref.Texts {
		alone = append(alone, score(s, cut.With(rig.Request{"text_1": ref.Query, "text_2": text}))...)
	}
	expectSame(t, "in a batch", [][]float32{batch}, [][]float32{alone})
	// Here the query is cut, or the document, or both.
	last := len(ref.Texts) - 1
	long := score(s, cut.With(rig.Request{"text_1": ref.Texts[last-1], "text_2": ref.Texts[last-3:]}))
	got, worst := slices.Concat(alone, long), 0.0
	for i, wanted := range slices.Concat(want.Scores, want.LongQueryScores) {
		worst = max(worst, math.Abs(float64(got[i]-wanted)))
	}
	if t.Logf("the largest difference is %.1e", worst); !(worst < 0.001) {
		t.Errorf("the scores are %v, want %v and %v", got, want.Scores, want.LongQueryScores)
	}
}
