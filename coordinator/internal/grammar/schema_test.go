package grammar

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

type texts = []string

var schemaCases = map[string]struct {
	schema         string
	valid, invalid texts
}{
	"anything": {`{}`, texts{`null`, `-1.5e10`, `[1, {"a": [true]}, "\u00e9\ud83d\ude00\/"]`, "{\n  \"a\": 1\n}", `[ ]`},
		texts{``, `01`, `1.`, `[1,]`, `{"a"}`, `"\ud83d"`, `"\ude00"`, "\"\n\"", "\"\xed\xa0\x80\"", "\"\xc0\x80\"", `"\x"`}},
	"strict mode": {
		`{"type":"object","properties":{"z":{"type":"string"},"a":{"type":["integer","null"]}},"required":["z","a"],"additionalProperties":false}`,
		texts{`{"z":"","a":null}`, `{"z": "é", "a": -3}`}, texts{`{"z":""}`, `{"z":"","a":1.5}`, `{"z":"","a":1,"b":1}`}},
	"optional properties": {`{"properties":{"a":{"const":1},"b":{"const":2},"c":{"const":3},"no":false},"required":["b"]}`,
		texts{`{"b":2}`, `{"a":1,"b":2}`, `{"b":2,"c":3}`}, texts{`{}`, `{"a":1,"c":3}`, `{,"b":2}`, `{"b":2,"no":1}`}},
	"additional properties avoid declared names": {
		`{"type":"object","properties":{"a":{"type":"null"},"ab":{"type":"null"},"":false},"additionalProperties":{"type":"boolean"}}`,
		texts{`{}`, `{"a":null,"abc":true,"b":false}`}, texts{`{"a":true}`, `{"\u0061":true}`, `{"b":true,"ab":true}`, `{"":true}`}},
	"counted properties": {`{"properties":{"a":{},"b":{},"c":{}},"minProperties":2,"maxProperties":2}`,
		texts{`{"a":1,"c":1}`}, texts{`{"a":1}`, `{"a":1,"b":1,"c":1}`}},
	"a map": {`{"type":"object","additionalProperties":{"type":"integer"},"propertyNames":{"enum":["x","y"]},"minProperties":1,"maxProperties":2}`,
		texts{`{"y":1,"x":2}`}, texts{`{}`, `{"z":1}`}},
	"pattern properties": {`{"type":"object","patternProperties":{"^k":{"type":"null"}},"propertyNames":{"maxLength":2}}`,
		texts{`{"k1":null}`}, texts{`{"k1":1}`, `{"k12":null}`}},
	"a tree": {`{"type":"object","properties":{"v":{"type":"boolean"},"kids":{"type":"array","items":{"$ref":"#"},"maxItems":2}},"required":["v"]}`,
		texts{`{"v":true,"kids":[{"v":false,"kids":[]},{"v":true}]}`}, texts{`{"v":true,"kids":[{}]}`}},
	"mutual recursion": {
		`{"$ref":"#/$defs/a~1b","$defs":{"a/b":{"type":"array","prefixItems":[{"$ref":"#/$defs/c%20d"}],"minItems":1,"items":false},
		"c d":{"anyOf":[{"$ref":"#/$defs/a~1b"},{"type":"null"}]}}}`, texts{`[null]`, `[[[null]]]`}, texts{`[]`, `[[null],null]`}},
	"an endless option is left out": {
		`{"anyOf":[{"$ref":"#/$defs/a"},{"type":"null"}],"$defs":{"a":{"type":"object","properties":{"a":{"$ref":"#/$defs/a"}},"required":["a"]}}}`,
		texts{`null`}, texts{`{"a":null}`}},
	"a union whose options begin alike": {
		`{"anyOf":[{"type":"null"},{"type":"array","prefixItems":[{"$ref":"#"},{"const":1}],"minItems":2,"items":false},
		{"type":"array","prefixItems":[{"$ref":"#"},{"const":2}],"minItems":2,"items":false}]}`,
		texts{strings.Repeat("[", 40) + "null" + strings.Repeat(",2],1]", 20)}, texts{`[null,3]`}},
	"enums": {`{"enum":["a","ab","é\n\"",1,1.5,null,true,[1,"x"],{"k":{}}]}`,
		texts{`"ab"`, `"é\n\""`, `1`, `1.5`, `[1, "x"]`, `{"k": {}}`}, texts{`"abc"`, `15`, `false`}},
	"an enum under other keywords": {`{"type":["string","integer"],"enum":["a","abc",1,7e0,2.5,null],"minLength":2,"minimum":2}`,
		texts{`"abc"`, `7e0`}, texts{`"a"`, `1`, `2.5`, `null`}},
	"tagged union": {
		`{"oneOf":[{"$ref":"#/$defs/Cat"},{"$ref":"#/$defs/Dog"}],"discriminator":{"propertyName":"kind"},"$defs":{
		"Cat":{"type":"object","properties":{"kind":{"const":"cat","default":"cat","type":"string"},"age":{"type":"integer"}}},
		"Dog":{"type":"object","properties":{"kind":{"const":"dog","default":"dog","type":"string"},"age":{"type":"integer"}}}}}`,
		texts{`{"kind":"dog","age":1}`}, texts{`{"age":1}`, `{}`}},
	"oneOf by type or required name": {
		`{"oneOf":[{"type":"string"},{"type":"integer"},{"type":"object","properties":{"a":{"type":"null"}},"required":["a"]},
		{"type":"object","properties":{"b":{"type":"null"}},"required":["b"]}]}`, texts{`""`, `1`, `{"b":null}`}, texts{`{"a":null,"b":null}`}},
	"allOf and keywords beside $ref": {
		`{"$ref":"#/definitions/a","allOf":[{"properties":{"n":{"maximum":5},"m":{"type":"null"}},"required":["m"]}],
		"definitions":{"a":{"type":"object","properties":{"n":{"type":"integer","minimum":3}}}}}`,
		texts{`{"n":4,"m":null}`}, texts{`{"n":6,"m":null}`, `{"n":4}`}},
	"counted items": {`{"type":"array","items":{"type":"boolean"},"minItems":2,"maxItems":3}`,
		texts{`[true,false]`, `[true, true, true]`}, texts{`[true]`, `[true,true,true,true]`}},
	"a tuple with a tail": {`{"type":"array","prefixItems":[{"type":"null"},{"type":"string"}],"items":{"const":0},"maxItems":4}`,
		texts{`[]`, `[null]`, `[null,"",0,0]`}, texts{`[0]`, `[null,"",0,0,0]`}},
	"a set": {`{"type":"array","items":{"enum":["r","g","b"]},"uniqueItems":true,"minItems":2}`, texts{`["r","b"]`, `["b","g","r"]`}, texts{`["r","r"]`, `["g"]`}},
	"lengths count characters": {`{"type":"string","minLength":2,"maxLength":3}`,
		texts{`"日本語"`, `"\ud83d\ude00\n"`}, texts{`"\ud83d\ude00"`, `"é"`, `"abcd"`}},
	"a long string":              {`{"type":"string","minLength":5,"maxLength":100000}`, texts{`"abcde"`}, texts{`"abcd"`}},
	"a pattern matches anywhere": {`{"type":"string","pattern":"[a-z]\"?\\d"}`, texts{`"Xa\"1y"`, `"a1"`}, texts{`"a 1"`}},
	"a pattern with lengths": {`{"type":"string","pattern":"^(ab|é)+$|^\\p{Greek}{9}$","minLength":3,"maxLength":4}`,
		texts{`"abé"`, `"abab"`}, texts{`"ab"`, `"ababé"`, `"ααααααααα"`}},
	"escapes under a pattern": {`{"type":"string","pattern":"^[^\\sé]+$"}`,
		texts{`"Z\u00fcrich\ud83d\uDE00"`}, texts{`"\u00e9"`, `"\u00a0"`, `"\ud83d"`}},
	"a pattern with a format": {`{"type":"string","format":"date","pattern":"-29$"}`, texts{`"2024-02-29"`}, texts{`"2100-02-29"`, `"2024-02-28"`}},
	"date-time":               {`{"format":"date-time"}`, texts{`"2026-12-31T23:59:59.5+01:00"`}, texts{`"2026-04-31T00:00:00Z"`}},
	"time":                    {`{"format":"time"}`, texts{`"08:00:00Z"`}, texts{`"24:00:00Z"`}},
	"duration":                {`{"format":"duration"}`, texts{`"P1DT2H"`, `"PT5S"`, `"P2W"`}, texts{`"P"`, `"PT"`}},
	"email":                   {`{"format":"email"}`, texts{`"a.b+c@mail.example.org"`}, texts{`"a..b@example.org"`}},
	"hostname":                {`{"format":"hostname"}`, texts{`"a-b.example.org"`}, texts{`"-a.org"`}},
	"ipv4":                    {`{"format":"ipv4"}`, texts{`"192.0.2.255"`}, texts{`"192.0.2.256"`}},
	"ipv6":                    {`{"format":"ipv6"}`, texts{`"::"`, `"2001:db8::1"`, `"1:2:3:4:5:6:7:8"`}, texts{`"1::2::3"`}},
	"uri":                     {`{"format":"uri","minLength":1,"maxLength":2083}`, texts{`"https://example.org/a%20b?c=d#e"`}, texts{`"example"`}},
	"uri-reference":           {`{"format":"uri-reference"}`, texts{`"/a/b?c"`}, texts{`"a\\b"`}},
	"uuid":                    {`{"format":"uuid"}`, texts{`"123e4567-e89b-12d3-a456-426614174000"`}, texts{`"123e4567"`}},
	"safe integers": {`{"type":"integer","format":"int64","minimum":-9007199254740991,"maximum":9007199254740991}`,
		texts{`-9007199254740991`, `0`}, texts{`9007199254740992`}},
	"an open interval": {`{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1}`, texts{`0.5`, `0.0001`, `0.999`}, texts{`0`, `0.0`, `1`, `1.0`}},
	"huge and tiny bounds": {`{"type":"number","minimum":1e-30,"maximum":1.7976931348623157e308}`,
		texts{`12.5`, `0.000000000000000000000000000001`}, texts{`0`}},
	"cents": {`{"type":"number","minimum":0,"multipleOf":0.01}`, texts{`19.99`, `3`}, texts{`0.001`, `-1`}},
	"optional properties come anywhere": {`{"properties":{"high":{},"a":{},"low":{},"b":{}},"required":["a","b"],"additionalProperties":{"type":"null"}}`,
		texts{`{"low":3,"a":1,"b":1,"high":8}`, `{"a":1,"b":1,"x":null,"low":3,"high":8}`}, texts{`{"a":1,"b":1,"low":3,"low":3}`, `{"low":3,"a":1}`}},
	"a set of strings": {`{"type":"array","items":{"type":"string"},"uniqueItems":true}`,
		texts{`[]`, `["b", "a","ab", "", "é", "a\""]`}, texts{`["a","a"]`, `["","b",""]`, `["a","\u0061"]`, `["ab","a","ab"]`}},
	"a set of numbers": {`{"type":"array","items":{"type":["number","null"]},"uniqueItems":true}`,
		texts{`[1, 10, 1.5, 1.05, -1, null, 2.0]`}, texts{`[1,1]`, `[1,1.0]`, `[1.50,1.5]`, `[0,-0.0]`, `[1,1e0]`, `[null,null]`}},
	"a set that runs out": {`{"type":"array","items":{"type":"integer","minimum":9,"maximum":11},"uniqueItems":true,"minItems":2}`,
		texts{`[11,9,10]`, `[10,11]`}, texts{`[9]`, `[10,11,10]`, `[9,10,11,9]`}},
	"a set of few strings": {`{"type":"array","items":{"pattern":"^[ab]{1,2}$"},"uniqueItems":true,"minItems":5}`,
		texts{`["a","aa","ab","bb","ba","b"]`}, texts{`["a","aa","ab","bb","a"]`}},
	"a set of anything": {`{"type":"array","uniqueItems":true}`, texts{`["1",1,true]`}, texts{`[true,true]`}},
	"a look-ahead":      {`{"type":"string","pattern":"^(?!\\.)(?!.*\\.\\.)[a.]{1,6}$"}`, texts{`"a.a."`}, texts{`".a"`, `"a..a"`}},
	"not, and annotations": {`{"properties":{"a":{"anyOf":[{"not":{}},{"type":"null"}]},"b":{"not":{"type":["object","array","string"]},"errorMessage":"x"}}}`,
		texts{`{"a":null,"b":1}`}, texts{`{"a":1}`, `{"b":""}`}},
	"a format that only has a pattern": {`{"type":"string","format":"cuid2","pattern":"^[0-9a-z]+$"}`, texts{`"a1"`}, texts{`"A"`}},
	"a service's address":              {`{"format":"uri"}`, texts{`"mongodb://me:pw@db:27017/a"`, `"file:///a"`}, texts{`"a b"`}},
	"a network":                        {`{"format":"ipvanynetwork"}`, texts{`"10.64.0.0/10"`, `"192.0.2.1/32"`, `"2001:db8::/48"`}, texts{`"10.64.0.0/9"`, `"192.0.2.1/24"`, `"1:2::/16"`}},
	"json-pointer":                     {`{"format":"json-pointer"}`, texts{`"/a~1b/0"`}, texts{`"a"`}},
	"uri-template":                     {`{"format":"uri-template"}`, texts{`"/a/{id}{?b,c}"`}, texts{`"{a"`}},
	"regex":                            {`{"format":"regex"}`, texts{`"^[a-z0-9_]+(\\.\\d{1,3})?$"`}, texts{`"(a"`}},
	"exponents within bounds":          {`{"type":"number","exclusiveMinimum":0,"maximum":5000}`, texts{`1e-5`, `2.5E-07`, `1e2`}, texts{`9e3`, `-1e-5`, `0e1`}},
	"multiples":                        {`{"type":"integer","multipleOf":7}`, texts{`-49`, `700000007`}, texts{`50`}},
}

