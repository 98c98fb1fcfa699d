package pages

import (
	"slices"
	"testing"
)

func fill(p *Pool, salt string, n int) (list []int32, keys []Key) {
	list, _ = p.Grow(nil, n)
	key := Salted(Key{}, salt)
	for _, id := range list {
		key = Next(key, []int32{1})
		keys = append(keys, key)
		p.Publish(id, key)
	}
	return list, keys
}

func TestIdlePagesAreReusedTailFirst(t *testing.T) {
	p := New(4, 4)
	list, keys := fill(p, "a", 3)
	p.Release(list)
	if _, ok := p.Grow(nil, 2); !ok || !p.Has(keys[0]) || !p.Has(keys[1]) || p.Has(keys[2]) {
		t.Error("two new pages should take the unused one and the tail")
	}
	if more, ok := p.Grow(nil, 3); ok || more != nil || !p.Has(keys[1]) {
		t.Error("a request for too many pages must take none")
	}
}

func TestCacheGrowsOnlyToKeep(t *testing.T) {
	p := New(100, 3)
	for _, salt := range []string{"a", "b", "c"} {
		list, _ := fill(p, salt, 2)
		if p.Release(list); slices.Max(list) > 2 {
			t.Errorf("%s touched page %d", salt, slices.Max(list))
		}
	}
	if list, ok := p.Grow(nil, 100); !ok || len(list) != 100 {
		t.Error("running sequences may have every page")
	}
}

func TestSharedPageStaysUntilItsLastUserLeaves(t *testing.T) {
	p := New(1, 1)
	list, keys := fill(p, "a", 1)
	shared := p.Share(keys[0])
	p.Release(list)
	if _, ok := p.Grow(nil, 1); ok || p.Check(map[int32]int{shared: 1}) != nil {
		t.Error("the page was given away")
	}
}

func TestKeyCoversSaltAndEveryEarlierToken(t *testing.T) {
	root := Key{}
	keys := map[Key]bool{
		Next(Next(Salted(root, ""), []int32{1}), []int32{2}): true, Next(Next(Salted(root, "a"), []int32{1}), []int32{2}): true,
		Next(Next(Salted(root, ""), []int32{3}), []int32{2}): true, Next(Salted(root, ""), []int32{2}): true,
	}
	if len(keys) != 4 {
		t.Errorf("only %d distinct keys", len(keys))
	}
}
