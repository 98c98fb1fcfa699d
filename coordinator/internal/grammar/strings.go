package grammar

// A stringBuilder makes the nodes of a document's strings.
type stringBuilder struct {
	*budget
	patterns *patternCache
	machines *machineBuilder
	quoting  quoting
	built    map[stringKey]*node
}

// rules returns the automata that a branch's strings must all be in, and the bounds on their length.
func (sb *stringBuilder) rules(b branch) (automata []automaton, length bounds) {
	length = noBounds
	for _, s := range b.parts {
		length, automata = length.and(s.length), append(automata, s.automata...)
		if pattern := formats[s.format]; pattern != "" {
			a, err := sb.patterns.compile(pattern, false)
			if err != nil {
				sb.refuse(s, `"format": %v`, err)
				return nil, length
			}
			automata = append(automata, a)
		}
	}
	return automata, length
}

func (sb *stringBuilder) quoted(b branch) *node {
	automata, length := sb.rules(b)
	// Generators repeat a format's pattern wherever it is used, and intersecting the two is costly.
	key := stringKey{length: length}
	if len(automata) == 0 || len(automata) > len(key.automata) || sb.err != nil {
		return sb.newString(automata, length)
	}
	for i, a := range automata {
		key.automata[i] = &a[0]
	}
	if sb.built[key] == nil {
		sb.built[key] = sb.newString(automata, length)
	}
	return sb.built[key]
}

type stringKey struct {
	automata [2]*automatonState
	length   bounds
}

func (sb *stringBuilder) newString(automata []automaton, length bounds) *node {
	mark, how := quote, asJSON
	if sb.quoting != "" {
		mark, how = literal(string(sb.quoting)), asUTF8
		automata = append(automata, textWithout(string(sb.quoting)))
	} else if len(automata) == 0 {
		how = asAnyJSON
	}
	return sequence(mark, sb.machines.text(intersectAll(sb.budget, automata), how, length.least, length.most), mark)
}
