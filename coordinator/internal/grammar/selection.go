package grammar

// A selection matches entries with a separator between them. Required entries keep their order, and each optional
// one may come once, anywhere. Extra entries may follow the last required one.
//
// There is a state for each subset of the optional entries, so its nodes are made as they are reached.
type selection struct {
	required, optional []*node
	// extra is nothing if there are no extra entries.
	extra *node
	count bounds

	separator *node
	// optionalFirst has the bytes that any optional entry begins with.
	optionalFirst byteSet
	hash          uint64
}

// progress is how far a text has come in a selection.
type progress struct {
	required int
	// taken counts the entries, but only as far as the selection's bounds tell counts apart.
	taken int
	// used has a bit for each optional entry. It is a string so that a node can hold it as its text.
	used string
}

func (p progress) has(i int) bool { return p.used[i/8]&(1<<(i%8)) != 0 }

func (p progress) with(i int) progress {
	used := []byte(p.used)
	used[i/8] |= 1 << (i % 8)
	p.used = string(used)
	return p
}

func (s *selection) add(entry *node, isRequired bool) {
	switch {
	case isRequired:
		s.required = append(s.required, entry)
	case entry != nothing:
		s.optional = append(s.optional, entry)
	}
}

func (s *selection) in(b brackets) *node { return b.enclose(s.joinedBy(comma)) }

// joinedBy matches one or more entries, and reports whether there may also be none.
func (s *selection) joinedBy(separator *node) (entries *node, mayBeEmpty bool) {
	s.separator = separator
	s.hash = hashOf([5]uint64{separator.hash, s.extra.hash, uint64(s.count.least), uint64(s.count.most), uint64(len(s.required))})
	for _, entry := range s.required {
		if entry == nothing {
			return nothing, false
		}
		s.hash = mix(entryNode, s.hash, entry.hash)
	}
	for _, entry := range s.optional {
		s.hash = mix(entryNode, s.hash, entry.hash)
		s.optionalFirst.addAll(&entry.first)
	}
	available := len(s.required) + len(s.optional)
	if s.extra != nothing {
		available++
	}
	if available < s.count.least || len(s.required) > s.count.most {
		return nothing, false
	}
	start := progress{used: string(make([]byte, (len(s.optional)+7)/8))}
	return s.node(entryNode, start), s.mayStop(start)
}

func (s *selection) mayStop(p progress) bool {
	return p.required == len(s.required) && p.taken >= s.count.least
}

// hasRoom reports whether another entry leaves room for the required ones.
func (s *selection) hasRoom(p progress) bool {
	return p.taken+len(s.required)-p.required < s.count.most
}

// takesExtra counts all extra entries as one towards the least count, since their names may repeat.
func (s *selection) takesExtra(p progress) bool {
	return p.required == len(s.required) && p.taken+1 >= s.count.least && s.hasRoom(p)
}

// first returns the bytes that the next entry may begin with.
func (s *selection) first(p progress) (first byteSet) {
	for i := 0; i < len(s.optional) && first != s.optionalFirst && s.hasRoom(p); i++ {
		if !p.has(i) {
			first.addAll(&s.optional[i].first)
		}
	}
	if p.required < len(s.required) {
		first.addAll(&s.required[p.required].first)
	}
	if s.takesExtra(p) {
		first.addAll(&s.extra.first)
	}
	return first
}

// node returns an entryNode, which is the next entry and all after it, or a sequelNode, which is all after an entry.
func (s *selection) node(k kind, p progress) *node {
	if s.count.most == Unbounded {
		p.taken = min(p.taken, s.count.least)
	}
	first := s.first(p)
	mayStop := k == sequelNode && s.mayStop(p)
	switch {
	case first == byteSet{} && mayStop:
		return empty
	case first == byteSet{}:
		return nothing
	case k == sequelNode && s.separator != empty:
		first = s.separator.first
	}
	return &node{
		kind: k, rule: s, state: int32(p.required), least: int32(p.taken), text: p.used, first: first, nullable: mayStop,
		hash: hashOf([5]uint64{uint64(k), s.hash, uint64(p.required), uint64(p.taken), hashOf(p.used)}),
	}
}

func (d *deriver) deriveSelection(n, rest *node) {
	s := n.rule.(*selection)
	p := progress{required: int(n.state), taken: int(n.least), used: n.text}
	if n.kind == sequelNode && s.separator != empty {
		d.derive(s.separator, d.pair(d.own(s.node(entryNode, p)), rest))
		return
	}
	take := func(entry *node, next progress) {
		next.taken++
		d.work += 1 + len(s.optional)/32
		d.derive(entry, d.pair(d.own(s.node(sequelNode, next)), rest))
	}
	if p.required < len(s.required) && d.enters(s.required[p.required]) {
		take(s.required[p.required], progress{p.required + 1, p.taken, p.used})
	}
	for i := 0; i < len(s.optional) && s.hasRoom(p); i++ {
		if !p.has(i) && d.enters(s.optional[i]) {
			take(s.optional[i], p.with(i))
		}
	}
	if s.takesExtra(p) && d.enters(s.extra) {
		take(s.extra, p)
	}
}
