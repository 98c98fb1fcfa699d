package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// randomMerges has ranks in any order and with ties, which is harder than any trained vocabulary.
func randomMerges(random *rand.Rand, letters int32) *mergeTable {
	var entries []mergeEntry
	for id := letters; id < letters+int32(random.IntN(40)); id++ {
		pair := [2]int32{random.Int32N(id), random.Int32N(min(id, 2*letters))}
		random.Shuffle(2, func(i, j int) { pair[i], pair[j] = pair[j], pair[i] })
		entries = append(entries, mergeEntry{pair, merge{rank: random.Int32N(20), id: id}})
	}
	return newTable(entries)
}

func checkWindow(t *testing.T, m *merger, merges *mergeTable, window int) {
	t.Helper()
	want := m.mergeWord([]int32{7}, merges, len(m.word))
	if got := m.mergeWord([]int32{7}, merges, window); !slices.Equal(got, want) {
		t.Fatalf("%v in windows of %d gives\n%v, want\n%v", m.word, window, got, want)
	}
}

func TestWindowsGiveTheTokensOfTheWholeWord(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m merger
	for range 5000 {
		letters := 1 + random.Int32N(3)
		m.word = m.word[:0]
		for range random.IntN(200) {
			m.word = append(m.word, random.Int32N(letters))
		}
		checkWindow(t, &m, randomMerges(random, letters), 1+random.IntN(20))
	}
}

// Each pair here outranks the one before it, so the last symbol decides how all the others pair up.
func TestAWindowCanChangeEveryTokenBeforeIt(t *testing.T) {
	const length = 301
	var m merger
	var entries []mergeEntry
	for id := range int32(length) {
		m.word = append(m.word, id)
		entries = append(entries, mergeEntry{[2]int32{id, id + 1}, merge{rank: length - id, id: length + id}})
	}
	checkWindow(t, &m, newTable(entries), 7)
}

func TestALongRunOfSpacesIsSearchedOnce(t *testing.T) {
	find, err := newRegexFinder(`\s+$`)
	if err != nil {
		t.Fatal(err)
	}
	const run = 1 << 20 // Searching from each of these spaces would take hours.
	var got []int
	find(strings.Repeat(" ", run)+"a \n\n b  ", func(start, end int) { got = append(got, start-run, end-run) })
	if want := []int{1, 3, 6, 8}; !slices.Equal(got, want) {
		t.Errorf("the matches are at %v, want %v", got, want)
	}
}
