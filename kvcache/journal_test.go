package kvcache

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/kvcache/internal/journal"
)

// member is one coordinator's view of a journal.
type member struct {
	*Journal
	cache *Cache

	mu      sync.Mutex
	applied []string
}

func join(c *Cache) *member {
	m := &member{cache: c}
	m.Journal = c.Journal(Key{7}, func(record []byte) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.applied = append(m.applied, string(record))
	})
	<-m.Loaded()
	return m
}

func numbered(writer string, from, to int) (records []string) {
	for i := from; i < to; i++ {
		records = append(records, fmt.Sprint(writer, i))
	}
	return records
}

// write puts each record in a segment of its own.
func (m *member) write(records []string) {
	for _, record := range records {
		m.Append([]byte(record))
		time.Sleep(2 * journal.BatchInterval)
	}
}

func (m *member) want(t *testing.T, writer string, want []string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	got := slices.DeleteFunc(slices.Clone(m.applied), func(record string) bool { return !strings.HasPrefix(record, writer) })
	if !slices.Equal(got, want) {
		t.Errorf("applied %d records of %q, want %d:\n got %.300s\nwant %.300s", len(got), writer, len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func logKey(level int, n uint64) string { return journal.EntryKey(Key{7}, level, n) }

func TestRecordsAreStoredSoonAndAtClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		a := join(over(t, f))
		a.write([]string{"a0"})
		join(over(t, f)).want(t, "", []string{"a0"})
		a.Append([]byte("a1"))
		a.Append(nil)
		a.Append([]byte("a2"))
		a.cache.Close()
		join(over(t, f)).want(t, "", []string{"a0", "a1", "", "a2"})
		a.want(t, "", nil)
		other := over(t, f).Journal(Key{8}, func([]byte) { t.Error("a record of another journal") })
		<-other.Loaded()
	})
}

func TestWritersAtOnceLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, names := newFake(), newFake(), []string{"a", "b", "c"}
		first.delay, second.delay = time.Millisecond, 7*time.Millisecond
		var members []*member
		for range names {
			members = append(members, join(over(t, first, second)))
		}
		var writers sync.WaitGroup
		for i, m := range members {
			writers.Go(func() { m.write(numbered(names[i], 0, 100)) })
		}
		writers.Wait()
		time.Sleep(2 * journal.PollInterval)
		for i, m := range append(members, join(over(t, first)), join(over(t, second)), join(over(t, first, second))) {
			for j, name := range names {
				if i == j {
					m.want(t, name, nil)
				} else {
					m.want(t, name, numbered(name, 0, 100))
				}
			}
			m.cache.Close()
		}
	})
}

func TestAJournalSurvivesLosses(t *testing.T) {
	lose := func(from, to uint64) func(*fake) {
		return func(f *fake) {
			for n := from; n < to; n++ {
				delete(f.entries, logKey(0, n))
			}
		}
	}
	for name, c := range map[string]struct {
		harm func(*fake)
		left []string
	}{
		"the oldest are evicted":  {lose(0, 280), numbered("a", 280, 300)},
		"a stretch is evicted":    {lose(100, 290), append(numbered("a", 0, 100), numbered("a", 290, 300)...)},
		"the last block is gone":  {lose(288, 300), numbered("a", 0, 288)},
		"the top mark is evicted": {func(f *fake) { delete(f.entries, logKey(2, 1)) }, numbered("a", 0, 300)},
		"a mark is damaged":       {func(f *fake) { f.entries[logKey(1, 18)] = []byte("x") }, numbered("a", 0, 300)},
		"the last is damaged":     {func(f *fake) { f.entries[logKey(0, 299)] = []byte("x") }, numbered("a", 0, 299)},
		"all is gone":             {func(f *fake) { clear(f.entries) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake()
				a := join(over(t, f))
				a.write(numbered("a", 0, 300))
				a.cache.Close()
				f.change(func() { c.harm(f) })
				reader, writer := join(over(t, f)), join(over(t, f))
				writer.write(numbered("b", 0, 20))
				time.Sleep(journal.PollInterval)
				for _, m := range []*member{reader, join(over(t, f))} {
					m.want(t, "", append(c.left, numbered("b", 0, 20)...))
				}
			})
		})
	}
}

func TestAJournalRidesOutAnOutage(t *testing.T) {
	for _, wiped := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake()
			a, b := join(over(t, f)), join(over(t, f))
			a.write(numbered("a", 0, 40))
			time.Sleep(journal.PollInterval)
			f.change(func() { f.down = true })
			late := join(over(t, f))
			a.write(numbered("a", 40, 80))
			b.write(numbered("b", 0, 10))
			kept := numbered("a", 0, 80)
			f.change(func() {
				if f.down = false; wiped {
					clear(f.entries)
					kept = kept[40:]
				}
			})
			time.Sleep(journal.SearchInterval + 5*time.Second)
			a.want(t, "", numbered("b", 0, 10))
			b.want(t, "", numbered("a", 0, 80))
			late.want(t, "a", kept)
			join(over(t, f)).want(t, "a", kept)
		})
	}
}

func TestAJournalIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake()
		a := join(over(t, f))
		a.write(numbered("a", 0, journal.KeptSegments+600))
		f.change(func() {
			if marks := len(f.entries) - journal.KeptSegments; marks > journal.KeptSegments/journal.FanOut+2 {
				t.Errorf("%d entries besides the segments that are kept", marks)
			}
		})
		join(over(t, f)).want(t, "", numbered("a", 600, journal.KeptSegments+600))

		large := numbered(strings.Repeat("x", 1<<20), 0, 20)
		a.write(large)
		join(over(t, f)).want(t, "", large[4:])
	})
}

func TestPagesDoNotPushOutAJournal(t *testing.T) {
	url := "file://" + t.TempDir() + "?size=1M"
	a := join(at(t, url))
	a.Append([]byte("a0"))
	a.cache.Close()
	c := at(t, url)
	putAll(c, prompt(1, 100), 50_000)
	if c.Close(); c.Status()[0].Evicted < 70 {
		t.Errorf("%+v", c.Status())
	}
	join(at(t, url)).want(t, "", []string{"a0"})
}
