package arch

import "github.com/lockstep/lockstep/internal/layout"

// PageTokens is the number of tokens whose keys and values make a page.
const PageTokens = 16

// PagesFor is the number of pages that hold so many tokens.
func PagesFor(tokens int) int { return ceilDiv(tokens, PageTokens) }

// WindowSpan is the fewest windowed pages with which a sequence of any length gets on: those that a window of so many
// tokens touches, the one that it has just passed, and one to write.
func WindowSpan(window int) int { return PagesFor(window) + 2 }

// CacheShape is a rank's part of a page, for some layers whose heads are alike.
type CacheShape struct {
	Format         KVFormat
	Layers         []int
	Heads, HeadDim int
}

// Bytes is its memory on a device.
func (s CacheShape) Bytes() int64 { return s.Format.PageBytes(len(s.Layers), s.Heads, s.HeadDim) }

// KeepsKV reports whether a layer has keys and values of its own in the pages.
func (c Config) KeepsKV(layer int) bool { return !c.Encoder && !c.recurs(layer) && !c.borrows(layer) }

// IsWindowed reports whether a layer finds its keys and values in windowed pages.
func (s Spec) IsWindowed(layer int) bool {
	return s.WindowPages > 0 && s.Config.window(layer) > 0 && !s.Config.recurs(layer)
}

// Caches divides the rank's layers. Those with a window are apart if they have pages of their own, or other heads.
func (s Spec) Caches() (full, windowed CacheShape) {
	c, owned := s.Config, s.Owned()
	windowed = CacheShape{Format: s.KVFormat, Heads: c.KVHeadsOf(owned).Len(), HeadDim: c.HeadDim}
	full = windowed
	if c.Full.HeadDim != 0 {
		full = CacheShape{Format: s.KVFormat, Heads: c.WithFull().KVHeadsOf(owned).Len(), HeadDim: c.Full.HeadDim}
	}
	isApart := s.WindowPages > 0 || full.Heads != windowed.Heads || full.HeadDim != windowed.HeadDim
	for layer := owned.Layers.From; layer < owned.Layers.To; layer++ {
		switch {
		case !c.KeepsKV(layer):
		case isApart && c.window(layer) > 0:
			windowed.Layers = append(windowed.Layers, layer)
		default:
			full.Layers = append(full.Layers, layer)
		}
	}
	return full, windowed
}

// PageBytes is the memory of this rank's part of one page, without the layers that windowed pages have.
func (s Spec) PageBytes() int64 {
	full, windowed := s.Caches()
	if s.WindowPages == 0 && len(windowed.Layers) > 0 {
		return full.Bytes() + windowed.Bytes()
	}
	return full.Bytes()
}

// WindowPageBytes is the memory of this rank's part of one windowed page.
func (s Spec) WindowPageBytes() int64 {
	_, windowed := s.Caches()
	return windowed.Bytes()
}

// WholePageBytes is the size of a page as it is stored: every KV head of every layer that has any, whatever the layout.
func (s Spec) WholePageBytes() (bytes int) {
	for layer := range s.Config.Layers {
		if c := s.Config.At(layer); c.KeepsKV(layer) {
			bytes += c.KVHeads * s.KVFormat.HeadBytes(c.HeadDim)
		}
	}
	return bytes
}

// PageRuns is where this rank's part lies in a whole page: a run of bytes for each of its layers that keep keys and values.
func (s Spec) PageRuns() (runs []layout.Span) {
	owned, start := s.Owned(), 0
	for layer := range owned.Layers.To {
		c := s.Config.At(layer)
		if !c.KeepsKV(layer) {
			continue
		}
		if owned.Layers.Has(layer) {
			runs = append(runs, c.KVHeadsOf(owned).Times(s.KVFormat.HeadBytes(c.HeadDim)).Plus(start))
		}
		start += c.KVHeads * s.KVFormat.HeadBytes(c.HeadDim)
	}
	return runs
}
