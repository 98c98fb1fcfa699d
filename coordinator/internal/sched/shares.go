package sched

import (
	"cmp"
	"slices"
)

func precedence(a, b Rank) int {
	return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Request, b.Request), cmp.Compare(a.Index, b.Index))
}

func (q *Sequence) precedes(other *Sequence) bool { return precedence(q.rank, other.rank) < 0 }

// ordered is a list of sequences in order of precedence.
type ordered []*Sequence

func (list ordered) find(q *Sequence) (int, bool) {
	return slices.BinarySearchFunc(list, q, func(a, b *Sequence) int { return precedence(a.rank, b.rank) })
}

func (list *ordered) insert(q *Sequence) {
	i, _ := list.find(q)
	*list = slices.Insert(*list, i, q)
}

func (list *ordered) remove(q *Sequence) (found bool) {
	i, found := list.find(q)
	if found {
		*list = slices.Delete(*list, i, i+1)
	}
	return found
}

// share is one request's part of a group.
type share struct {
	// rank is that of the request, with no index.
	rank    Rank
	running int
	waiting ordered
}

// shares holds a group's sequences by request, so that places can be divided between requests.
type shares struct {
	// running lists the sequences that hold pages.
	running ordered
	// queue lists the shares that have waiting sequences, in order of precedence.
	queue     []*share
	byRequest map[uint64]*share
	waiting   int
}

func (s *shares) of(q *Sequence) *share { return s.byRequest[q.rank.Request] }

func (s *shares) placeInQueue(sh *share) int {
	i, _ := slices.BinarySearchFunc(s.queue, sh, func(a, b *share) int { return precedence(a.rank, b.rank) })
	return i
}

func (s *shares) addWaiting(q *Sequence) {
	sh := s.of(q)
	if sh == nil {
		sh = &share{rank: Rank{Priority: q.rank.Priority, Request: q.rank.Request}}
		s.byRequest[q.rank.Request] = sh
	}
	if len(sh.waiting) == 0 {
		s.queue = slices.Insert(s.queue, s.placeInQueue(sh), sh)
	}
	sh.waiting.insert(q)
	s.waiting++
}

func (s *shares) removeWaiting(q *Sequence) {
	sh := s.of(q)
	if sh == nil || !sh.waiting.remove(q) {
		return
	}
	s.waiting--
	if len(sh.waiting) == 0 {
		i := s.placeInQueue(sh)
		s.queue = slices.Delete(s.queue, i, i+1)
	}
	s.dropIfEmpty(sh)
}

// start moves a sequence from waiting to running.
func (s *shares) start(q *Sequence) {
	s.of(q).running++
	s.running.insert(q)
	s.removeWaiting(q)
}

func (s *shares) removeRunning(q *Sequence) {
	if s.running.remove(q) {
		sh := s.of(q)
		sh.running--
		s.dropIfEmpty(sh)
	}
}

func (s *shares) dropIfEmpty(sh *share) {
	if sh.running+len(sh.waiting) == 0 {
		delete(s.byRequest, sh.rank.Request)
	}
}

// largest returns the youngest running sequence of the request that has the most places, or nil if none runs.
func (s *shares) largest() (youngest *Sequence, places int) {
	for _, q := range slices.Backward(s.running) {
		if held := s.of(q).running; held > places && !q.isFinished {
			youngest, places = q, held
		}
	}
	return youngest, places
}