func TestSchemasAcceptValidDocumentsOnly(t *testing.T) {
	for name, c := range schemaCases {
		t.Run(name, func(t *testing.T) {
			g := must(t)(JSONSchema([]byte(c.schema)))
			for _, document := range slices.Concat(c.valid, c.invalid) {
				if got, want := accepts(g, document), slices.Contains(c.valid, document); got != want {
					t.Errorf("accepts(%s) = %v, want %v", document, got, want)
				}
			}
		})
	}
}

// checkWalks returns how many of the walks ended.
func checkWalks(t testing.TB, v *Vocabulary, schema string, g *Grammar, walks uint64) (ended int) {
	t.Helper()
	validate, err := validator(schema)
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	for seed := range walks {
		text, ok := walk(t, v, g, rand.New(rand.NewPCG(seed, 0)), nil)
		if !ok {
			continue
		}
		ended++
		if err := validate(text); err != nil || !utf8.ValidString(text) {
			t.Fatalf("schema %s, seed %d: %q is not valid: %v", schema, seed, text, err)
		}
	}
	return ended
}

func TestRandomWalksValidate(t *testing.T) {
	smolLM, _ := realVocabulary(t)
	for name, c := range schemaCases {
		t.Run(name, func(t *testing.T) {
			g := must(t)(JSONSchema([]byte(c.schema)))
			if ended := checkWalks(t, smallVocabulary(), c.schema, g, 60); ended < 10 {
				t.Errorf("only %d walks ended", ended)
			}
			checkWalks(t, smolLM, c.schema, g, 3)
		})
	}
}

