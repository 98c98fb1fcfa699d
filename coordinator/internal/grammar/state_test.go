package grammar

import (
	"bytes"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
)

func checkMask(t *testing.T, v *Vocabulary, s State) {
	t.Helper()
	mask := s.Mask()
	for id := range int32(len(v.texts)) {
		if _, ok := s.Next(id); ok != allows(mask, id) {
			t.Fatalf("token %d %q: Next says %v and the mask does not", id, v.texts[id], ok)
		}
	}
}

func TestMaskIsExactlyWhatNextTakes(t *testing.T) {
	small := smallVocabulary()
	for name, c := range schemaCases {
		t.Run(name, func(t *testing.T) {
			g := must(t)(JSONSchema([]byte(c.schema)))
			walk(t, small, g, rand.New(rand.NewPCG(1, 1)), func(s State) { checkMask(t, small, s) })
		})
	}
	smolLM, _ := realVocabulary(t)
	g := must(t)(JSONSchema([]byte(`{"anyOf":[{"minLength":3,"maxLength":12},{"const":"a longer constant"}]}`)))
	walk(t, smolLM, g, rand.New(rand.NewPCG(1, 1)), func(s State) { checkMask(t, smolLM, s) })
}

func TestRegexAgreesWithTheStandardLibrary(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for _, pattern := range []string{
		``, `a*`, `(a|ab)(1|b1é)?`, `^a+$|b{2,3}`, `a^b|é$`, `(?i)A[B]É?`, `[^a]\d?`, `(a*)*(b?){2}`, `.{2}日`, `\pL+\n`, `a$b?`, `"\\?`,
	} {
		g, re := must(t)(Regex(pattern)), regexp.MustCompile(`^(?:`+pattern+`)$`)
		for range 2000 {
			text := ""
			for range rng.IntN(5) {
				text += texts{"a", "b", "1", "é", "日", "\n", `"`}[rng.IntN(7)]
			}
			if got := accepts(g, text); got != re.MatchString(text) {
				t.Fatalf("%s: accepts(%q) = %v", pattern, text, got)
			}
		}
		for range 20 {
			if text, ended := walk(t, smallVocabulary(), g, rng, nil); ended && (!re.MatchString(text) || !utf8.ValidString(text)) {
				t.Fatalf("%s generated %q", pattern, text)
			}
		}
	}
}

func TestAnExtremelyAmbiguousPatternStaysSound(t *testing.T) {
	const pattern = `(.{0,20}[a-m]?){1,30}.{300}`
	v, _ := realVocabulary(t)
	text, ended := walk(t, v, must(t)(Regex(pattern)), rand.New(rand.NewPCG(1, 1)), nil)
	if !ended || !regexp.MustCompile("^"+pattern+"$").MatchString(text) {
		t.Errorf("generated %q, ended %v", text, ended)
	}
}

func TestCombinatorsSpellToolCalls(t *testing.T) {
	call := func(name, schema string) *Grammar {
		return Sequence(Literal("<"+name+">"), must(t)(JSONSchema([]byte(schema))), Literal(";"))
	}
	g := Repeat(Alternatives(call("f", `{"items":{"$ref":"#"}}`), call("fg", `{"type":"integer"}`)), 1, 2)
	for text, want := range map[string]bool{
		"<f>[[]];": true, "<fg>12;<f>[];": true, "": false, "<f>1;": false, "<fg>1;<fg>1;<fg>1;": false,
	} {
		if accepts(g, text) != want {
			t.Errorf("accepts(%q) is not %v", text, want)
		}
	}
}

func TestChoice(t *testing.T) {
	g := must(t)(Choice(texts{"yes", "yes!", "", "né", "no", "no"}))
	for text, want := range map[string]bool{"yes": true, "yes!": true, "": true, "né": true, "n": false, "yesno": false} {
		if accepts(g, text) != want {
			t.Errorf("accepts(%q) is not %v", text, want)
		}
	}
	for _, choices := range []texts{nil, {strings.Repeat("a", MaxSchemaBytes)}} {
		if _, err := Choice(choices); err == nil {
			t.Errorf("%d choices were taken", len(choices))
		}
	}
}

func TestWhiteSpaceAndDigitsAreBounded(t *testing.T) {
	for _, text := range []string{" {", "{  ", "{\n\n", "{\n" + strings.Repeat(" ", maxIndent+1), "{} ", `{"":` + strings.Repeat("1", 20)} {
		if _, ok := after(JSONObject(), text); ok {
			t.Errorf("%q is allowed", text)
		}
	}
}

func TestForced(t *testing.T) {
	g := must(t)(JSONSchema([]byte(`{"properties":{"answer":{"enum":["maybe","maybe not"]}},"required":["answer"]}`)))
	for text, want := range map[string]string{``: `{`, `{`: ``, `{"`: `answer":`, `{"answer": `: `"maybe`, `{"answer":"maybe"}`: ``} {
		s, _ := after(g, text)
		if forced, _ := s.forced(nil); string(forced) != want {
			t.Errorf("after %s, %q is forced, want %q", text, forced, want)
		}
	}
}

