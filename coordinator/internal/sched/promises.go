package sched

import (
	"fmt"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
)

// promises counts, by the key of the page before it, the running sequences that will leave a place to resume from.
// A class that cannot resume from every page makes them, so that a burst of prompts computes what they share only once.
type promises map[pages.Key]int

// make replaces a sequence's marks, which are rising depths.
func (p promises) make(q *Sequence, marks []int) {
	p.end(q, len(q.marks))
	q.marks = marks
	for _, depth := range marks {
		p[q.checkpointKey(depth)]++
	}
}

// pass ends the promises for the marks that a sequence has computed.
func (p promises) pass(q *Sequence) { p.end(q, serving(q.marks, q.computed)+1) }

// end takes back the first n promises of a sequence.
func (p promises) end(q *Sequence, n int) {
	for _, depth := range q.marks[:n] {
		key := q.checkpointKey(depth)
		p[key]--
		if p[key] == 0 {
			delete(p, key)
		}
	}
	q.marks = q.marks[n:]
}

// deepest is the greatest promised depth that a waiting sequence could use, or zero. Its KV pages go as far as reach.
func (p promises) deepest(q *Sequence, reach int) (deepest int) {
	for _, position := range append(q.forks(), reach*arch.PageTokens) {
		if depth := q.depthBefore(position); depth > deepest && depth <= q.reusablePages() && p[q.checkpointKey(depth)] > 0 {
			deepest = depth
		}
	}
	return deepest
}

func (p promises) check(running []*Sequence) error {
	marks := 0
	for _, q := range running {
		marks += len(q.marks)
	}
	for _, n := range p {
		marks -= n
	}
	if marks != 0 {
		return fmt.Errorf("there are %d more marks than promises", marks)
	}
	return nil
}
