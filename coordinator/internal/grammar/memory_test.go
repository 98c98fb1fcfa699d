package grammar

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/limittest"
)

func same(text string) func(int) string { return func(int) string { return text } }

// inManyBranches applies a schema's keywords in about 4,000 different branches, each of which is built anew.
func inManyBranches(keywords string) string {
	union := `{"$ref":"#/$defs/a","anyOf":[` + joined(200, func(i int) string { return fmt.Sprintf(`{"maxItems":%d}`, i+1) }) + `]}`
	return `{"$defs":{"a":{` + keywords + `}},"prefixItems":[` + joined(20, same(union)) + `]}`
}

func chainOfReferences(length int, link string) string {
	return fmt.Sprintf(`{"$ref":"#/$defs/0","$defs":{"%d":{},`, length) + joined(length, func(i int) string {
		return fmt.Sprintf(`"%d":`+link, i, i+1)
	}) + `}}`
}

var (
	longName = `"` + strings.Repeat("n", 60_000) + `"`

	costlySchemas = map[string]string{
		"a long name in many branches":       inManyBranches(`"properties":{` + longName + `:true}`),
		"a nested constant in many":          inManyBranches(`"const":[[` + joined(2000, same(`[]`)) + `]]`),
		"a long number in many branches":     inManyBranches(`"enum":[[` + joined(200, same("1."+strings.Repeat("0", 390))) + `]]`),
		"huge numbers deep in a constant":    `{"const":` + strings.Repeat("[", 120) + joined(25_000, same("1e999")) + strings.Repeat("]", 120) + `}`,
		"a wide class many times":            `{"pattern":"^([^\\pL\\s]?){100}"}`,
		"a large pattern with a minLength":   `{"pattern":"^(a{1000})*$","minLength":3500}`,
		"many small objects":                 `{"default":[` + joined(14_000, same(`{"":0}`)) + `]}`,
		"many numbers":                       `{"default":[` + joined(29_000, same(`1e999`)) + `]}`,
		"a chain of references":              chainOfReferences(8000, `{"$ref":"#/$defs/%d"}`),
		"a chain of arrays":                  chainOfReferences(6000, `{"items":{"$ref":"#/$defs/%d"}}`),
		"a long enum":                        `{"enum":[` + joined(25_000, func(i int) string { return fmt.Sprintf(`"%x"`, i*7919) }) + `]}`,
		"many counts of optional names":      `{"maxProperties":200,"properties":{` + joined(240, func(i int) string { return fmt.Sprintf(`"%d":{}`, i) }) + `}}`,
		"a look-ahead with many states":      `{"pattern":"(?!.*a.{20}$)b"}`,
		"a set of long texts":                `{"uniqueItems":true,"items":{"pattern":"^(a{1000})*$"}}`,
		"a step that leaves many remainders": `{"type":"integer","multipleOf":97}`,
		"open names beside a long one":       `{"properties":{"` + strings.Repeat("abcdefghij", 2000) + `":{}},"additionalProperties":true}`,
	}
)

// compileInSteps does as the API does, and returns the effort that it ended with.
func compileInSteps(schema string) (g *Grammar, granted, spent Effort, err error) {
	for _, granted = range []Effort{Light, Full / 4, Full} {
		if g, spent, err = granted.JSONSchema(schema); !errors.Is(err, ErrNeedsMore) {
			break
		}
	}
	return g, granted, spent, err
}

func TestCompilingTakesNoMoreMemoryThanItSays(t *testing.T) {
	for name, schema := range costlySchemas {
		if len(schema) > MaxSchemaBytes {
			t.Fatalf("%s has %d bytes", name, len(schema))
		}
		var g *Grammar
		var granted, spent Effort
		var err error
		before := limittest.Held()
		peak := limittest.Peak(func() { g, granted, spent, err = compileInSteps(schema) })
		kept := limittest.Held() - before
		runtime.KeepAlive(g)
		t.Logf("%s: %d KiB at most, %d KiB kept, effort %d: %.50v", name, peak>>10, kept>>10, spent, err)
		if stated := granted.Bytes(len(schema)); int64(peak) > stated {
			t.Errorf("%s took %d bytes, where %d were stated", name, peak, stated)
		}
		const noise = 256 << 10
		if stated := spent.Bytes(0) + int64(len(schema)); g != nil && int64(kept) > stated+noise {
			t.Errorf("%s keeps %d bytes, where %d were stated", name, kept, stated)
		}
	}
}

// ambiguousNesting keeps 200 readings open for each bracket, since only what follows the first item tells them apart.
var ambiguousNesting = `{"anyOf":[{"const":0},` + joined(200, func(i int) string {
	return fmt.Sprintf(`{"type":"array","minItems":2,"prefixItems":[{"$ref":"#/$defs/next"},{"const":%d}]}`, i)
}) + `],"$defs":{"next":{"type":"array","items":{"$ref":"#"}}}}`

func TestAStateKnowsItsMemory(t *testing.T) {
	for _, c := range []struct {
		schema string
		depth  int
	}{{`{}`, 20_000}, {ambiguousNesting, 100}} {
		s := smallVocabulary().Start(must(t)(JSONSchema([]byte(c.schema))))
		before := limittest.Held()
		for range c.depth {
			s, _ = s.Next('[')
		}
		held := limittest.Held() - before
		if stated := s.Bytes(); held > stated+stated/10 || stated > 2*held {
			t.Errorf("%d brackets hold %d bytes, where %d were stated", c.depth, held, stated)
		}
	}
}

