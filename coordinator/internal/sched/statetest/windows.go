package statetest

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Page holds a token where a real one holds its keys and values.
type Page = [arch.PageTokens]int32

// Windows is a rank's windowed pages, which must agree with its other pages wherever a token sees them.
// With no pages it does nothing.
type Windows struct {
	pages  []Page
	tokens int
}

// NewWindows makes so many pages, for a window of so many tokens.
func NewWindows(pages, tokens int) *Windows { return &Windows{make([]Page, pages), tokens} }

// Save checks the windowed part of a page that a step saves.
func (w *Windows) Save(page wire.Page, full *Page) error {
	if len(w.pages) > 0 && w.pages[page.Window] != *full {
		return fmt.Errorf("page %d is saved with the windowed page %d, which has other tokens", page.Number, page.Window)
	}
	return nil
}

// Load sets the windowed part of a page that a step loads.
func (w *Windows) Load(page wire.Page, full *Page) {
	if len(w.pages) > 0 {
		w.pages[page.Window] = *full
	}
}

// Forward follows the computing of the other pages. As a real rank does, it writes all chunks before any attends.
func (w *Windows) Forward(chunks []wire.Chunk, full func(page int32) *Page) error {
	if len(w.pages) == 0 {
		return nil
	}
	for _, c := range chunks {
		for i, token := range c.Tokens {
			w.pages[c.WindowPages[(c.Start+i)/arch.PageTokens]][(c.Start+i)%arch.PageTokens] = token
		}
	}
	for _, c := range chunks {
		for position := max(0, c.Start-w.tokens+1); position < c.Start+len(c.Tokens); position++ {
			index, lane := position/arch.PageTokens, position%arch.PageTokens
			if w.pages[c.WindowPages[index]][lane] != full(c.Pages[index])[lane] {
				return fmt.Errorf("a chunk from %d sees another token at %d in its windowed page", c.Start, position)
			}
		}
	}
	return nil
}
