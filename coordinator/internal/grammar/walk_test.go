package grammar

import (
	"math/bits"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const smallEOS = 256

// smallVocabulary has byte b as token b, then EOS, then tokens that cross the joints of JSON and of characters.
var smallVocabulary = sync.OnceValue(func() *Vocabulary {
	longer := []string{
		"<eos>", "", "a", `{"`, `":`, `",`, `"}`, `"]`, `": "`, `", "`, `a"`, `""`, `}}`, `},{`, `[]`, "\n  ", ",\n", `\"`, `\u`,
		`\ud83d`, `\ude00`, "12", "00", "0.", "-1", "99,", "true", "null", " the", "abcdefgh", "é", "日本", "\xe6\x97", "\xa5\xe6", "😀",
		strings.Repeat("=", 40),
	}
	return NewVocabulary(smallEOS+len(longer), func(id int32) []byte {
		if id < smallEOS {
			return []byte{byte(id)}
		}
		return []byte(longer[id-smallEOS])
	}, []int32{smallEOS})
})

func realVocabulary(t testing.TB) (*Vocabulary, *tokenizer.Tokenizer) {
	tok, err := tokenizer.Load(modeltest.SmolLM(t))
	if err != nil {
		t.Fatal(err)
	}
	eos, _ := tok.EOS()
	return NewVocabulary(tok.Size(), func(id int32) []byte {
		if tok.IsSpecial(id) {
			return nil
		}
		return tok.Bytes(id)
	}, []int32{eos}), tok
}

func must(t testing.TB) func(*Grammar, error) *Grammar {
	return func(g *Grammar, err error) *Grammar {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return g
	}
}

func allows(mask []byte, id int32) bool { return mask[id/8]&(1<<(id%8)) != 0 }

// after feeds text to the small vocabulary a byte at a time, through the masks.
func after(g *Grammar, text string) (s State, ok bool) {
	s = smallVocabulary().Start(g)
	for _, b := range []byte(text) {
		if !allows(s.Mask(), int32(b)) {
			return s, false
		}
		s, _ = s.Next(int32(b))
	}
	return s, true
}

func accepts(g *Grammar, text string) bool {
	s, ok := after(g, text)
	return ok && allows(s.Mask(), smallEOS)
}

// walk draws tokens from the masks, and reports whether the text ended. It calls visit, if any, at each state.
func walk(t testing.TB, v *Vocabulary, g *Grammar, rng *rand.Rand, visit func(State)) (text string, ended bool) {
	t.Helper()
	s := v.Start(g)
	for range 400 {
		if visit != nil {
			visit(s)
		}
		id := draw(v, s.Mask(), rng)
		if id == noToken {
			t.Fatalf("the mask after %q is empty", text)
		}
		var ok bool
		if s, ok = s.Next(id); !ok {
			t.Fatalf("after %q, Next refuses %q, which the mask allows", text, v.texts[id])
		}
		if id == v.eos[0] {
			return text, true
		}
		text += v.texts[id]
	}
	return text, false
}

// draw leans to the tokens that close something, or else a walk would stay in its first string.
func draw(v *Vocabulary, mask []byte, rng *rand.Rand) int32 {
	var all, closing []int32
	for i, b := range mask {
		for ; b != 0; b &= b - 1 {
			id := int32(8*i + bits.TrailingZeros8(b))
			all = append(all, id)
			if text := v.texts[id]; text == "" || text[0] == '"' || text[0] == ']' || text[0] == '}' || text[0] == ',' {
				closing = append(closing, id)
			}
		}
	}
	switch {
	case len(all) == 0:
		return noToken
	case len(closing) > 0 && rng.IntN(4) == 0:
		return closing[rng.IntN(len(closing))]
	}
	return all[rng.IntN(len(all))]
}

// validator returns an independent judge of documents.
func validator(schema string) (func(document string) error, error) {
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	c.UseRegexpEngine(compileWithLookAhead)
	c.UseLoader(jsonschema.SchemeURLLoader{}) // it reads no file or address that a schema names
	if err := c.AddResource("urn:test:schema", parsed); err != nil {
		return nil, err
	}
	compiled, err := c.Compile("urn:test:schema")
	return func(document string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}, err
}

// backtracking is a pattern in an engine that has look-ahead.
type backtracking struct{ *regexp2.Regexp }

func (b backtracking) MatchString(text string) bool {
	matches, err := b.Regexp.MatchString(text)
	return matches && err == nil
}

func compileWithLookAhead(pattern string) (jsonschema.Regexp, error) {
	if re, err := regexp.Compile(pattern); err == nil {
		return re, nil
	}
	re, err := regexp2.Compile(pattern)
	return backtracking{re}, err
}
