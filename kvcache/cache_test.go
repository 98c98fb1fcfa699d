package kvcache

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
	"github.com/lockstep/lockstep/kvcache/internal/tier"
)

const small = 64

func TestAPageIsFoundBeforeItIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, keys := newFake(), prompt(1, 5)
		c := over(t, f)
		defer f.freeze()()
		start := time.Now()
		putAll(c, keys, small)
		if wantPrefix(t, c, keys, small, 5); time.Since(start) != 0 {
			t.Errorf("waited %v for the store", time.Since(start))
		}
	})
}

func TestTiersContinueEachOtherAndFillUpward(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast, slow, keys := newFake(), newFake(), prompt(1, 30)
		c := over(t, fast, slow)
		putAll(c, keys, small)
		settle(c)
		for f, lost := range map[*fake][]int{fast: {10, 11, 12, 13, 14, 25}, slow: {0, 15, 25}} {
			for _, i := range lost {
				check(t, f.Delete(t.Context(), entry.PageKey(keys[i])))
			}
		}
		wantPrefix(t, c, keys, small, 25)
		if s := c.Status(); s[0].Hits != 20 || s[0].Misses != 10 || s[1].Hits != 5 || s[1].Misses != 5 {
			t.Errorf("counted %+v", s)
		}
		if settle(c); !fast.has(entry.PageKey(keys[12])) || slow.has(entry.PageKey(keys[0])) {
			t.Error("a page that was read must go to the faster tiers, and to no others")
		}
	})
}

func TestAMissOnTheFirstPageIsOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		c := over(t, f)
		synctest.Wait()
		before := f.gets
		wantPrefix(t, c, prompt(1, 100), small, 0)
		if synctest.Wait(); f.gets-before != 1 {
			t.Errorf("%d calls", f.gets-before)
		}
	})
}

func TestADamagedEntryIsAMissCountedAndRemoved(t *testing.T) {
	keys := prompt(1, 4)
	key := entry.PageKey(keys[2])
	sound := entry.Seal(key, 2, pageOf(keys[2], small))
	entries := [][]byte{
		{}, []byte("something else"), sound[:entry.HeaderBytes], sound[:len(sound)-1], append(bytes.Clone(sound), 0),
		entry.Seal(entry.PageKey(keys[1]), 2, pageOf(keys[2], small)), entry.Seal(key, 2, pageOf(keys[2], 2*small)),
		entry.Seal(entry.JournalPrefix+key[len(entry.PagePrefix):], 2, pageOf(keys[2], small)),
	}
	for i := range sound {
		flipped := bytes.Clone(sound)
		flipped[i] ^= 1 << (i % 8)
		entries = append(entries, flipped)
	}
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		c := over(t, f)
		for i, sealed := range entries {
			putAll(c, keys, small)
			settle(c)
			wantPrefix(t, c, keys, small, 4)
			f.change(func() { f.entries[key] = sealed })
			wantPrefix(t, c, keys, small, 2)
			if s := c.Status()[0]; f.has(key) || s.Damaged != int64(i+1) || s.Errors != 0 {
				t.Fatalf("entry %d: still there is %v, with %+v", i, f.has(key), s)
			}
		}
	})
}

func TestADeleteThatIsRefusedIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, keys := newFake(), prompt(1, 1)
		f.entries[entry.PageKey(keys[0])], f.readOnly = []byte("damaged"), true
		c := over(t, f)
		wantPrefix(t, c, keys, small, 0)
		wantPrefix(t, c, keys, small, 0)
		f.change(func() { f.readOnly = false })
		if time.Sleep(2 * tier.DeleteRetry); f.has(entry.PageKey(keys[0])) || c.Status()[0].Damaged != 1 {
			t.Errorf("%+v", c.Status())
		}
	})
}

