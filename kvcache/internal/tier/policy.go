package tier

import (
	"hash/maphash"
	"math"
)

const (
	maxUses     = 15
	ghostFactor = 8 // evictions that are remembered, for each entry held
	// A tier that holds this many mean gaps between uses has room for nearly all that comes back, and favours nothing.
	roomyGaps = 4
	gapMemory = 0.9999
)

// policy ranks pages for eviction, lowest first. The rank is the time of the last use, on a clock that counts uses,
// as in LRU, with two changes. A deeper page counts as older, so that a prompt loses its tail before its head, without which
// the tail is useless. And a page that has been used again counts as newer, by up to the mean gap between two uses of a page
// for each doubling of its uses, so that prompts seen once do not flush it out. Its count of uses outlives its eviction.
type policy struct {
	clock        int64
	gaps, reuses float64 // sums in which older ones weigh less

	ghosts   map[uint64]standing // by a hash of the key
	evicted  []ghost             // oldest first
	hashSeed maphash.Seed
}

type standing struct {
	rank, usedAt int64
	depth, uses  int32
}

type ghost struct {
	hash   uint64
	usedAt int64
}

func newPolicy() policy { return policy{ghosts: map[uint64]standing{}, hashSeed: maphash.MakeSeed()} }

// admit ranks an entry that joins the held others.
func (p *policy) admit(key string, depth, held int) standing {
	hash := maphash.String(p.hashSeed, key)
	s, returned := p.ghosts[hash]
	if s.depth = int32(depth); returned {
		delete(p.ghosts, hash)
		p.reuse(&s, held)
	} else {
		p.refresh(&s, held)
	}
	return s
}

func (p *policy) reuse(s *standing, held int) {
	p.gaps, p.reuses = gapMemory*p.gaps+float64(p.clock+1-s.usedAt), gapMemory*p.reuses+1
	s.uses = min(s.uses+1, maxUses)
	p.refresh(s, held)
}

func (p *policy) refresh(s *standing, held int) {
	p.clock++
	s.usedAt, s.rank = p.clock, p.clock-2*int64(s.depth) // one to undo the clock's advance along a prompt, one to reverse it
	if s.uses > 0 {
		s.rank += int64(max(0, p.gaps/p.reuses-float64(held)/roomyGaps) * math.Log2(float64(1+s.uses)))
	}
}

// remember keeps the standing of a page that is evicted.
func (p *policy) remember(key string, s standing, held int) {
	hash := maphash.String(p.hashSeed, key)
	p.ghosts[hash], p.evicted = s, append(p.evicted, ghost{hash, s.usedAt})
	for len(p.evicted) > ghostFactor*held {
		if oldest := p.evicted[0]; p.ghosts[oldest.hash].usedAt == oldest.usedAt {
			delete(p.ghosts, oldest.hash)
		}
		p.evicted = p.evicted[1:]
	}
}
