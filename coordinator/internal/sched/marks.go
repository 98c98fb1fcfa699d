package sched

import (
	"iter"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

// A checkpoint can weigh as much as thousands of tokens of KV, so few are taken. This file says where.
// A checkpoint is named by its depth, which is the number of pages before it.
const (
	// A position this many tokens after a checkpoint, or fewer, gets none of its own.
	nearTokens = 24
	// A long prompt gets a checkpoint at its last multiple of firstStride tokens, at that of four times as many, and so on.
	firstStride, strideFactor = 2048, 4
	// The rolling checkpoint moves on at each multiple of this many tokens in an answer, and of promptRoll in a prompt.
	answerRoll, promptRoll = 2 * arch.PageTokens, 512
	// A search for a checkpoint tries every depth this far back, and before that only the likely ones.
	nearbyPages = 256
)

// forks lists the positions at which later prompts are likely to leave a sequence's prompt. The last is its end.
func (q *Sequence) forks() []int { return append(slices.Clip(q.spec.Forks), q.PromptLen()) }

// depthBefore is that of the checkpoint for a position. A prompt's last token is always computed again, for its logits.
func (q *Sequence) depthBefore(position int) int {
	return min(position, q.PromptLen()-1) / arch.PageTokens
}

// chooseMarks lists the depths, rising, at which a sequence that resumes at a hit is to leave checkpoints.
func (q *Sequence) chooseMarks(h hit) (marks []int) {
	positions := append(q.forks(), h.reach*arch.PageTokens)
	for stride := firstStride; stride < q.PromptLen(); stride *= strideFactor {
		if position := q.PromptLen() / stride * stride; position-h.resume*arch.PageTokens >= stride/2 {
			positions = append(positions, position)
		}
	}
	slices.Sort(positions)
	last := h.resume
	for _, position := range positions {
		if depth := q.depthBefore(position); position-last*arch.PageTokens > nearTokens && depth > last {
			marks = append(marks, depth)
			last = depth
		}
	}
	return marks
}

// rollingDepth is the last depth in a run of positions at which the rolling checkpoint moves on, or zero.
// That checkpoint serves a prompt that repeats this answer, and this sequence if it is preempted or sent again.
func (q *Sequence) rollingDepth(start, end int) int {
	position := end / answerRoll * answerRoll
	if position <= q.PromptLen() {
		position = min(end, q.PromptLen()-promptRoll) / promptRoll * promptRoll
	}
	if position <= start {
		return 0
	}
	return position / arch.PageTokens
}

// likelyDepths yields, falling, the depths from reach down to least at which an earlier sequence may have left a checkpoint.
func likelyDepths(forks []int, least, reach int) iter.Seq[int] {
	return func(yield func(int) bool) {
		nearby := max(least, reach-nearbyPages)
		for depth := reach; depth >= nearby; depth-- {
			if !yield(depth) {
				return
			}
		}
		var earlier []int
		for _, fork := range forks {
			for back := range arch.PagesFor(nearTokens) + 1 {
				earlier = append(earlier, fork/arch.PageTokens-back)
			}
		}
		for stride := firstStride / arch.PageTokens; stride < reach; stride *= strideFactor {
			earlier = append(earlier, reach/stride*stride, (reach/stride-1)*stride)
		}
		slices.Sort(earlier)
		for _, depth := range slices.Backward(slices.Compact(earlier)) {
			if depth >= least && depth < nearby && !yield(depth) {
				return
			}
		}
	}
}

// serving returns the index of the last checkpoint of a trail that is at or before a position, or -1.
func serving(trail []int, position int) int {
	after, _ := slices.BinarySearch(trail, position/arch.PageTokens+1)
	return after - 1
}

// leastNeeded picks the checkpoint that a trail should lose: the one that saves the fewest tokens for its age. It is
// never the newest, and it is one that serves a fork only if all others do too.
func leastNeeded(trail, forks []int) (index int) {
	newest := trail[len(trail)-1]
	least := -1.0
	for i, depth := range trail[:len(trail)-1] {
		if slices.ContainsFunc(forks, func(fork int) bool { return serving(trail, fork) == i }) {
			continue
		}
		saved := depth
		if i > 0 {
			saved -= trail[i-1]
		}
		if worth := float64(saved) / float64(newest-depth); least < 0 || worth < least {
			index, least = i, worth
		}
	}
	return index
}
