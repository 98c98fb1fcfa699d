package grammar

import (
	"slices"
	"strconv"
)

// A branch is one way to satisfy a schema, with $ref, allOf, anyOf and oneOf worked out.
type branch struct {
	parts  []*schema // whose own keywords must all hold
	chosen []choice  // a oneOf's other options must all fail
	forced []string  // optional properties that are generated always, to make them fail
}

type choice struct {
	owner  *schema
	option int
}

// A resolver works out the branches of schemas.
type resolver struct{ *budget }

// branches returns the ways to satisfy all of some schemas, of which any may be nil.
func (r resolver) branches(schemas []*schema) []branch {
	list := []branch{{}}
	for _, s := range schemas {
		if s != nil {
			list = r.narrow(list, s, nil)
		}
	}
	return list
}

// narrow returns the ways to satisfy both one of list and s. It came to s through the schemas in path.
func (r resolver) narrow(list []branch, s *schema, path []*schema) []branch {
	if slices.Contains(path, s) {
		r.refuse(s, `"$ref" leads back here with no object or array between`)
	}
	if !r.spend(1 + len(path)/16) {
		return nil
	}
	path = append(path, s)
	if s.orNull == nil {
		return r.narrowByKeywords(list, s, path)
	}
	union := slices.Concat(r.narrowByKeywords(list, s, path), r.narrow(list, s.orNull, path))
	if len(union) > MaxAlternatives {
		r.refuse(s, `"nullable" gives one value over %d alternatives`, MaxAlternatives)
		return nil
	}
	return union
}

func (r resolver) narrowByKeywords(list []branch, s *schema, path []*schema) []branch {
	if s.constrains {
		list = r.extend(list, func(b *branch) {
			if !slices.Contains(b.parts, s) {
				b.parts = append(slices.Clip(b.parts), s)
			}
		})
	}
	for _, part := range s.allOf {
		list = r.narrow(list, part, path)
	}
	for i, options := range [][]*schema{s.anyOf, s.oneOf} {
		if options == nil {
			continue
		}
		var union []branch
		for j, option := range options {
			narrowed := r.narrow(list, option, path)
			if exclusive := i == 1; exclusive {
				narrowed = r.extend(narrowed, func(b *branch) { b.chosen = append(slices.Clip(b.chosen), choice{s, j}) })
			}
			if union = append(union, narrowed...); len(union) > MaxAlternatives {
				r.refuse(s, `"anyOf" and "oneOf" give one value over %d alternatives`, MaxAlternatives)
				return nil
			}
		}
		list = union
	}
	return list
}

func (r resolver) extend(list []branch, change func(*branch)) []branch {
	list = slices.Clone(list)
	for i := range list {
		r.spend(1 + (len(list[i].parts)+len(list[i].chosen))/8)
		change(&list[i])
	}
	return list
}

// types returns the types that are valid.
func (b branch) types() types {
	allowed := anyType
	for _, s := range b.parts {
		allowed &= s.types
	}
	return allowed
}

// generatedTypes is narrower: a schema with "properties" and no "type" is taken to mean an object, and so on.
func (b branch) generatedTypes() types {
	var hinted types
	for _, s := range b.parts {
		if s.typed {
			return b.types()
		}
		hinted |= s.hinted
	}
	if hinted == 0 {
		return anyType
	}
	return hinted
}

// excludeRivals makes a oneOf into an anyOf, by proving that nothing generated for one option satisfies another.
func (r resolver) excludeRivals(b branch) branch {
	for _, chosen := range b.chosen {
		for i, option := range chosen.owner.oneOf {
			if i == chosen.option {
				continue
			}
			for _, rival := range r.branches([]*schema{option}) {
				if !r.excludes(&b, rival, 0) {
					r.refuse(chosen.owner, `"oneOf" is enforced only where its options differ in type, or in a constant `+
						`or a required property, and %d and %d do not: use "anyOf"`, chosen.option, i)
				}
			}
		}
	}
	return b
}

