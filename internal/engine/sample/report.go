package sample

import (
	"cmp"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/wire"
)

// method is how a row's token is found. It depends on the row alone, never on the layout.
type method int

const (
	given     method = iota
	greedy           // each rank reports its best token
	race             // at a temperature, with no cut: each rank reports its winner, see scratch.race
	shortlist        // with top_k: each rank reports its k best and the ties with its last
	nucleus          // with top_p or min_p alone, which can keep any number of tokens: each rank reports its logits
)

const (
	// minTemperature is where vLLM too starts to draw.
	minTemperature = 1e-5
	// maxShortlist is where sorting candidates starts to cost more than sending the logits.
	maxShortlist = 1024
)

func (s *Sampler) method(row *Row) method {
	switch p := row.Params; {
	case row.Given != Draw:
		return given
	case !(p.Temperature >= minTemperature):
		return greedy
	case cutsAtK(p, s.whole.ids.Len()) && p.TopK <= maxShortlist:
		return shortlist
	case cutsAtK(p, s.whole.ids.Len()) || cutsAtP(p) || p.MinP > 0:
		return nucleus
	}
	return race
}

func cutsAtK(p *wire.Params, vocab int) bool { return 0 < p.TopK && p.TopK < vocab }

func cutsAtP(p *wire.Params) bool { return 0 < p.TopP && p.TopP < 1 }

// logitScale multiplies logits. It stays above zero, so that a masked token's product is not NaN.
func logitScale(p *wire.Params) float32 { return 1 / min(p.Temperature, 1e30) }

func (r *Row) scored() bool { return r.Given != Draw || r.Logprobs >= 0 }

// The sections of one rank's report on one row, in order.
const (
	maxesSection = iota // of each slice's raw logits
	sumsSection         // of their exponentials, from that maximum
	topSection          // entries: the likeliest raw logits
	tokenSection        // entries or logits, as the method says
	sections
)

func (s *Sampler) sectionSizes(p *peer, i int) (sizes [sections]int) {
	row, n := &s.rows[i], p.ids.Len()
	if row.scored() {
		sizes[maxesSection], sizes[sumsSection] = len(p.slices), len(p.slices)
		sizes[topSection] = min(max(row.Logprobs, 0), n) * entryFloats
	}
	switch s.method(row) {
	case given, greedy, race:
		sizes[tokenSection] = entryFloats
	case shortlist:
		sizes[tokenSection] = (1 + min(row.Params.TopK, n)) * entryFloats
	case nucleus:
		if p != &s.peers[len(s.peers)-1] {
			sizes[tokenSection] = n
		}
	}
	return sizes
}

func (s *Sampler) sections(p *peer, row int) (report [sections][]float32) {
	rest := p.reports[p.starts[row]:]
	for i, n := range s.sectionSizes(p, row) {
		report[i], rest = rest[:n], rest[n:]
	}
	return report
}

// entry is a token in a report. Ids and counts are below 2²⁴, so they travel as floats unharmed.
type entry struct {
	id    int
	logit float32 // what it is ranked by
	raw   float32
	extra float32 // in a race, its noise; otherwise a number of tokens
}

const (
	entryFloats = 4
	noToken     = -1
)

var (
	minusInfinity = float32(math.Inf(-1))
	nothing       = entry{id: noToken, logit: minusInfinity}
)

// putEntries pads the section with nothing.
func putEntries(section []float32, entries ...entry) {
	for i := range len(section) / entryFloats {
		e := nothing
		if i < len(entries) {
			e = entries[i]
		}
		*(*[entryFloats]float32)(section[i*entryFloats:]) = [...]float32{float32(e.id), e.logit, e.raw, e.extra}
	}
}

func firstEntry(section []float32) entry {
	return entry{int(section[0]), section[1], section[2], section[3]}
}

func appendEntries(entries []entry, section []float32) []entry {
	for ; len(section) > 0 && section[0] != noToken; section = section[entryFloats:] {
		entries = append(entries, firstEntry(section))
	}
	return entries
}

// report writes this rank's report on a row.
func (s *Sampler) report(i, thread int) {
	w, row, raw, own := &s.scratch[thread], &s.rows[i], s.raw(i), &s.self.run
	report, method := s.sections(s.self, i), s.method(row)
	if row.scored() {
		v := w.survey(own, raw, raw)
		copy(report[maxesSection], v.maxes)
		for slice := range own.slices {
			report[sumsSection][slice] = v.weigh(w.weights, slice, v.maxes[slice], 1)
		}
		putEntries(report[topSection], w.top(v, len(report[topSection])/entryFloats)...)
		if method == given {
			putEntries(report[tokenSection], entry{extra: float32(v.countAhead(s.givenLogits[i], int(row.Given)))})
			return
		}
	}
	if method == nucleus {
		copy(report[tokenSection], raw)
		return
	}
	switch v := w.survey(own, raw, w.adjust(row, own.ids, raw)); method {
	case greedy:
		putEntries(report[tokenSection], v.best())
	case race:
		putEntries(report[tokenSection], w.race(v, row))
	case shortlist:
		listed, ties := w.shortlist(v, row)
		putEntries(report[tokenSection][:entryFloats], ties)
		putEntries(report[tokenSection][entryFloats:], listed...)
	}
}

