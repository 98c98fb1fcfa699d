package tier

import (
	"container/heap"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/stores/store"
)

// ledger knows what a tier holds, and chooses what it loses. A nil ledger keeps no account.
type ledger struct {
	size int64

	mu              sync.Mutex
	accounts        map[string]*account
	pages, journals ranking
	checkpoints     ranking
	policy          policy
	listed          bool // since the last write
}

type account struct {
	key   string
	bytes int64
	used  time.Time
	index int // in its ranking
	standing
}

func newLedger(size int64) *ledger {
	return &ledger{size: size, accounts: map[string]*account{}, policy: newPolicy()}
}

func (l *ledger) rankingOf(key string) *ranking {
	switch {
	case store.IsJournal(key):
		return &l.journals
	case store.IsCheckpoint(key):
		return &l.checkpoints
	}
	return &l.pages
}

func (l *ledger) total() int64 { return l.pages.bytes + l.journals.bytes + l.checkpoints.bytes }

// overdrawn is the ranking that loses an entry next. Pages have all that the other two leave.
func (l *ledger) overdrawn() *ranking {
	switch {
	case l.journals.bytes > l.size/store.JournalShare:
		return &l.journals
	case l.checkpoints.bytes > l.size/store.CheckpointShare:
		return &l.checkpoints
	case l.pages.Len() > 0:
		return &l.pages
	case l.checkpoints.Len() > 0:
		return &l.checkpoints
	}
	return &l.journals
}

func (l *ledger) bytes() int64 {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total()
}

// add opens an account, and returns the keys to delete to make room for it.
func (l *ledger) add(key string, bytes int64, depth int) (victims []string) {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listed = false
	if a := l.accounts[key]; a != nil {
		a.depth = int32(depth)
		l.refresh(a, !store.IsJournal(key))
		return nil
	}
	victims = l.makeRoom(bytes)
	l.open(&account{key: key, bytes: bytes, used: time.Now(), standing: l.policy.admit(key, depth, len(l.accounts))})
	return victims
}

func (l *ledger) open(a *account) {
	l.accounts[a.key] = a
	heap.Push(l.rankingOf(a.key), a)
}

func (l *ledger) close(a *account) {
	delete(l.accounts, a.key)
	heap.Remove(l.rankingOf(a.key), a.index)
}

func (l *ledger) refresh(a *account, reused bool) {
	if a.used = time.Now(); reused {
		l.policy.reuse(&a.standing, len(l.accounts))
	} else {
		l.policy.refresh(&a.standing, len(l.accounts))
	}
	heap.Fix(l.rankingOf(a.key), a.index)
}

func (l *ledger) makeRoom(bytes int64) (victims []string) {
	for len(l.accounts) > 0 && l.total()+bytes > l.size {
		from := l.overdrawn()
		victim := from.accounts[0]
		l.close(victim)
		if from == &l.pages {
			l.policy.remember(victim.key, victim.standing, len(l.accounts))
		}
		victims = append(victims, victim.key)
	}
	return victims
}

// use records that one request has used these pages.
func (l *ledger) use(keys []string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if a := l.accounts[key]; a != nil {
			l.refresh(a, true)
		}
	}
}

func (l *ledger) forget(key string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := l.accounts[key]; a != nil {
		l.close(a)
	}
}

func (l *ledger) needsListing() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.listed
}

// correct makes the ledger agree with a listing that began at start, and returns the keys to delete to keep to the size.
func (l *ledger) correct(items []store.Item, start time.Time) (victims []string) {
	slices.SortFunc(items, func(a, b store.Item) int { return a.Used.Compare(b.Used) })
	present := make(map[string]bool, len(items))
	for _, item := range items {
		present[item.Key] = true
		l.learn(item) // the lock is not held for long: the step loop takes it
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listed = true
	for key, a := range l.accounts {
		if a.used.After(start) {
			l.listed = false
		} else if !present[key] {
			l.close(a)
		}
	}
	return l.makeRoom(0)
}

// A store's times are coarse, and come from after the ledger's own.
const clockSlack = 2 * time.Second

func (l *ledger) learn(item store.Item) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[item.Key]
	if a == nil {
		l.open(&account{key: item.Key, bytes: item.Bytes, used: item.Used, standing: l.policy.admit(item.Key, 0, len(l.accounts))})
		return
	}
	l.rankingOf(a.key).bytes += item.Bytes - a.bytes
	a.bytes = item.Bytes
	if item.Used.Sub(a.used) > clockSlack { // by another server
		l.refresh(a, false)
		a.used = item.Used
	}
}

// ranking is a heap with the next victim on top.
type ranking struct {
	accounts []*account
	bytes    int64
}

func (r *ranking) Len() int           { return len(r.accounts) }
func (r *ranking) Less(i, j int) bool { return r.accounts[i].rank < r.accounts[j].rank }

func (r *ranking) Swap(i, j int) {
	r.accounts[i], r.accounts[j] = r.accounts[j], r.accounts[i]
	r.accounts[i].index, r.accounts[j].index = i, j
}

func (r *ranking) Push(x any) {
	a := x.(*account)
	a.index, r.accounts, r.bytes = len(r.accounts), append(r.accounts, a), r.bytes+a.bytes
}

func (r *ranking) Pop() any {
	a := r.accounts[len(r.accounts)-1]
	r.accounts, r.bytes = slices.Delete(r.accounts, a.index, a.index+1), r.bytes-a.bytes
	return a
}