func TestForcedTokensAreWhatTheTokenizerWouldWrite(t *testing.T) {
	v, tok := realVocabulary(t)
	for pattern, want := range map[string]string{
		`The capital of France is Paris`:     "The capital of France is Paris",
		`The capital of France is \w+`:       "The capital of France is", // the space belongs to the next word
		`The capital of France is Par[a-z]+`: "The capital of France is",
		`(yes|no)`:                           "",
	} {
		if got := v.Start(must(t)(Regex(pattern))).forcedTokens(nil); !slices.Equal(got, tok.Encode(want, false)) {
			t.Errorf("%s forces %v, want those of %q", pattern, got, want)
		}
	}
}

func TestOnlyEOSFollowsTheEnd(t *testing.T) {
	s, _ := after(must(t)(Regex(`a+`)), "a")
	s, ok := s.Next(smallEOS)
	want := make([]byte, len(s.Mask()))
	if allow(want, smallEOS); !ok || !bytes.Equal(s.Mask(), want) {
		t.Errorf("ok %v, mask %x", ok, s.Mask())
	}
	for _, id := range []int32{-1, smallEOS + 1, 1 << 20} {
		if _, ok := smallVocabulary().Start(must(t)(Regex(`.*`))).Next(id); ok {
			t.Errorf("token %d has no bytes and was taken", id)
		}
	}
}

func TestAByteThatNoTokenSpellsEndsTheText(t *testing.T) {
	v := NewVocabulary(2, func(id int32) []byte { return []byte{'a' + byte(id)} }, []int32{1})
	s := v.Start(Literal("ab"))
	if _, ok := s.Next(1); ok {
		t.Error("EOS was taken at the start")
	}
	s, _ = s.Next(0)
	if _, ok := s.Next(1); !ok || s.Mask()[0] != 0b10 {
		t.Errorf("EOS taken %v, mask %b", ok, s.Mask())
	}
}

func TestRequestsWithEqualSchemasShareMasks(t *testing.T) {
	v, tok := realVocabulary(t)
	for request, document := range []string{`{"v": true, "kids": [{"v": false}]}`, `{"v": true, "kids": [{"v": false}]}`} {
		s := v.Start(must(t)(JSONSchema([]byte(schemaCases["a tree"].schema))))
		hits, ids := 0, tok.Encode(document, false)
		for _, id := range ids {
			if _, ok := s.cachedMask(); ok {
				hits++
			}
			s.Mask()
			s, _ = s.Next(id)
		}
		if shared := hits > len(ids)/2; shared != (request == 1) { // not all: two states may want one slot
			t.Errorf("request %d found %d of %d masks", request, hits, len(ids))
		}
	}
}

func TestAQuickMaskIsTheWholeMaskOrNone(t *testing.T) {
	v, _ := realVocabulary(t)
	for pattern, wantQuick := range map[string]bool{`\d{3}|yes`: true, `(.{0,20}[a-m]?){1,30}\d`: false} {
		s := v.Start(must(t)(Regex(pattern)))
		got := s.tryMask(&Allowance{40_000})
		quick := got != nil
		if quick != wantQuick || quick && !bytes.Equal(got, v.computeMask(s.at.rest, nil)) {
			t.Errorf("%s: quick is %v, or its mask differs", pattern, quick)
		}
		want := s.Mask()
		if got := s.tryMask(&Allowance{}); !bytes.Equal(got, want) {
			t.Errorf("%s: a mask that is known is not quick", pattern)
		}
	}
}

func TestGoroutinesMayShareAState(t *testing.T) {
	s, _ := after(JSONObject(), `{"shared":[`)
	want := bytes.Clone(s.Mask())
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for id := range int32(smallEOS) {
				next, _ := s.Next(id)
				next.Mask()
			}
		})
	}
	group.Wait()
	if got := smallVocabulary().computeMask(s.at.rest, nil); !bytes.Equal(got, want) {
		t.Error("trying tokens changed the state")
	}
}

// BenchmarkColdAnswer compiles a grammar, then takes each token of an answer through Mask and Next with an empty cache.
func BenchmarkColdAnswer(b *testing.B) {
	const sentence = "She wrote the first published program, for a machine that was never built."
	schema := func(text string) func() (*Grammar, error) {
		return func() (*Grammar, error) { return JSONSchema([]byte(text)) }
	}
	person := `{"name": "Ada Lovelace", "age": 36, "born": "1815-12-10", "tags": ["maths", "poetry"], "about": "` + sentence + `"}`
	v, tok := realVocabulary(b)
	for name, c := range map[string]struct {
		compile func() (*Grammar, error)
		answer  string
	}{
		"object": {schema(`{"type":"object"}`), person},
		"schema": {schema(`{"properties":{"name":{"type":"string"},"age":{"type":"integer","minimum":0,"maximum":150},
			"born":{"format":"date"},"tags":{"items":{"type":"string"}},"about":{"type":"string"}}}`), person},
		"maxLength": {schema(`{"maxLength":80}`), `"` + sentence + `"`},
		"regex":     {func() (*Grammar, error) { return Regex(`[\w ,]{1,100}\.`) }, sentence},
	} {
		b.Run(name, func(b *testing.B) {
			ids := tok.Encode(c.answer, false)
			for b.Loop() {
				clear(v.masks)
				s := v.Start(must(b)(c.compile()))
				var ok bool
				for _, id := range ids {
					s.Mask()
					if s, ok = s.Next(id); !ok {
						b.Fatalf("%q is refused", v.texts[id])
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(ids)), "µs/token")
		})
	}
}