func TestTheBreakerOpensAndClosesByItself(t *testing.T) {
	for name, sicken := range map[string]func(*fake) (cure func()){
		"frozen": (*fake).freeze,
		"down": func(f *fake) func() {
			f.change(func() { f.down = true })
			return func() { f.change(func() { f.down = false }) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, keys := newFake(), prompt(1, 5)
				c := over(t, f)
				putAll(c, keys, small)
				settle(c)
				healthy, _ := c.Estimate(100, 1<<20)
				cure := sicken(f)
				ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
				defer cancel()
				start := time.Now()
				if got := c.Prefix(ctx, keys, small); len(got) > 0 || time.Since(start) > 50*time.Millisecond {
					t.Errorf("%d pages after %v", len(got), time.Since(start))
				}
				time.Sleep(tier.FailuresToOpen * (c.tiers[0].Timeout + tier.ProbeInterval))
				for range 1000 { // long enough for every call that the store can hold
					start = time.Now()
					wantPrefix(t, c, keys, small, 0)
					if _, usable := c.Estimate(1, small); usable || c.HasRoom(1) || c.Status()[0].Problem == "" || time.Since(start) != 0 {
						t.Fatalf("a sick tier is in use: %+v", c.Status())
					}
					time.Sleep(170 * time.Millisecond)
				}
				cure()
				time.Sleep(tier.OpenFor + 2*tier.ProbeInterval)
				if now, _ := c.Estimate(100, 1<<20); now > healthy || c.Status()[0].Problem != "" {
					t.Errorf("the estimate went from %v to %v; %+v", healthy, now, c.Status())
				}
				wantPrefix(t, c, keys, small, 5)
			})
		})
	}
}

func TestASlowStoreGivesWhatHasArrivedAndIsMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		f, keys := newFake(), prompt(1, 40)
		c := over(t, f)
		putAll(c, keys, size)
		settle(c)
		f.change(func() { f.delay = 100 * time.Millisecond })
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), 350*time.Millisecond)
			if got := c.Prefix(ctx, keys, size); len(got) != 1+2+4 {
				t.Errorf("%d pages", len(got))
			}
			cancel()
		}
		if took, usable := c.Estimate(7, size); !usable || took < 300*time.Millisecond || took > 350*time.Millisecond || c.Status()[0].Errors > 0 {
			t.Errorf("an estimate of %v for what took 350ms; %+v", took, c.Status())
		}
		time.Sleep(10 * tier.SpeedHalfLife)
		if took, _ := c.Estimate(7, size); took > 10*time.Millisecond {
			t.Errorf("the estimate is still %v, so the store would never be tried again", took)
		}
	})
}

func TestAFullStoreIsStillRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, keys := newFake(), prompt(1, 5)
		c := over(t, f)
		putAll(c, keys, small)
		settle(c)
		f.change(func() { f.readOnly = true })
		for i := range 20 {
			putAll(c, prompt(2+i, 5), small)
			settle(c)
			wantPrefix(t, c, keys, small, 5)
			time.Sleep(tier.WritePause / 2)
		}
		if s := c.Status()[0]; s.Dropped != 100 || s.Problem != "cannot write: no space left" {
			t.Errorf("%+v", s)
		}
		f.change(func() { f.readOnly = false })
		time.Sleep(tier.WritePause)
		putAll(c, prompt(2, 5), small)
		settle(c)
		wantPrefix(t, c, prompt(2, 5), small, 5)
	})
}

func TestAFullQueueDropsAndSparesTheOtherTiers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, page := newFake(), make([]byte, maxQueueBytes/4)
		thaw := stuck.freeze()
		defer thaw()
		c := open(t, Config{URLs: []string{"memory://?size=70M"}, Stores: []Store{stuck}})
		for depth, key := range prompt(1, 5) {
			c.Put(key, page, depth)
			synctest.Wait()
		}
		if s := c.Status(); s[0].Written != 5 || s[0].Dropped != 0 || s[1].Queued != 4 || s[1].Dropped != 1 || !c.HasRoom(1) {
			t.Errorf("%+v", s)
		}
		start := time.Now()
		if c.Close(); time.Since(start) > closeTimeout || c.HasRoom(1) {
			t.Errorf("Close took %v", time.Since(start))
		}
	})
}

func TestCloseGivesUpOnASlowStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		f.delay = 400 * time.Millisecond
		c, start := over(t, f), time.Now()
		putAll(c, prompt(1, 100), small)
		if c.Close(); time.Since(start) != closeTimeout || c.Status()[0].Written != 7 || c.Status()[0].Dropped != 93 {
			t.Errorf("after %v: %+v", time.Since(start), c.Status())
		}
		time.Sleep(f.delay) // for the call that was left behind
	})
}

func TestAStoreGivenTwiceIsRefused(t *testing.T) {
	_, err := Open(Config{URLs: slices.Repeat([]string{"redis://:secret@127.0.0.1:1"}, 2)})
	if err == nil || !strings.Contains(err.Error(), "redis://127.0.0.1:1 is given twice") {
		t.Error(err)
	}
}
