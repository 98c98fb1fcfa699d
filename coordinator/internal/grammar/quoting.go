package grammar

import "strings"

// A quoting is the mark that surrounds strings, which then have no escapes, while names are bare. It is empty for JSON.
type quoting string

// quoted spells a string. One that has the mark in it can only be written as JSON.
func (q quoting) quoted(text string) string {
	if q == "" || strings.Contains(text, string(q)) {
		return quoteJSON(text)
	}
	return string(q) + text + string(q)
}

// name spells a property's name. A space within a bare one does no harm.
func (q quoting) name(name string) string {
	isPlain := name != "" && name == strings.TrimSpace(name) && !strings.ContainsAny(strings.ReplaceAll(name, " ", ""), notInBareNames)
	if q != "" && isPlain {
		return name
	}
	return q.quoted(name)
}

// compact spells a value with no white space.
func (q quoting) compact(v *value) string {
	var parts []string
	switch {
	case q == "":
	case v.kind == stringType:
		return q.quoted(v.text)
	case v.kind == arrayType:
		for _, item := range v.items {
			parts = append(parts, q.compact(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case v.kind == objectType:
		for _, name := range v.names {
			parts = append(parts, q.name(name)+":"+q.compact(v.members[name]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	return v.compact()
}

// spelled is compact, with a number as bounded ones are generated.
func (q quoting) spelled(v *value) string {
	if v.number != nil {
		return plainSpelling(v)
	}
	return q.compact(v)
}

// plainSpelling writes a number as bounded ones are generated.
func plainSpelling(v *value) string {
	if v.number == nil {
		return v.compact()
	}
	return v.number.FloatString(fractionDigits(v.number))
}