// randomSchema mixes keywords with no regard for sense, which is where their interplay goes wrong.
func randomSchema(rng *rand.Rand, depth int) string {
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	if depth == 0 {
		return pick(`{}`, `false`, `{"type":"null"}`, `{"const":"a"}`, `{"const":"b"}`, `{"enum":[1,2,"a"]}`, `{"$ref":"#"}`, `{"type":"integer"}`)
	}
	sub := func() string { return randomSchema(rng, rng.IntN(depth)) }
	keywords := map[string]string{}
	for range 1 + rng.IntN(5) {
		keyword := pick("type", "enum", "properties", "properties", "required", "additionalProperties", "propertyNames", "items",
			"patternProperties", "prefixItems", "uniqueItems", "anyOf", "oneOf", "oneOf", "allOf", "pattern", "multipleOf", "minimum",
			"exclusiveMaximum", "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
		value := pick("0", "1", "2", "3")
		switch keyword {
		case "type":
			value = pick(`"object"`, `"object"`, `"array"`, `"string"`, `"number"`, `["integer","string","null"]`)
		case "enum":
			value = pick(`[1,1.5,"a","abc",null]`, `[[1,1],[1,2],{"a":1},{"b":"a"},{}]`)
		case "properties":
			value = fmt.Sprintf(`{"a":%s,%s:%s}`, sub(), pick(`"b"`, `"cd"`), sub())
		case "patternProperties":
			value = fmt.Sprintf(`{"^a":%s}`, sub())
		case "required":
			value = pick(`["a"]`, `["b"]`, `["a","b"]`)
		case "additionalProperties", "propertyNames", "items":
			value = sub()
		case "prefixItems", "anyOf", "oneOf", "allOf":
			value = "[" + sub() + "," + sub() + "]"
		case "uniqueItems":
			value = "true"
		case "pattern":
			value = pick(`"^a"`, `"b$"`, `"^(..)*$"`, `"^(?!a)"`)
		case "multipleOf":
			value = pick("0.5", "3", "1.5")
		}
		keywords[keyword] = value
	}
	var parts []string
	for _, keyword := range slices.Sorted(maps.Keys(keywords)) {
		parts = append(parts, fmt.Sprintf("%q:%s", keyword, keywords[keyword]))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func TestRandomSchemasAreEnforcedOrRefused(t *testing.T) {
	const schemas = 1000
	enforced := 0
	for seed := range uint64(schemas) {
		schema := randomSchema(rand.New(rand.NewPCG(seed, 1)), 3)
		if g, err := JSONSchema([]byte(schema)); err == nil {
			enforced++
			checkWalks(t, smallVocabulary(), schema, g, 6)
		}
	}
	if enforced < schemas/3 {
		t.Errorf("only %d of %d schemas were enforced", enforced, schemas)
	}
}

func TestNumberBoundsAreExact(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		low := rng.IntN(500) - 300
		schema := fmt.Sprintf(`{"type":%q,%q:%g,%q:%g%s}`, texts{"integer", "number"}[rng.IntN(2)],
			texts{"minimum", "exclusiveMinimum"}[rng.IntN(2)], float64(low)/10,
			texts{"maximum", "exclusiveMaximum"}[rng.IntN(2)], float64(low+70+rng.IntN(200))/10,
			texts{"", "", `,"multipleOf":0.3`, `,"multipleOf":2`}[rng.IntN(4)])
		g := must(t)(JSONSchema([]byte(schema)))
		validate, _ := validator(schema)
		for tenths := -320; tenths < 500; tenths++ {
			text := fmt.Sprint(float64(tenths) / 10)
			if got, want := accepts(g, text), validate(text) == nil; got != want {
				t.Fatalf("%s: accepts(%s) = %v, want %v", schema, text, got, want)
			}
		}
	}
}

func joined(n int, item func(i int) string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = item(i)
	}
	return strings.Join(parts, ",")
}

// refusals maps each schema to what its error must say.
var refusals = map[string]string{
	`{"type":`: "not JSON", `[]`: "object or a boolean", `false`: "no JSON value",
	`{"properties":{"a":{"not":{"const":1}}}}`: `"#/properties/a": the keyword "not"`,
	`{"if":{}}`:                   `"if"`,
	`{"contains":{}}`:             `"contains"`,
	`{"maxlength":1}`:             `"maxlength"`,
	`{"type":"str"}`:              `"type"`,
	`{"minLength":-1}`:            `"minLength"`,
	`{"minLength":2000000000}`:    "too complex",
	`{"minimum":"1"}`:             `"minimum"`,
	`{"maximum":1e999999999}`:     `"maximum"`,
	`{"multipleOf":0}`:            `"multipleOf"`,
	`{"multipleOf":999983}`:       `"multipleOf"`,
	`{"anyOf":[]}`:                `"anyOf"`,
	`{"required":[1]}`:            `"required"`,
	`{"max_length":1}`:            `"max_length"`,
	`{"pattern":"(?<=a)"}`:        `"pattern": look-behind`,
	`{"pattern":"\\ba"}`:          `"pattern"`,
	`{"pattern":"(a"}`:            `"pattern": missing closing )`,
	`{"$ref":"other.json"}`:       `"$ref"`,
	`{"$ref":"#/$defs/a"}`:        "does not exist",
	`{"anyOf":[{"$ref":"#"},{}]}`: "leads back",
	`{"oneOf":[{"type":"number"},{"type":"integer"}]}`:                                                                `"oneOf"`,
	`{"items":{"type":"object"},"uniqueItems":true}`:                                                                  `"uniqueItems"`,
	`{"type":"object","minProperties":2}`:                                                                             `"minProperties"`,
	`{"type":"integer","minimum":1.2,"maximum":1.8}`:                                                                  "no JSON value",
	`{"properties":{"a":{"$ref":"#"}},"required":["a"]}`:                                                              "no JSON value",
	`{"title":"` + strings.Repeat("a", MaxSchemaBytes) + `"}`:                                                         "over the limit",
	strings.Repeat(`{"items":`, 200) + `{}` + strings.Repeat(`}`, 200):                                                "nested",
	`{"enum":[` + joined(100_000, func(int) string { return "1" }) + `]}`:                                             "JSON values",
	`{"pattern":"` + strings.Repeat("a{1000}", 1000) + `"}`:                                                           "too complex",
	`{"pattern":"` + strings.Repeat("a?", 4000) + `"}`:                                                                "too complex",
	`{"pattern":"` + strings.Repeat(`(?i)[B-\\x{1E942}]`, 400) + `"}`:                                                 "too complex",
	`{"allOf":[` + joined(30, func(int) string { return `{"anyOf":[{"minimum":1},{"maximum":1}]}` }) + `]}`:           "alternatives",
	`{"allOf":[` + joined(30, func(i int) string { return fmt.Sprintf(`{"pattern":"%c"}`, 'Ā'+i) }) + `]}`:            "too complex",
	`{"anyOf":[` + joined(240, func(i int) string { return fmt.Sprintf(`{"minimum":%d,"maximum":1e300}`, i) }) + `]}`: "too complex",
	`{"properties":{` + joined(300, func(i int) string { return fmt.Sprintf(`"p%d":{}`, i) }) + `}}`:                  "not required",
	`{"$ref":"#/$defs/0","$defs":{"60":{},` + joined(60, func(i int) string {
		return fmt.Sprintf(`"%d":{"allOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]}`, i, i+1)
	}) + `}}`: "too complex",
}

func TestRefusalsNameTheCause(t *testing.T) {
	for schema, want := range refusals {
		if _, err := JSONSchema([]byte(schema)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want an error with %s", schema, err, want)
		}
	}
}

func TestLargeSchemasAreWithinTheLimits(t *testing.T) {
	name := func(i int) string { return fmt.Sprintf(`"property_%d"`, i) }
	for _, c := range []struct{ schema, document string }{
		{`{"enum":[` + joined(10_000, name) + `]}`, name(9999)},
		{`{"enum":[` + joined(500, func(i int) string { return "[" + name(i) + "]" }) + `]}`, "[" + name(499) + "]"},
		{`{"properties":{` + joined(MaxAlternatives, func(i int) string { return name(i) + `:{"format":"date"}` }) + `}}`,
			"{" + name(MaxAlternatives-1) + `:"2000-01-01"}`},
		{`{"properties":{` + joined(4000, func(i int) string { return name(i) + `:{"type":"string"}` }) + `},"required":[` + joined(4000, name) + `]}`,
			"{" + joined(4000, func(i int) string { return name(i) + `:""` }) + "}"},
		{`{"properties":{` + joined(200, func(i int) string { return name(i) + fmt.Sprintf(`:{"minimum":0,"maximum":%d}`, i) }) + `}}`,
			"{" + name(199) + ":198.5}"},
		{`{"oneOf":[` + joined(60, func(i int) string { return `{"properties":{"tag":{"const":` + name(i) + `},"a":{},"b":{}}}` }) + `]}`,
			`{"tag":` + name(59) + "}"},
		{`{"anyOf":[` + joined(MaxAlternatives, func(i int) string {
			return `{"properties":{"id":{"type":"integer"},"tag":{"const":` + name(i) + `}},"required":["id","tag"]}`
		}) + `]}`, "{\n  \"id\": 12,\n  \"tag\": " + name(MaxAlternatives-1) + "\n}"},
	} {
		g, err := JSONSchema([]byte(c.schema))
		if err != nil || !accepts(g, c.document) {
			t.Errorf("%.80s does not accept %.80s: %v", c.schema, c.document, err)
		}
	}
}

func TestACountPast64BitsIsNoLimit(t *testing.T) {
	if !accepts(must(t)(JSONSchema([]byte(`{"maxLength":10000000000000000000}`))), `"abc"`) {
		t.Error("a short string is refused")
	}
}

var hugeCount = regexp.MustCompile(`"m(in|ax)(Length|Items|Properties)"\s*:\s*(\d{19}|[\d.]+[eE])`)

func FuzzJSONSchema(f *testing.F) {
	for _, c := range schemaCases {
		f.Add(c.schema)
	}
	for schema := range refusals {
		if len(schema) < 1000 {
			f.Add(schema)
		}
	}
	f.Fuzz(func(t *testing.T, schema string) {
		capped(t, schema, func() {
			g, err := JSONSchema([]byte(schema))
			if err != nil {
				if strings.Contains(err.Error(), "\n") {
					t.Fatalf("the error %q is not one line", err)
				}
				return
			}
			// The validator is stricter about annotations, and a count past 63 bits overflows in it.
			if _, err := validator(schema); err != nil || hugeCount.MatchString(schema) {
				schema = "{}"
			}
			checkWalks(t, smallVocabulary(), schema, g, 2)
		})
	})
}

// BenchmarkRefusal reports the slowest refusal.
func BenchmarkRefusal(b *testing.B) {
	var slowest float64
	for b.Loop() {
		for schema := range refusals {
			start := b.Elapsed()
			_, _ = JSONSchema([]byte(schema))
			slowest = max(slowest, (b.Elapsed() - start).Seconds())
		}
	}
	b.ReportMetric(1000*slowest, "slowest-ms")
}
