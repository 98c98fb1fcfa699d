package grammar

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestRecipeGivesTheSameMasks(t *testing.T) {
	v, _ := realVocabulary(t)
	const object = `{"type":"object","properties":{"a":{"type":"string","maxLength":4},"b":{"type":"integer"}},"required":["a"]}`
	compiled := func(g *Grammar, _ Effort, err error) *Grammar { return must(t)(g, err) }
	schema, choice := must(t)(JSONSchema([]byte(object))), must(t)(Choice([]string{"yes", "no", "é"}))
	joined := Sequence(Literal("<"), Repeat(Alternatives(schema, choice, must(t)(Regex("x[0-9]+;"))), 1, 3), schema)
	begun, _ := v.Start(schema).After(`{"a":"` + "\xc3")
	begun, _ = begun.After("\xa9")
	thought := Sequence(TextWithout("</t>"), Literal("</t>"), choice)
	for name, original := range map[string]State{
		"joined":      v.Start(joined),
		"any object":  v.Start(JSONObject()),
		"elements":    v.Start(compiled(Full.Elements(object, Elements{"<p=", ">", "</p>"}))),
		"bare keys":   v.Start(compiled(Full.BareKeys(object, "<q>"))),
		"begun":       begun,
		"free":        v.StartThinking(nil, Budget{Open: "<t>", Close: "</t>", IsOpen: true, Tokens: 3}),
		"with budget": v.StartThinking(thought, Budget{Open: "<t>", Close: "</t>", IsOpen: true, Tokens: 3, Then: choice}),
	} {
		recipe, err := ReadRecipe(original.Recipe())
		if err != nil {
			t.Fatal(err)
		}
		rebuilt, err := v.Follow(recipe)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		random := rand.New(rand.NewPCG(1, 0))
		for position := range 40 {
			if !bytes.Equal(original.Mask(), rebuilt.Mask()) {
				t.Fatalf("%s: the masks differ after %d tokens", name, position)
			}
			token := draw(v, original.Mask(), random)
			original, _ = original.Next(token)
			rebuilt, _ = rebuilt.Next(token)
		}
	}
	for _, damaged := range []Recipe{{Root: 1}, {}, {Root: 1, Instructions: []instruction{{Op: "later"}}}, {Root: 1, Instructions: []instruction{{Op: repeatOp, Parts: []int{1}}}}} {
		if _, err := v.Follow(&damaged); err == nil {
			t.Errorf("%+v is followed", damaged)
		}
	}
}
