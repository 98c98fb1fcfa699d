package generate

import (
	"time"
)

// LineLimits end a choice at one of its lines, which is how an editor keeps a completion short. The zero value has none.
type LineLimits struct {
	// Indent ends a choice before the text of a line that is indented less. The first line is not checked.
	Indent int
	// Time, if it is positive, ends a choice with the first line that ends so long after its first token.
	Time time.Duration
}

// Times says when a choice was submitted, and when its first and its latest tokens came.
type Times struct{ Submitted, First, Latest time.Time }

func (t *Times) note(now time.Time) {
	if t.First.IsZero() {
		t.First = now
	}
	t.Latest = now
}

// lineCutter applies LineLimits to one choice's text.
type lineCutter struct {
	// isIndenting is set from a line break to the next character that is not a space or a tab.
	isIndenting bool
	indent      int
	isOver      bool
}

// cut returns the part of a token's text that is within the limits.
func (l *lineCutter) cut(piece string, limits LineLimits, times *Times) string {
	if limits == (LineLimits{}) {
		return piece
	}
	for i := range len(piece) {
		switch b := piece[i]; {
		case l.isIndenting && (b == ' ' || b == '\t'):
			l.indent++
		case l.isIndenting && l.indent < limits.Indent:
			l.isOver = true
			return piece[:i]
		case b == '\n' && limits.Time > 0 && times.Latest.Sub(times.First) > limits.Time:
			l.isOver = true
			return piece[:i+1]
		default:
			l.isIndenting = b == '\n'
			l.indent = 0
		}
	}
	return piece
}