// decide answers a row from all ranks' reports.
func (s *Sampler) decide(i, thread int) {
	w, row := &s.scratch[thread], &s.rows[i]
	var token wire.Token
	var chosen entry
	switch method := s.method(row); method {
	case given:
		chosen, token.Rank = entry{id: int(row.Given), raw: s.givenLogits[i]}, 1
		for p := range s.peers {
			token.Rank += int32(firstEntry(s.sections(&s.peers[p], i)[tokenSection]).extra)
		}
	case greedy, race:
		chosen = s.winner(i, method)
	case shortlist:
		chosen = s.drawFromShortlists(w, i)
	case nucleus:
		chosen = s.drawFromLogits(w, i)
	}
	if chosen.id == noToken {
		chosen = entry{id: row.firstAllowed(s.whole.ids.Len()), raw: minusInfinity}
	}
	token.ID = int32(chosen.id)
	if row.scored() {
		s.score(w, i, &token, chosen.raw)
	}
	s.tokens[i] = token
}

func (s *Sampler) winner(row int, m method) entry {
	var scale float32 = 1
	if m == race {
		scale = logitScale(s.rows[row].Params)
	}
	best := nothing
	for p := range s.peers {
		if e := firstEntry(s.sections(&s.peers[p], row)[tokenSection]); e.pace(scale) > best.pace(scale) {
			best = e
		}
	}
	return best
}

func (s *Sampler) drawFromShortlists(w *scratch, i int) entry {
	row := &s.rows[i]
	listed := s.merge(w, i, tokenSection, entryFloats)
	k, ties := min(row.Params.TopK, len(listed)), nothing
	if k == 0 {
		return nothing
	}
	for _, e := range listed[k:] {
		if e.extra = 1; e.logit == listed[k-1].logit {
			ties = row.joinTies(ties, e)
		}
	}
	for p := range s.peers {
		if e := firstEntry(s.sections(&s.peers[p], i)[tokenSection]); e.logit == listed[k-1].logit {
			ties = row.joinTies(ties, e)
		}
	}
	return w.drawListed(row, listed[:k], ties)
}

// merge sorts together all ranks' entries of a section, from an offset on.
func (s *Sampler) merge(w *scratch, row, section, offset int) []entry {
	w.merged = w.merged[:0]
	for p := range s.peers {
		w.merged = appendEntries(w.merged, s.sections(&s.peers[p], row)[section][offset:])
	}
	slices.SortFunc(w.merged, func(a, b entry) int { return cmp.Or(cmp.Compare(b.logit, a.logit), a.id-b.id) })
	return w.merged
}

func (s *Sampler) drawFromLogits(w *scratch, i int) entry {
	logitsOf := func(p *peer) []float32 {
		if p == s.self {
			return s.raw(i)
		}
		return s.sections(p, i)[tokenSection]
	}
	row, logits := &s.rows[i], s.raw(i)
	if len(s.peers) > 1 {
		logits = w.logits
		for p := range s.peers {
			copy(logits[s.peers[p].ids.From:], logitsOf(&s.peers[p]))
		}
	}
	id := w.drawNucleus(w.survey(&s.whole, nil, w.adjust(row, s.whole.ids, logits)), row)
	for p := range s.peers {
		if owner := &s.peers[p]; owner.ids.Has(id) {
			return entry{id: id, raw: logitsOf(owner)[id-owner.ids.From]}
		}
	}
	return nothing
}

// lowestLogprob stands for a probability of zero, as in vLLM's replies.
const lowestLogprob = -9999

func (s *Sampler) score(w *scratch, i int, token *wire.Token, raw float32) {
	for p := range s.peers {
		report, first := s.sections(&s.peers[p], i), s.peers[p].firstSlice
		copy(w.maxes[first:], report[maxesSection])
		copy(w.sums[first:], report[sumsSection])
	}
	largest, sum := joinSlices(w.maxes, w.sums)
	logSum := cpu.Log(sum)
	logprob := func(logit float32) float32 {
		if value := finite(logit) - largest - logSum; value > lowestLogprob {
			return value
		}
		return lowestLogprob
	}
	token.Logprob = logprob(raw)
	top := s.merge(w, i, topSection, 0)
	if n := min(s.rows[i].Logprobs, len(top)); n > 0 {
		token.Top = make([]wire.Candidate, n)
		for j, e := range top[:n] {
			token.Top[j] = wire.Candidate{ID: int32(e.id), Logprob: logprob(e.logit)}
		}
	}
}
