package reply

import (
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
)

// types is a set of JSON's types. It is empty where a schema does not say.
type types uint8

const (
	stringType types = 1 << iota
	numberType
	booleanType
	nullType
	arrayType
	objectType

	anyType = objectType<<1 - 1
)

var typesByName = map[string]types{
	"string": stringType, "number": numberType, "integer": numberType, "boolean": booleanType,
	"null": nullType, "array": arrayType, "object": objectType,
}

func typeOf(value any) types {
	switch value.(type) {
	case string:
		return stringType
	case json.Number:
		return numberType
	case bool:
		return booleanType
	case []any:
		return arrayType
	case map[string]any:
		return objectType
	}
	return nullType
}

// Signature has the types of a tool's parameters, for the formats that write 7 and "7" alike.
// The zero value lets any parameter have any type.
type Signature struct {
	declared map[string]types
	others   types
}

// NewSignature reads a tool's JSON schema, and keeps no part of its text. What it cannot read may have any type.
func NewSignature(schema string) Signature {
	r := schemaReader{known: map[string]types{}, visited: map[string]bool{}}
	decoder := json.NewDecoder(strings.NewReader(schema))
	decoder.UseNumber()
	if decoder.Decode(&r.root) != nil {
		return Signature{}
	}
	s := Signature{declared: map[string]types{}}
	r.addProperties(&s, r.root, 0)
	return s
}

// Bytes returns about the memory that s keeps.
func (s Signature) Bytes() int {
	const mapBytes, entryBytes = 320, 64
	size := mapBytes
	for name := range s.declared {
		size += entryBytes + len(name)
	}
	return size
}

func (s Signature) typesOf(name string) types {
	t, isDeclared := s.declared[name]
	if !isDeclared {
		t = s.others
	}
	if t == 0 {
		return anyType
	}
	return t
}

// maxSchemaDepth bounds a chain of references and unions.
const maxSchemaDepth = 128

// schemaReader follows each reference once for types and once for properties, so its work is linear and cycles end.
type schemaReader struct {
	root    any
	known   map[string]types
	visited map[string]bool
}

func (r *schemaReader) addProperties(s *Signature, schema any, depth int) {
	keywords, _ := schema.(map[string]any)
	if depth > maxSchemaDepth {
		return
	}
	properties, _ := keywords["properties"].(map[string]any)
	for name, property := range properties {
		s.declared[name] |= r.types(property, 0)
	}
	patterns, _ := keywords["patternProperties"].(map[string]any)
	for _, property := range patterns {
		s.others |= r.types(property, 0)
	}
	s.others |= r.types(keywords["additionalProperties"], 0)
	for _, part := range partsOf(keywords) {
		r.addProperties(s, part, depth+1)
	}
	if ref, ok := keywords["$ref"].(string); ok && !r.visited[ref] {
		r.visited[ref] = true
		r.addProperties(s, r.resolve(ref), depth+1)
	}
}

func (r *schemaReader) types(schema any, depth int) types {
	keywords, _ := schema.(map[string]any)
	t := r.keywordTypes(keywords, depth)
	if t != 0 && keywords["nullable"] == true {
		t |= nullType
	}
	return t
}

func (r *schemaReader) keywordTypes(keywords map[string]any, depth int) types {
	t := ownTypes(keywords)
	if t != 0 || depth > maxSchemaDepth {
		return t
	}
	for _, part := range partsOf(keywords) {
		t |= r.types(part, depth+1)
	}
	ref, ok := keywords["$ref"].(string)
	if !ok {
		return t
	}
	if _, isKnown := r.known[ref]; !isKnown {
		r.known[ref] = 0
		r.known[ref] = r.types(r.resolve(ref), depth+1)
	}
	return t | r.known[ref]
}

// ownTypes goes by the narrowest keyword that a schema has.
func ownTypes(keywords map[string]any) (t types) {
	if value, ok := keywords["const"]; ok {
		return typeOf(value)
	}
	if values, ok := keywords["enum"].([]any); ok {
		for _, value := range values {
			t |= typeOf(value)
		}
		return t
	}
	names, isList := keywords["type"].([]any)
	if !isList {
		names = []any{keywords["type"]}
	}
	for _, name := range names {
		text, _ := name.(string)
		t |= typesByName[text]
	}
	return t
}

func partsOf(keywords map[string]any) (parts []any) {
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		list, _ := keywords[keyword].([]any)
		parts = append(parts, list...)
	}
	return parts
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// resolve returns nil unless the reference points into the schema.
func (r *schemaReader) resolve(ref string) any {
	pointer, err := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil
	}
	at := r.root
	for _, step := range steps[1:] {
		object, _ := at.(map[string]any)
		list, _ := at.([]any)
		at = object[pointerEscapes.Replace(step)]
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			at = list[i]
		}
	}
	return at
}
