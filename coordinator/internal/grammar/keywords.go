package grammar

import (
	"slices"
	"strings"
)

// assertions has the keywords that say what is valid, in any draft, whether they are enforced or not.
var assertions = strings.Fields(`type enum const format allOf anyOf oneOf not if then else $ref $dynamicRef $recursiveRef
	minLength maxLength pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf divisibleBy
	items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems contains minContains maxContains
	properties patternProperties additionalProperties unevaluatedProperties propertyNames required minProperties maxProperties
	dependencies dependentRequired dependentSchemas extends disallow`)

// isAnnotation reports whether a keyword says nothing about what is valid. Generators pass on any that a programmer
// makes up, and validators skip them. One that is an assertion but for its case or its underscores is a mistake.
func isAnnotation(keyword string) bool {
	plain := strings.ReplaceAll(keyword, "_", "")
	return !slices.ContainsFunc(assertions, func(known string) bool { return strings.EqualFold(known, plain) })
}

func (p *schemaParser) schemaOfTypes(parent *schema, place string, allowed types) *schema {
	s := p.newSchema(parent, place)
	s.constrains = true
	s.typed = true
	s.types = allowed
	return s
}

// negation reads the forms of "not" that generators write: of everything, or of some types.
func (f field) negation() *schema {
	negated := f.schema()
	for _, keyword := range f.names {
		if keyword != "type" && (keyword == "nullable" || !isAnnotation(keyword)) {
			f.parser.refuse(f.s, `the keyword "not" is supported only around a "type"`)
		}
	}
	if negated.types&numberType == integerType {
		f.parser.refuse(f.s, `the keyword "not" is not supported around "integer"`)
	}
	return f.parser.schemaOfTypes(f.s, f.keyword, anyType&^negated.types)
}

// hasReferences reports whether a value has a "$ref" anywhere in it.
func (p *schemaParser) hasReferences(v *value) bool {
	if !p.spend(1) || v.members["$ref"] != nil {
		return true
	}
	return slices.ContainsFunc(v.items, p.hasReferences) || slices.ContainsFunc(v.names, func(name string) bool { return p.hasReferences(v.members[name]) })
}