func TestCountingADeepStateWaitsForAnAllowanceThatCoversIt(t *testing.T) {
	const granted = 10_000
	s, deferred := smallVocabulary().Start(must(t)(JSONSchema([]byte(`{}`)))), 0
	for range 20_000 {
		allowance := &Allowance{Left: granted}
		if _, _, known := s.tryNext('[', allowance); !known {
			deferred++
		}
		if allowance.Left < -granted {
			t.Fatalf("a state of %d bytes took %d units of work", s.Bytes(), granted-allowance.Left)
		}
		s, _ = s.Next('[')
	}
	if deferred == 0 || deferred > 100 {
		t.Errorf("%d tokens were deferred", deferred)
	}
}

func TestAStateThatDoesNotNestStaysSmall(t *testing.T) {
	s, _ := after(JSONObject(), `{"a":[`)
	for _, b := range []byte(strings.Repeat(`{"b": [1.5, "text"]}, `, 1000)) {
		s, _ = s.Next(int32(b))
		if s.Bytes() > 2*recountBytes {
			t.Fatalf("it has %d bytes", s.Bytes())
		}
	}
}

func TestAmbiguousGrammarsFitTheRoomForTheirStates(t *testing.T) {
	const sequences = 1024
	tagged := `{"anyOf":[` + joined(MaxAlternatives, func(i int) string {
		return fmt.Sprintf(`{"properties":{"id":{"type":"string"},"tag":{"const":%d}},"required":["id","tag"]}`, i)
	}) + `]}`
	optional := func(count int, value string) *Grammar {
		properties := joined(count, func(i int) string { return fmt.Sprintf(`"m%d":%s`, i, value) })
		return must(t)(JSONSchema([]byte(`{"type":"object","properties":{` + properties + `}}`)))
	}
	for text, g := range map[string]*Grammar{
		`{"m1":"a","m20":"b", "m3":""}`:    optional(MaxAlternatives, `{"type":"string","maxLength":9}`),
		`{"m1":null,"m20":null}`:           optional(MaxAlternatives, `{"type":"null"}`),
		`{"m2":null,"m20":null}`:           optional(100, `{"type":"null"}`),
		`{"m3":null,"m20":null}`:           optional(30, `{"type":"null"}`),
		strings.Repeat("a", 600):           must(t)(Regex(`[ab]*a[ab]{250}`)),
		strings.Repeat("é", 600):           must(t)(Regex(`.*é.{250}`)),
		"{\n \"id\": \"é\",\n \"tag\": 7}": must(t)(JSONSchema([]byte(tagged))),
	} {
		s := smallVocabulary().Start(g)
		for i, b := range []byte(text) {
			var ok bool
			if s, ok = s.Next(int32(b)); !ok || sequences*s.Bytes() > s.Room(sequences) {
				t.Fatalf("byte %d of %.20q: allowed %v, %d bytes for each sequence, and %d for all", i, text, ok, s.Bytes(), s.Room(sequences))
			}
		}
	}
}

func TestAMaskLeavesNothingBehind(t *testing.T) {
	v, _ := realVocabulary(t)
	for start, g := range map[string]*Grammar{
		"abcdefghijklm":           must(t)(Regex(`(.{0,20}[a-m]?){1,30}.{300}`)),
		strings.Repeat("ax", 100): must(t)(Regex(`[a-z ]*[aeiou][a-z ]{200}`)),
		"ax":                      must(t)(Regex(`[a-z ]*[a-m][a-z ]{200}`)),
		"[[[[":                    must(t)(JSONSchema([]byte(ambiguousNesting))),
	} {
		s := v.Start(g)
		for _, b := range []byte(start) {
			s, _ = s.Next(int32(slices.Index(v.texts, string(b))))
		}
		peak := limittest.Allocated(func() { v.computeMask(s.at.rest, nil) })
		t.Logf("a mask took %d KiB", peak>>10)
		if peak > MaskBytes {
			t.Errorf("a mask took %d bytes, where %d were stated", peak, MaskBytes)
		}
		w := walkers.Get().(*walker)
		if slices.ContainsFunc(w.rows[:cap(w.rows)], func(r row) bool { return r.node != nil }) || w.threads != nil {
			t.Error("an idle walker keeps a grammar in memory")
		}
	}
}

// capped holds one input of a fuzzer to the memory that a full effort states, and to a generous time.
func capped(t *testing.T, source string, f func()) {
	limittest.Cap(t, int(Full.Bytes(len(source)))+MaskBytes, 9*time.Second, f)
}

func FuzzRegex(f *testing.F) {
	for _, pattern := range []string{`(a|ab)(1|b1é)?`, `^a+$|b{2,3}`, `(?i)[B-\x{1E9}]É?`, `(a*)*(b?){2}`, `\pL+\n\PN{3}`, date, uuid("1", "a")} {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		capped(t, pattern, func() {
			g, err := Regex(pattern)
			if err != nil {
				return
			}
			text, ended := walk(t, smallVocabulary(), g, rand.New(rand.NewPCG(1, 1)), nil)
			if re, err := regexp.Compile(`^(?:` + pattern + `)$`); err == nil && ended && !re.MatchString(text) {
				t.Fatalf("it generated %q", text)
			}
		})
	})
}
