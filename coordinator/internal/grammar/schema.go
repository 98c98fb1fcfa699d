package grammar

import (
	"math/big"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A schema is one JSON Schema object, with its keywords checked.
type schema struct {
	id     int
	parent *schema
	place  string // in the parent, as a JSON pointer

	allOf, anyOf, oneOf []*schema // allOf includes $ref's target

	// orNull is set if OpenAPI's "nullable" lets a value be null, whatever the other keywords say.
	orNull *schema

	constrains bool  // it has some of the keywords below
	types      types // that "type" allows
	typed      bool  // it has "type"
	hinted     types // that its other keywords are about
	enums      []enum

	length, items, members bounds
	automata               []automaton
	format                 string

	lower, upper []limit
	multipleOf   *big.Rat

	prefix      []*schema
	rest        *schema
	uniqueItems bool

	names         []string
	properties    map[string]*schema
	required      []string
	additional    *schema
	propertyNames *schema
	patterned     *patternProperty
}

type bounds struct{ least, most int }

var noBounds = bounds{0, Unbounded}

func (b bounds) and(other bounds) bounds {
	return bounds{max(b.least, other.least), min(b.most, other.most)}
}

type limit struct {
	value     *big.Rat
	exclusive bool
}

type enum struct {
	values []*value
	keys   []string // of each value
	has    map[string]bool
}

type patternProperty struct {
	names  automaton
	schema *schema
}

// A schemaParser reads the schemas of one document, each of them once.
type schemaParser struct {
	*budget
	patterns *patternCache
	document *value
	parsed   map[*value]*schema
	lastID   int
}

func newSchemaParser(cost *budget, patterns *patternCache, document *value) *schemaParser {
	return &schemaParser{budget: cost, patterns: patterns, document: document, parsed: map[*value]*schema{}}
}

func (p *schemaParser) newSchema(parent *schema, place string) *schema {
	p.spend(5)
	p.lastID++
	return &schema{id: p.lastID, parent: parent, place: place, types: anyType, length: noBounds, items: noBounds, members: noBounds}
}

func (s *schema) path() string {
	if s.parent == nil {
		return s.place
	}
	return s.parent.path() + "/" + s.place
}

func (p *schemaParser) parse(v *value, parent *schema, place string) *schema {
	if s := p.parsed[v]; s != nil {
		return s
	}
	s := p.newSchema(parent, place)
	p.parsed[v] = s
	switch {
	case p.err != nil:
	case v.kind == booleanType && v.text == "false":
		s.constrains, s.typed, s.types = true, true, 0
	case v.kind == objectType:
		for _, keyword := range v.names {
			p.parseKeyword(field{p, s, keyword, v.members[keyword]}, v)
		}
	case v.kind != booleanType:
		p.refuse(s, "a schema must be an object or a boolean")
	}
	return s
}

// A field is a keyword of a schema with its value. Its methods refuse a value of the wrong form.
type field struct {
	parser *schemaParser
	s      *schema

	keyword string
	*value
}

func (p *schemaParser) parseKeyword(f field, object *value) {
	s := f.s
	switch {
	case f.keyword == "nullable" && f.text == "true":
		s.orNull = p.schemaOfTypes(s, f.keyword, nullType)
	case f.keyword == "not":
		s.allOf = append(s.allOf, f.negation())
	case f.keyword == "$id" && object != p.document && p.hasReferences(object):
		p.refuse(s, `"$id" is not supported around a "$ref"`)
	case f.keyword == "$ref":
		s.allOf = append(s.allOf, f.reference()...)
	case f.keyword == "allOf":
		s.allOf = append(s.allOf, f.schemas()...)
	case f.keyword == "anyOf":
		s.anyOf = f.schemas()
	case f.keyword == "oneOf":
		s.oneOf = f.schemas()
	case f.parseGeneral(), f.parseString(), f.parseNumber(object), f.parseArray(object), f.parseObject():
		s.constrains = true
	case !isAnnotation(f.keyword):
		p.refuse(s, "the keyword %.60q is not supported", f.keyword)
	}
}

func (f field) parseGeneral() bool {
	switch f.keyword {
	case "type":
		names := f.items
		if f.kind != arrayType {
			names = []*value{f.value}
		}
		f.s.types, f.s.typed = 0, true
		for _, name := range names {
			f.need(name.kind == stringType && typeNames[name.text] != 0, "object, array, string, integer, number, boolean or null")
			f.s.types |= typeNames[name.text]
		}
	case "const":
		f.addEnum([]*value{f.value})
	case "enum":
		f.need(f.kind == arrayType, "a list")
		f.addEnum(f.items)
	case "format": // it is checked if strings are generated, as it says nothing of other types
		f.need(f.kind == stringType, "a string")
		if f.s.format = f.text; formats[f.text] != "" {
			f.s.hinted |= stringType
		}
	default:
		return false
	}
	return true
}

func (f field) addEnum(values []*value) {
	e := enum{has: map[string]bool{}}
	for _, v := range values {
		f.need(v.kind&numberType == 0 || v.number != nil, "numbers of a usual size")
		if !f.parser.spend(2 + v.size/16) {
			return
		}
		if key := v.key(); !e.has[key] {
			e.values, e.keys, e.has[key] = append(e.values, v), append(e.keys, key), true
		}
	}
	f.s.enums = append(f.s.enums, e)
}

func (f field) parseString() bool {
	switch f.keyword {
	case "minLength":
		f.s.length.least = max(f.s.length.least, f.count())
	case "maxLength":
		f.s.length.most = min(f.s.length.most, f.count())
	case "pattern":
		f.need(f.kind == stringType, "a string")
		f.addPattern()
	default:
		return false
	}
	f.s.hinted |= stringType
	return true
}

// lengthCheck is a look-ahead with which a pattern bounds its text's length, as zod's for a host name does.
var lengthCheck = regexp.MustCompile(`^\^\(\?=\.\{(\d{1,6}),(\d{1,6})\}(?:\\\.\?)?\$\)`)

// addPattern turns a check of the length into bounds, since as an automaton it would multiply the pattern's states.
func (f field) addPattern() {
	pattern := f.text
	if check := lengthCheck.FindStringSubmatch(pattern); check != nil {
		least, _ := strconv.Atoi(check[1])
		most, _ := strconv.Atoi(check[2])
		f.s.length = f.s.length.and(bounds{least, most})
		pattern = `^(?=.*$)` + pattern[len(check[0]):]
	}
	f.s.automata = append(f.s.automata, f.pattern(pattern))
}

func (f field) parseNumber(object *value) bool {
	// In draft 4 and OpenAPI 3.0, the exclusive keywords are flags beside the others.
	isSet := func(flag string) bool { return object.members[flag] != nil && object.members[flag].text == "true" }
	if f.kind == booleanType && (f.keyword == "exclusiveMinimum" || f.keyword == "exclusiveMaximum") {
		return true
	}
	switch f.keyword {
	case "minimum", "exclusiveMinimum":
		f.s.lower = append(f.s.lower, limit{f.number, f.keyword != "minimum" || isSet("exclusiveMinimum")})
	case "maximum", "exclusiveMaximum":
		f.s.upper = append(f.s.upper, limit{f.number, f.keyword != "maximum" || isSet("exclusiveMaximum")})
	case "multipleOf":
		f.need(f.number != nil && f.number.Sign() > 0, "a number above 0")
		f.s.multipleOf = f.number
	default:
		return false
	}
	f.need(f.number != nil && isFloat64(f.number), "a number in the range of a 64-bit float")
	f.s.hinted |= numberType
	return true
}

func (f field) parseArray(object *value) bool {
	switch {
	case f.keyword == "minItems":
		f.s.items.least = f.count()
	case f.keyword == "maxItems":
		f.s.items.most = f.count()
	case f.keyword == "uniqueItems":
		f.need(f.kind == booleanType, "true or false")
		f.s.uniqueItems = f.text == "true"
	case f.keyword == "prefixItems", f.keyword == "items" && f.kind == arrayType: // the latter is draft 7's form
		f.need(f.s.prefix == nil, "the only list of item schemas")
		if f.kind != arrayType || len(f.items) > 0 {
			f.s.prefix = f.schemas()
		}
	case f.keyword == "items":
		f.s.rest = f.schema()
	case f.keyword == "additionalItems":
		// It means nothing unless "items" is a list.
		if items := object.members["items"]; items != nil && items.kind == arrayType {
			f.s.rest = f.schema()
		}
	default:
		return false
	}
	f.s.hinted |= arrayType
	return true
}

func (f field) parseObject() bool {
	switch f.keyword {
	case "minProperties":
		f.s.members.least = f.count()
	case "maxProperties":
		f.s.members.most = f.count()
	case "additionalProperties":
		f.s.additional = f.schema()
	case "propertyNames":
		f.s.propertyNames = f.schema()
	case "required":
		f.need(f.kind == arrayType, "a list of names")
		for _, name := range f.items {
			f.need(name.kind == stringType, "a list of names")
			f.s.required = append(f.s.required, name.text)
		}
	case "properties":
		f.need(f.kind == objectType, "an object")
		f.s.names, f.s.properties = f.names, map[string]*schema{}
		for _, name := range f.names {
			f.s.properties[name] = f.parser.parse(f.members[name], f.s, "properties/"+name)
		}
	case "patternProperties":
		f.need(f.kind == objectType && len(f.names) <= 1, "an object with one pattern")
		for _, pattern := range f.names {
			f.s.patterned = &patternProperty{f.pattern(pattern), f.parser.parse(f.members[pattern], f.s, "patternProperties/"+pattern)}
		}
	default:
		return false
	}
	f.s.hinted |= objectType
	return true
}

func (f field) need(ok bool, what string) {
	if !ok {
		f.parser.refuse(f.s, "%q must be %s", f.keyword, what)
	}
}

func (f field) count() int {
	ok := f.kind == integerType && f.number.Sign() >= 0
	if f.need(ok, "a whole number, 0 or more"); !ok {
		return 0
	}
	n, _ := f.number.Float64()
	return int(min(n, Unbounded))
}

func (f field) schema() *schema { return f.parser.parse(f.value, f.s, f.keyword) }

func (f field) schemas() (list []*schema) {
	f.need(len(f.items) > 0, "a list of schemas that is not empty")
	for i, item := range f.items {
		list = append(list, f.parser.parse(item, f.s, f.keyword+"/"+strconv.Itoa(i)))
	}
	return list
}

func (f field) pattern(pattern string) automaton {
	a, err := f.parser.patterns.compile(pattern, true)
	if err != nil {
		f.parser.refuse(f.s, "%q: %v", f.keyword, err)
	}
	return a
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// reference returns the target of a $ref, or nothing after refusing it. Nothing is ever fetched.
func (f field) reference() []*schema {
	pointer, err := url.PathUnescape(f.text)
	if f.kind != stringType || err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") {
		f.need(false, `a pointer into this schema, such as "#/$defs/name"`)
		return nil
	}
	target := f.parser.document
	for _, step := range strings.Split(pointer, "/")[1:] {
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(target.items) {
			target = target.items[i]
		} else if target = target.members[pointerEscapes.Replace(step)]; target == nil {
			f.parser.refuse(f.s, `"$ref" points to %.100q, which does not exist`, f.text)
			return nil
		}
	}
	return []*schema{f.parser.parse(target, nil, pointer)}
}
