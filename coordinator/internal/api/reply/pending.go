package reply

import "strings"

// pending is the text that a reader has been given and has not consumed.
type pending struct {
	unread string
	// trims says that white space which comes next follows a tag.
	trims bool
}

// ready drops the white space that follows a tag, and reports whether any text is left to read.
func (p *pending) ready() bool {
	if p.trims {
		p.unread = strings.TrimLeft(p.unread, space)
	}
	if p.unread == "" {
		return false
	}
	p.trims = false
	return true
}
