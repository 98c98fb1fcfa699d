package grammar

import (
	"math/rand/v2"
	"testing"
)

func TestLookAheadsAgreeWithABacktrackingEngine(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for _, pattern := range []string{
		`(?=.*a)(?=.*1).{3,}`, `(?!.*aa)[ab]*`, `(?:(?!ab).)*`, `a(?=b|$).*`, `(?!^b*$).*`, `.?(?!^a).`, `(?=a(?!b)).*`, `[(?=]*(?!1)\w`,
		`(?:a(?=.1)|b(?!.1)).*`, `(?!)|a`, `.*(?=$)`,
	} {
		g := must(t)(Regex(pattern))
		re, err := compileWithLookAhead(`^(?:` + pattern + `)$`)
		if err != nil {
			t.Fatal(err)
		}
		for range 600 {
			text := ""
			for range rng.IntN(5) {
				text += texts{"a", "b", "1", "="}[rng.IntN(4)]
			}
			if got := accepts(g, text); got != re.MatchString(text) {
				t.Fatalf("%s: accepts(%q) = %v", pattern, text, got)
			}
		}
	}
}

func TestOpenAPIsKeywords(t *testing.T) {
	for schema, c := range map[string]struct{ valid, invalid string }{
		`{"type":"string","nullable":true}`:                                               {`null`, `1`},
		`{"type":"string","nullable":false}`:                                              {`""`, `null`},
		`{"type":"string","enum":["a"],"nullable":true}`:                                  {`null`, `"b"`},
		`{"allOf":[{"$ref":"#/$defs/a"}],"nullable":true,"$defs":{"a":{"const":1}}}`:      {`null`, `2`},
		`{"type":"integer","minimum":1,"exclusiveMinimum":true,"exclusiveMaximum":false}`: {`2`, `1`},
	} {
		if g := must(t)(JSONSchema([]byte(schema))); !accepts(g, c.valid) || accepts(g, c.invalid) {
			t.Errorf("%s must take %s and not %s", schema, c.valid, c.invalid)
		}
	}
}

func TestBareKeys(t *testing.T) {
	g, _, err := Full.BareKeys(`{"properties":{"a b":{"type":"string"},"e":{"enum":["x",{"k":"y"}]},"r":{"$ref":"#"}},"additionalProperties":{"type":"integer"}}`, `<|"|>`)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{
		`{a b:<|"|>"\<|<|"|>,e:<|"|>x<|"|>}`: true, `{r:{e:{k:<|"|>y<|"|>}},z:1}`: true,
		`{"e":"x"}`: false, `{e:1}`: false, `{a b:<|"|>a<|"|>b<|"|>}`: false,
	} {
		if accepts(g, text) != want {
			t.Errorf("accepts(%s) is not %v", text, want)
		}
	}
}
