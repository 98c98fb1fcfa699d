package kvcache

import (
	"container/list"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"testing"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/stores/entry"
)

func readTrace(t *testing.T, name string) (requests [][]Key, visits int) {
	file, err := os.Open(modeltest.Shared(t, "data/mooncake/"+name+"_trace.jsonl"))
	check(t, err)
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var line struct {
			Blocks []uint64 `json:"hash_ids"`
		}
		check(t, lines.Decode(&line))
		keys := make([]Key, len(line.Blocks))
		for i, block := range line.Blocks {
			binary.LittleEndian.PutUint64(keys[i][:], block)
		}
		requests, visits = append(requests, keys), visits+len(keys)
	}
	return requests, visits
}

// hitsOfLRU counts a block as a hit even after an earlier one of its prompt has missed.
func hitsOfLRU(requests [][]Key, capacity int) (hits int) {
	order, held := list.New(), map[Key]*list.Element{}
	for _, keys := range requests {
		for _, key := range keys {
			if element := held[key]; element != nil {
				order.MoveToBack(element)
				hits++
			} else if held[key] = order.PushBack(key); order.Len() > capacity {
				delete(held, order.Remove(order.Front()).(Key))
			}
		}
	}
	return hits
}

// hitsOfCache counts only what Prefix returns.
func hitsOfCache(t *testing.T, requests [][]Key, capacity int) (hits int) {
	page := make([]byte, 8)
	c := at(t, fmt.Sprint("memory://?size=", capacity*(entry.HeaderBytes+len(page))))
	defer c.Close()
	for _, keys := range requests {
		found := len(c.Prefix(t.Context(), keys, len(page)))
		for depth := found; depth < len(keys); depth++ {
			c.Put(keys[depth], page, depth)
		}
		for hits += found; c.Status()[0].Queued > 0; {
			runtime.Gosched()
		}
	}
	if s := c.Status()[0]; s.Bytes > s.Size || s.Dropped > 0 {
		t.Errorf("%+v", s)
	}
	return hits
}

func TestMooncakeTracesHitAtLeastAsOftenAsLRU(t *testing.T) {
	capacities := []int{1e9, 100_000, 50_000, 30_000, 10_000, 1000}
	for name, rates := range map[string][]float64{
		"conversation": {.3664, .3637, .3546, .3257, .2112, .0445},
		"synthetic":    {.6396, .6396, .6396, .6242, .4235, .0825},
	} {
		t.Run(name, func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // waking a second thread for each block would take most of the time
			requests, visits := readTrace(t, name)
			rate := func(hits int) float64 { return float64(hits) / float64(visits) }
			for i, capacity := range capacities {
				lru, ours := hitsOfLRU(requests, capacity), hitsOfCache(t, requests, capacity)
				t.Logf("%10d blocks: %.4f, LRU %.4f", capacity, rate(ours), rate(lru))
				if math.Abs(rate(lru)-rates[i]) > 0.00005 || ours < lru || capacity <= 10_000 && rate(ours) < 1.02*rate(lru) {
					t.Errorf("%d blocks: %d hits; LRU has %d, and a known rate of %v", capacity, ours, lru, rates[i])
				}
			}
		})
	}
}
