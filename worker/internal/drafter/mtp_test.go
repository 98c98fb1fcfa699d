package drafter

import (
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/wire"
)

func TestMTPGuessesAsPyTorchDoesAfterChunksAndARejectedDraft(t *testing.T) {
	dir, cases := modeltest.TrainedMTP(t)
	files, err := checkpoint.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	pool := cpu.NewPool(1)
	defer pool.Close()
	dev := cpu.NewDevice(pool)
	spec := arch.Spec{Config: files.Config(), Layout: layout.Single(), Pages: 8, States: 2, StateDrafts: 2}
	target, err := model.Load(t.Context(), spec, files, dev, pool)
	if err != nil {
		t.Fatal(err)
	}
	defer target.Close()
	head, _ := files.MTP()
	d, err := Load(t.Context(), &wire.Drafter{Model: &head, SharesVocabulary: true}, target, spec.Pages, checkpoint.MTPOf(files), dev, pool)
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()

	step := func(chunks []wire.Chunk, drawn []wire.Token) *wire.Guesses {
		batch := &model.Batch{KeepsStates: true}
		for i, c := range chunks {
			batch.Chunks = append(batch.Chunks, model.Chunk{Tokens: c.Tokens, Start: c.Start, Pages: c.Pages, Logits: c.Draws, State: int32(i), Drafts: c.Drafted()})
		}
		if err := target.Forward(alone{t.Context()}, batch); err != nil {
			t.Fatal(err)
		}
		return d.Guess(t.Context(), chunks, drawn)
	}
	cases = cases[1:]
	var prompts, drafts []wire.Chunk
	var drawn []wire.Token
	for i, c := range cases {
		pages := []int32{int32(i), int32(2 + i), int32(4 + i), int32(6 + i)}
		start := len(c.Tokens) - 3
		prompts = append(prompts, wire.Chunk{Tokens: c.Tokens[:start], Pages: pages, Next: c.Tokens[start]})
		const wrong = '#'
		drafts = append(drafts, wire.Chunk{Tokens: []int32{c.Tokens[start], c.Tokens[start+1], wrong}, Start: start, Pages: pages, Draws: 3, Ahead: 2 + i})
		drawn = append(drawn, wire.Token{ID: c.Tokens[start+1]}, wire.Token{ID: c.Tokens[start+2]}, wire.Token{})
	}
	if guesses := step(prompts, nil); guesses.Failure != "" || len(guesses.Tokens)+len(guesses.Rounds) > 0 {
		t.Fatalf("a step that asks for nothing gets %+v", guesses)
	}
	guesses := step(drafts, drawn)
	for i, c := range cases {
		if want := c.Guesses[:2+i]; len(guesses.Tokens) != 2 || !slices.Equal(guesses.Tokens[i].Tokens, want) {
			t.Fatalf("got %+v, want %v for chunk %d", guesses, want, i)
		}
	}

	probs := guesses.Tokens[1].Probs
	if len(probs) != 3 || !(1 >= probs[0] && probs[0] > probs[1] && probs[1] > probs[2] && probs[2] > 0) {
		t.Fatalf("the guess has the probabilities %v", probs)
	}
	drafts[0].LeastProb, drafts[1].LeastProb = 2, (probs[0]+probs[1])/2
	step(prompts, nil)
	for i, guess := range step(drafts, drawn).Tokens {
		if want := cases[i].Guesses[:1+i]; !slices.Equal(guess.Tokens, want) {
			t.Errorf("a drafter that is unsure guesses %v, want %v", guess.Tokens, want)
		}
	}
}
