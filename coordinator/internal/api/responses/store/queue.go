package store

import (
	"container/list"
	"sync"
)

// queue has a store's records from the oldest to the newest, and keeps their sizes within a limit.
type queue struct {
	limit int64

	mu    sync.Mutex
	bytes int64
	order list.List
	byKey map[string]*list.Element
}

type entry struct {
	key   string
	bytes int64
	// record is set only if the queue is itself the store.
	record []byte
}

func newQueue(limit int64) *queue { return &queue{limit: limit, byKey: map[string]*list.Element{}} }

// push returns the keys that have had to make room.
func (q *queue) push(e entry) (dropped []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.byKey[e.key] = q.order.PushBack(e)
	q.bytes += e.bytes
	for q.bytes > q.limit {
		dropped = append(dropped, q.drop(q.order.Front()))
	}
	return dropped
}

func (q *queue) find(key string) (e entry, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if element := q.byKey[key]; element != nil {
		e, ok = element.Value.(entry)
	}
	return e, ok
}

// forget reports whether the key was known.
func (q *queue) forget(key string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	element := q.byKey[key]
	if element != nil {
		q.drop(element)
	}
	return element != nil
}

func (q *queue) drop(element *list.Element) (key string) {
	e, _ := q.order.Remove(element).(entry)
	delete(q.byKey, e.key)
	q.bytes -= e.bytes
	return e.key
}
