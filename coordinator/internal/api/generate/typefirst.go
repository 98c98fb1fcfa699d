package generate

import "slices"

// withTypeFirst makes a tool's schema start with its type. Pydantic sorts the keys, so that "properties" comes first,
// and a small model then takes that word for the name of a parameter.
func withTypeFirst(definition string) string {
	function := withDefaults(functionOf(definition))
	i := indexOfMember(function, "parameters")
	if i < 0 {
		return definition
	}
	schema := withDefaults(function[i][1])
	k := indexOfMember(schema, "type")
	if k <= 0 {
		return definition
	}
	function[i][1] = objectOf(slices.Concat(schema[k:k+1], schema[:k], schema[k+1:]))
	return `{"type":"function","function":` + objectOf(function) + "}"
}

func indexOfMember(members [][2]string, name string) int {
	return slices.IndexFunc(members, func(m [2]string) bool { return m[0] == name })
}
