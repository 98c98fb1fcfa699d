package clients

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

func readSchemas(t testing.TB) (schemas map[string]json.RawMessage) {
	text, err := os.ReadFile("testdata/schemas.json")
	check(t, err)
	check(t, json.Unmarshal(text, &schemas))
	return schemas
}

func validate(t *testing.T, schema json.RawMessage, document string) error {
	parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	check(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	check(t, compiler.AddResource("urn:test:schema", parsed))
	compiled, err := compiler.Compile("urn:test:schema")
	check(t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
	if err != nil {
		return err
	}
	return compiled.Validate(value)
}

func TestSampledAnswersValidate(t *testing.T) {
	each := testsize.Pick(4, 10)
	s, schemas := rig.Serve(t, modeltest.SmolLM(t), "-q q8_0"), readSchemas(t)
	valid, distinct := 0, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		var reply struct {
			Choices []struct {
				Message struct{ Content string }
				Finish  string `json:"finish_reason"`
			}
		}
		ask(t, s, "/v1/chat/completions", object{
			"messages": user("Make up a very short JSON value."), "n": each, "seed": 1, "temperature": 1, "max_tokens": 64,
			"response_format": object{"type": "json_schema", "json_schema": object{"name": "x", "schema": schemas[name]}},
		}, &reply)
		ended := 0
		for _, c := range reply.Choices {
			if c.Finish == "length" {
				continue
			}
			ended, distinct[c.Message.Content] = ended+1, true
			if err := validate(t, schemas[name], c.Message.Content); err != nil {
				t.Errorf("%s: %q: %v", name, c.Message.Content, err)
			}
		}
		if valid += ended; len(reply.Choices) != each || ended < each/2 {
			t.Errorf("%s: only %d of %d answers ended", name, ended, len(reply.Choices))
		}
	}
	t.Logf("%d schemas, %d answers: %d ended, %d of them distinct", len(schemas), each*len(schemas), valid, len(distinct))
}

func TestConstrainedAnswersAreTheSameInEveryLayoutAndThroughARecovery(t *testing.T) {
	model, schemas := modeltest.Tiny(t, modeltest.Shape{}), readSchemas(t)
	requests := []rig.Request{{"prompt": "x", "seed": 1, "max_tokens": 999, "structured_outputs": object{"regex": `([a-z]{3}, and then ){60}`}}}
	for i, name := range slices.Sorted(maps.Keys(schemas)) {
		requests = append(requests, rig.Request{"prompt": name, "seed": i, "max_tokens": 40, "structured_outputs": object{"json": schemas[name]}})
	}
	want := rig.Serve(t, model, rig.Reference).Together(requests...)
	for _, layout := range []string{"-tp 2", "-pp 2", "--ulysses-sequence-parallel-size 2"} {
		t.Run(layout, func(t *testing.T) {
			s := rig.Serve(t, model, layout+" --inject rank=1,step=12,phase=mlp,action=crash"+rig.SteadyDrafts)
			got := s.ThroughFault(requests...)
			rig.Same(t, got, want)
			if stalls := s.Stalls(); len(stalls) != 1 || got[0].Accepted == 0 {
				t.Errorf("%d stalls and %d accepted drafts, want one stall and forced text drafted", len(stalls), got[0].Accepted)
			}
		})
	}
}

// slowPattern has so many readings that each of its masks takes the most work that one may.
const slowPattern = `(.{0,20}[a-m]?){1,30}.{300}`

// The plain stream must get its steps while the other waits for its masks, so it ends far ahead.
func TestASlowGrammarHoldsUpOnlyItsOwnRequest(t *testing.T) {
	s := rig.Serve(t, modeltest.Tiny(t, modeltest.Shape{Vocab: 49152}), "--tokenizer "+modeltest.SmolLM(t)+" "+rig.NoSpeculation)
	plain := rig.Request{"prompt": "plain", "seed": 1, "max_tokens": 100, "ignore_eos": true}
	want := s.InTurn(plain)
	flowing, _ := s.Background(rig.Request{"prompt": "slow", "max_tokens": 999, "request_id": "slow", "structured_outputs": object{"regex": slowPattern}})
	flowing()
	rig.Same(t, s.InTurn(plain.With(rig.Request{"request_id": "plain"})), want)
	shared := 0
	for _, step := range s.Steps(2000) {
		if step.Serves("plain") && step.Serves("slow") {
			shared++
		}
	}
	if shared > 90 {
		t.Errorf("%d of the plain stream's 100 steps had the slow one in them: it waited for the masks", shared)
	}
	s.NoStall()
}

// BenchmarkMasks reports decode speed with a schema over that without, in turns on one server. Each round has
// a schema that the server has not seen, so no mask is cached from the round before.
func BenchmarkMasks(b *testing.B) {
	s := rig.Serve(b, modeltest.SmolLM(b), "-q q8_0 "+rig.NoSpeculation)
	const schema = `{"type":"array","minItems":%d,"items":{"type":"object","required":["name","age","about"],"properties":{
		"name":{"type":"string"},"age":{"type":"integer"},"about":{"type":"string"}}}}`
	round := 0
	for _, streams := range []int{1, 8} {
		b.Run(fmt.Sprint(streams, "-streams"), func(b *testing.B) {
			decode := func(more func(stream int) rig.Request) float64 {
				requests := make([]rig.Request, streams)
				for i := range requests {
					requests[i] = rig.Request{"prompt": "People as JSON:", "max_tokens": 64, "seed": round*streams + i, "logprobs": nil}.With(more(i))
				}
				start := time.Now()
				for _, a := range s.Together(requests...) {
					if a.Err != nil || a.CompletionTokens != 64 {
						b.Fatalf("%d tokens, %v", a.CompletionTokens, a.Err)
					}
				}
				return time.Since(start).Seconds()
			}
			var ratios []float64
			for b.Loop() {
				round++
				free := decode(func(int) rig.Request { return rig.Request{"ignore_eos": true} })
				ratios = append(ratios, free/decode(func(stream int) rig.Request {
					return rig.Request{"structured_outputs": object{"json": fmt.Sprintf(schema, 20*(round*8+stream))}}
				}))
			}
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "masked/free")
		})
	}
}
