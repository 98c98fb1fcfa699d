package grammar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// A value is JSON whose objects keep their order, since properties are generated in the order of the schema.
type value struct {
	kind    types
	text    string   // a string's characters, or any other scalar as it was written
	number  *big.Rat // nil if it is too long to compute with
	items   []*value
	names   []string
	members map[string]*value

	// These say what using the value costs before it is used, since a short text such as 1e999 can have a long key.
	size  int // size is about the length of its compact form or its key, whichever is longer.
	nodes int // nodes is the work of building nodes for all the arrays and objects in it.
}

// types is a set of JSON's types.
type types uint8

const (
	objectType types = 1 << iota
	arrayType
	stringType
	integerType
	fractionType // a number that is not an integer
	booleanType
	nullType

	numberType = integerType | fractionType
	anyType    = nullType<<1 - 1
)

var typeNames = map[string]types{
	"object": objectType, "array": arrayType, "string": stringType, "integer": integerType, "number": numberType,
	"boolean": booleanType, "null": nullType,
}

const maxSchemaValues = 30_000

type documentParser struct {
	*json.Decoder
	values int
}

func parseDocument(raw []byte) (*value, error) {
	if !json.Valid(raw) {
		return nil, fmt.Errorf("the schema is not JSON: %w", json.Unmarshal(raw, new(any)))
	}
	p := documentParser{Decoder: json.NewDecoder(bytes.NewReader(raw))}
	p.UseNumber()
	return p.value(0)
}

func (p *documentParser) value(depth int) (*value, error) {
	if p.values++; p.values > maxSchemaValues {
		return nil, fmt.Errorf("the schema has over %d JSON values", maxSchemaValues)
	}
	token, err := p.Token()
	switch token := token.(type) {
	case json.Delim:
		if depth == MaxSchemaDepth {
			return nil, fmt.Errorf("the schema is nested over %d deep", MaxSchemaDepth)
		}
		return p.container(token == '{', depth+1)
	case string:
		return &value{kind: stringType, text: token, size: len(token) + 2}, nil
	case bool:
		return &value{kind: booleanType, text: fmt.Sprint(token), size: len("false")}, nil
	case json.Number:
		return numberValue(string(token)), nil
	}
	return &value{kind: nullType, text: "null", size: len("null")}, err
}

func (p *documentParser) container(isObject bool, depth int) (*value, error) {
	v := &value{kind: arrayType}
	if isObject {
		v = &value{kind: objectType, members: map[string]*value{}}
	}
	for p.More() {
		var key json.Token
		var err error
		if isObject {
			if key, err = p.Token(); err != nil {
				return nil, err
			}
		}
		item, err := p.value(depth)
		if err != nil {
			return nil, err
		}
		name, _ := key.(string)
		v.size += len(name) + item.size + len(`,`)
		v.nodes += 2 + item.nodes
		if item.kind&(arrayType|objectType) != 0 {
			v.nodes += 3
		}
		if !isObject {
			v.items = append(v.items, item)
			continue
		}
		v.nodes += 2
		if v.members[name] == nil {
			v.names = append(v.names, name)
		}
		v.members[name] = item
	}
	_, err := p.Token()
	return v, err
}

func numberValue(text string) *value {
	v := &value{kind: fractionType, text: text, size: len(text)}
	_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	if len(text) <= 400 && len(strings.TrimLeft(exponent, "+-")) <= 3 {
		if v.number, _ = new(big.Rat).SetString(text); v.number.IsInt() {
			v.kind = integerType
		}
		const bitsPerDigit = 3
		v.size = max(v.size, (v.number.Num().BitLen()+v.number.Denom().BitLen())/bitsPerDigit)
	}
	return v
}

// compact is the value as JSON with no white space.
func (v *value) compact() string { return string(v.appendTo(nil, false)) }

// key is the same for values that JSON Schema calls equal.
func (v *value) key() string { return string(v.appendTo(nil, true)) }

func (v *value) appendTo(text []byte, canonical bool) []byte {
	switch {
	case v.kind == stringType:
		return append(text, quoteJSON(v.text)...)
	case v.number != nil && canonical:
		return append(text, v.number.RatString()...)
	case v.kind == arrayType:
		text = append(text, '[')
		for i, item := range v.items {
			if i > 0 {
				text = append(text, ',')
			}
			text = item.appendTo(text, canonical)
		}
		return append(text, ']')
	case v.kind == objectType:
		names := v.names
		if canonical {
			names = slices.Sorted(slices.Values(names))
		}
		text = append(text, '{')
		for i, name := range names {
			if i > 0 {
				text = append(text, ',')
			}
			text = append(text, quoteJSON(name)+":"...)
			text = v.members[name].appendTo(text, canonical)
		}
		return append(text, '}')
	}
	return append(text, v.text...)
}

func quoteJSON(text string) string { return `"` + escapeJSON(text) + `"` }