const maxProofDepth = 3

// excludes reports whether all that b generates is invalid under rival. At depth 0 it may add to b.forced.
func (r resolver) excludes(b *branch, rival branch, depth int) bool {
	if !r.spend(1 + len(b.parts)*len(rival.parts)) {
		return false
	}
	for _, s := range b.parts {
		if len(s.enums) > 0 {
			return r.excludesAll(s.enums[0], rival)
		}
	}
	shared := b.generatedTypes() & rival.types()
	if shared != objectType || depth == maxProofDepth {
		return shared == 0
	}
	ours, theirs := r.objectShape(*b), r.objectShape(rival)
	for name := range theirs.required {
		if !ours.declared[name] && !ours.open {
			return true
		}
	}
	tag := -1
	for i, name := range ours.names {
		if !r.propertyExcludes(*b, rival, name, depth+1) {
			continue
		}
		if ours.required[name] || theirs.required[name] {
			return true
		}
		if tag < 0 && theirs.declared[name] {
			tag = i
		}
	}
	if tag < 0 || depth > 0 {
		return false
	}
	b.forced = append(slices.Clip(b.forced), ours.names[tag])
	return true
}

func (r resolver) excludesAll(e enum, rival branch) bool {
	for i, v := range e.values {
		lacksIt := func(s *schema) bool { return len(s.enums) > 0 && !s.enums[0].has[e.keys[i]] }
		if !r.spend(1+len(rival.parts)*v.size/4096) || v.kind&rival.types() != 0 && !slices.ContainsFunc(rival.parts, lacksIt) {
			return false
		}
	}
	return true
}

func (r resolver) propertyExcludes(b, rival branch, name string, depth int) bool {
	r.spend((len(b.parts) + len(rival.parts)) * (len(name) / 4096))
	theirs := r.branches(rival.property(name))
	for _, ours := range r.branches(b.property(name)) {
		if slices.ContainsFunc(theirs, func(other branch) bool { return !r.excludes(&ours, other, depth) }) {
			return false
		}
	}
	return true
}

// property returns the schemas that a property's value must satisfy, patternProperties aside.
func (b branch) property(name string) (schemas []*schema) {
	for _, s := range b.parts {
		if declared := s.properties[name]; declared != nil {
			schemas = append(schemas, declared)
		} else if s.patterned == nil {
			schemas = append(schemas, s.additional)
		}
	}
	return schemas
}

// key tells branches apart.
func (b branch) key() string {
	var key []byte
	for _, s := range b.parts {
		key = append(strconv.AppendInt(key, int64(s.id), 36), ' ')
	}
	for _, name := range b.forced {
		key = strconv.AppendQuote(key, name)
	}
	return string(key)
}

// objectShape is what all the parts of a branch say of an object's names.
type objectShape struct {
	names              []string
	declared, required map[string]bool
	open               bool // other names are generated too
	count              bounds
}

func (r resolver) objectShape(b branch) objectShape {
	shape := objectShape{declared: map[string]bool{}, required: map[string]bool{}, count: noBounds}
	var names, required []string
	listed := false
	for _, s := range b.parts {
		if !r.spend(1 + len(s.names) + len(s.required) + textWork(s.names) + textWork(s.required)) {
			break
		}
		names, required = append(names, s.names...), append(required, s.required...)
		shape.count = shape.count.and(s.members)
		shape.open = shape.open || s.additional != nil && s.additional.types != 0 || s.patterned != nil
		listed = listed || s.properties != nil
	}
	r.spend(textWork(b.forced))
	shape.open = shape.open || !listed
	for _, name := range slices.Concat(required, b.forced) {
		shape.required[name] = true
	}
	for _, name := range slices.Concat(names, required) {
		if !shape.declared[name] {
			shape.names, shape.declared[name] = append(shape.names, name), true
		}
	}
	return shape
}
