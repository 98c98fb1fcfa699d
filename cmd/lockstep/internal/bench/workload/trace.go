package workload

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	mooncakeBlockTokens = 512
	maxTraceSpan        = 365 * 24 * time.Hour
)

// fitsBlocks reports whether a record has an id for each block. With mayLackLast, a last block that is not full may have none.
func (r *record) fitsBlocks(size int, mayLackLast bool) bool {
	ids := len(r.hashIDs)
	return ids == 0 || ids == (r.inputLen+size-1)/size || mayLackLast && ids == r.inputLen/size
}

// blockSize checks the given size, or finds the power of two that every record's "hash_ids" fit.
func blockSize(records []record, given int) (int, error) {
	misfit := func(size int, mayLackLast bool) int {
		return slices.IndexFunc(records, func(r record) bool { return !r.fitsBlocks(size, mayLackLast) })
	}
	size := cmp.Or(given, mooncakeBlockTokens)
	i := misfit(size, given != 0)
	if i < 0 {
		return size, nil
	}
	// A record of one block fits many sizes, and one of several blocks at most one power of two.
	if given == 0 && slices.ContainsFunc(records, func(r record) bool { return len(r.hashIDs) > 1 }) {
		for _, mayLackLast := range []bool{false, true} {
			for other := 1; other <= 1<<14; other *= 2 {
				if misfit(other, mayLackLast) < 0 {
					return other, nil
				}
			}
		}
	}
	r := records[i]
	return 0, fmt.Errorf(`line %d: %d "hash_ids" for %d tokens; blocks of %d need %d, and --block-size gives another size`,
		r.line, len(r.hashIDs), r.inputLen, size, (r.inputLen+size-1)/size)
}

// spans are equal where the ids are equal. Tokens that have no id are the record's own.
func (r *record) spans(seed uint64, blockTokens int, lengthScale float64) (spans []Span) {
	left := r.inputLen
	for _, id := range r.hashIDs {
		spans = append(spans, Span{seed, id, scale(min(blockTokens, left), lengthScale)})
		left -= blockTokens
	}
	if left > 0 {
		spans = append(spans, Span{^seed, uint64(r.number), scale(left, lengthScale)})
	}
	return spans
}

func scale(tokens int, by float64) int { return max(1, int(math.Round(float64(tokens)*by))) }

// timeUnit is that of timestamps whose format does not say. Its note is for a choice that could be wrong.
func timeUnit(records []record, blockTokens int) (unit time.Duration, note string) {
	hasFractions := slices.ContainsFunc(records, func(r record) bool {
		return r.arrival != nil && r.arrival.unit == 0 && r.arrival.value != math.Trunc(r.arrival.value)
	})
	switch {
	case hasFractions && blockTokens != mooncakeBlockTokens:
		return time.Second, "the timestamps are read as seconds, as in vLLM's traces; --time-unit ms reads them as milliseconds"
	case hasFractions:
		return time.Millisecond, "the timestamps are read as milliseconds, as in Mooncake's traces; --time-unit s reads them as seconds"
	}
	return time.Millisecond, ""
}

// setArrivals gives the first turn of each record its time, counted from the earliest. A given unit wins over the formats' own.
func setArrivals(records []record, given, usual time.Duration) error {
	timed := slices.DeleteFunc(slices.Clone(records), func(r record) bool { return r.arrival == nil })
	first := slices.MinFunc(timed, func(a, b record) int { return cmp.Compare(a.arrival.value, b.arrival.value) })
	for _, r := range timed {
		unit := cmp.Or(given, r.arrival.unit, usual)
		if r.arrival.isDate {
			unit = r.arrival.unit
		}
		at := (r.arrival.value - first.arrival.value) * float64(unit)
		if at > float64(maxTraceSpan) {
			return fmt.Errorf("line %d comes over a year after line %d; correct it, or give the timestamps' unit with --time-unit", r.line, first.line)
		}
		r.turns[0].At = time.Duration(at)
	}
	return nil
}
