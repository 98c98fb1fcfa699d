package deploy

// Where memory is short, slots get this part of it, as a divisor, before pages take more than they must.
const slotShare = 4

// Room is how much a group keeps of each class of state. A slot holds a running sequence's recurrent state, or a checkpoint.
type Room struct{ Pages, WindowPages, Slots int }

// Least is as much of each class as both have.
func (r Room) Least(other Room) Room {
	return Room{min(r.Pages, other.Pages), min(r.WindowPages, other.WindowPages), min(r.Slots, other.Slots)}
}

// Sizes is the memory of one of each, on a rank or on several. It is zero for a class that they do not keep.
type Sizes struct {
	Page, WindowPage, Slot int64
	// WindowSpan is as in package arch, and is needed only with a WindowPage.
	WindowSpan int
}

// Sequence is the memory of one sequence of so many pages.
func (s Sizes) Sequence(pages int) int64 {
	return int64(pages)*s.Page + int64(min(pages, s.WindowSpan))*s.WindowPage + s.Slot
}

// Within is as much of it as fits some memory, which must hold one sequence of leastPages. A model has windowed pages
// or slots, but not both.
func (want Room) Within(bytes int64, s Sizes, leastPages, contextPages int) Room {
	switch {
	case s.WindowPage > 0:
		return want.withinWindows(bytes, s, leastPages, contextPages)
	case s.Slot == 0:
		return Room{Pages: atMost(want.Pages, bytes/s.Page), Slots: want.Slots}
	}
	first := max(1, min(int64(want.Slots), bytes/slotShare/s.Slot, (bytes-int64(leastPages)*s.Page)/s.Slot))
	pages := atMost(want.Pages, (bytes-first*s.Slot)/s.Page)
	return Room{Pages: pages, Slots: atMost(want.Slots, (bytes-int64(pages)*s.Page)/s.Slot)}
}

// withinWindows starts from as many of one kind of page as of the other, which is what short sequences use.
// If those do not hold a context, up to half of the windowed pages make way for the others, or more for leastPages.
func (want Room) withinWindows(bytes int64, s Sizes, leastPages, contextPages int) Room {
	even := bytes / (s.Page + s.WindowPage)
	windows := even
	if even < int64(contextPages) {
		forContext := (bytes - int64(contextPages)*s.Page) / s.WindowPage
		forLeast := (bytes - int64(leastPages)*s.Page) / s.WindowPage
		windows = max(min(even, int64(s.WindowSpan)), min(max(even/2, forContext), forLeast))
	}
	windows = min(windows, int64(want.WindowPages))
	pages := atMost(want.Pages, (bytes-windows*s.WindowPage)/s.Page)
	if windows < int64(min(s.WindowSpan, pages)) {
		pages = int(windows)
	}
	return Room{Pages: pages, WindowPages: atMost(min(want.WindowPages, pages), (bytes-int64(pages)*s.Page)/s.WindowPage)}
}

func atMost(want int, affordable int64) int { return int(min(int64(want), affordable)) }
