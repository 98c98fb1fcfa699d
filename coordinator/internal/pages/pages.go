// Package pages hands out page numbers and remembers which prefix each full page holds.
// The coordinator owns the numbers; ranks own the contents. Slots for recurrent state are handed out in the same way.
package pages

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

// Key identifies a page's contents: a hash of all that determines them, chained through the pages before it.
type Key = [sha256.Size]byte

// Salted starts a chain that no other salt shares.
func Salted(k Key, salt string) Key {
	return sha256.Sum256(append(append(k[:], 's'), salt...))
}

// Next is the key of the page that follows k with these tokens.
func Next(k Key, tokens []int32) Key {
	text := append(append(make([]byte, 0, 128), k[:]...), 't')
	for _, token := range tokens {
		text = binary.LittleEndian.AppendUint32(text, uint32(token))
	}
	return sha256.Sum256(text)
}

const none = -1

type page struct {
	users        int32
	published    bool
	older, newer int32 // neighbours among the idle pages
	key          Key
	serial       uint64 // rises with each page that is published
}

// Pool is a fixed number of pages. A published page that nobody uses is idle: it can still be found until it is reused.
type Pool struct {
	capacity, keep int
	pages          []page // those ever used; ranks touch memory for these alone
	empty          []int32
	oldest, newest int32
	inUse          int
	byKey          map[Key]int32
	history        history
}

// New makes a pool that grows to capacity for pages in use, but only to keep for the sake of idle ones.
func New(capacity, keep int) *Pool {
	return &Pool{capacity: capacity, keep: min(keep, capacity), oldest: none, newest: none, byKey: map[Key]int32{}}
}

// InUse counts the pages that sequences hold.
func (p *Pool) InUse() int { return p.inUse }

// Grow appends n pages to list, or none if there are not that many.
func (p *Pool) Grow(list []int32, n int) ([]int32, bool) {
	if n > p.capacity-p.inUse {
		return list, false
	}
	for range n {
		id := p.take()
		p.pages[id].users = 1
		p.inUse++
		list = append(list, id)
	}
	return list, true
}

func (p *Pool) take() (id int32) {
	switch last := len(p.empty) - 1; {
	case last >= 0:
		id, p.empty = p.empty[last], p.empty[:last]
	case len(p.pages) < p.keep || p.oldest == none:
		id, p.pages = int32(len(p.pages)), append(p.pages, page{})
	default:
		id = p.oldest
		p.unlink(id)
		delete(p.byKey, p.pages[id].key)
		p.pages[id].published = false
	}
	return id
}

// Has reports whether a page is published under the key.
func (p *Pool) Has(key Key) bool {
	_, ok := p.byKey[key]
	return ok
}

// Share takes the page published under a key that the pool Has.
func (p *Pool) Share(key Key) int32 {
	id := p.byKey[key]
	if p.pages[id].users++; p.pages[id].users == 1 {
		p.unlink(id)
		p.inUse++
	}
	return id
}

// Published counts the pages that can be found.
func (p *Pool) Published() int { return len(p.byKey) }

// Touch makes the page published under a key, if there is one, the last to be reused, and returns whether there is.
func (p *Pool) Touch(key Key) bool {
	if !p.Has(key) {
		return false
	}
	p.Release([]int32{p.Share(key)})
	return true
}

// Publish makes a full page findable, and reports whether no equal one was. It takes the place of an equal page that is
// idle, which would otherwise be reused before the pages that follow it.
func (p *Pool) Publish(id int32, key Key) (fresh bool) {
	equal, exists := p.byKey[key]
	if exists && p.pages[equal].users > 0 {
		return false
	}
	if exists {
		p.Withdraw(key)
	}
	p.pages[id].key, p.pages[id].published = key, true
	p.pages[id].serial = p.history.add(id)
	p.byKey[key] = id
	return !exists
}

// Withdraw has a page no longer found, so that it is the first to be reused once nobody holds it.
func (p *Pool) Withdraw(key Key) {
	id, exists := p.byKey[key]
	if !exists {
		return
	}
	delete(p.byKey, key)
	p.pages[id].published = false
	if p.pages[id].users == 0 {
		p.unlink(id)
		p.empty = append(p.empty, id)
	}
}

// Release gives back a sequence's pages, tail first, so that the heads that prompts share stay longest.
func (p *Pool) Release(list []int32) {
	for i := len(list) - 1; i >= 0; i-- {
		id := list[i]
		pg := &p.pages[id]
		if pg.users--; pg.users > 0 {
			continue
		}
		p.inUse--
		if !pg.published {
			p.empty = append(p.empty, id)
			continue
		}
		pg.older, pg.newer = p.newest, none
		if p.newest == none {
			p.oldest = id
		} else {
			p.pages[p.newest].newer = id
		}
		p.newest = id
	}
}

// Pass gives back a page that no later prompt is expected to need, so that it is the first to be reused.
// Unless isKept, it can then no longer be found, and the pool does not grow for its sake.
func (p *Pool) Pass(id int32, isKept bool) {
	p.Release([]int32{id})
	pg := &p.pages[id]
	if pg.users > 0 || !pg.published {
		return
	}
	if !isKept {
		p.Withdraw(pg.key)
		return
	}
	p.unlink(id)
	p.linkAsOldest(id)
}

func (p *Pool) linkAsOldest(id int32) {
	p.pages[id].older, p.pages[id].newer = none, p.oldest
	if p.oldest == none {
		p.newest = id
	} else {
		p.pages[p.oldest].older = id
	}
	p.oldest = id
}

func (p *Pool) unlink(id int32) {
	older, newer := p.pages[id].older, p.pages[id].newer
	if older == none {
		p.oldest = newer
	} else {
		p.pages[older].newer = newer
	}
	if newer == none {
		p.newest = older
	} else {
		p.pages[newer].older = older
	}
}

// Check verifies that every page is in exactly one place, given how many sequences hold each.
func (p *Pool) Check(holders map[int32]int) error {
	idle := 0
	for id := p.oldest; id != none; id = p.pages[id].newer {
		idle++
	}
	for id, pg := range p.pages {
		if int(pg.users) != holders[int32(id)] {
			return fmt.Errorf("page %d counts %d users, but %d sequences hold it", id, pg.users, holders[int32(id)])
		}
	}
	if len(holders) != p.inUse || p.inUse+idle+len(p.empty) != len(p.pages) || len(p.pages) > p.capacity {
		return fmt.Errorf("%d pages held, %d in use, %d idle and %d empty do not make %d of %d",
			len(holders), p.inUse, idle, len(p.empty), len(p.pages), p.capacity)
	}
	return nil
}
