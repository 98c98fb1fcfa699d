package tokenizer

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// Decode returns the text of ids. Each broken character becomes one U+FFFD.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	var text strings.Builder
	d := t.NewDecoder(nil, skipSpecial)
	for _, id := range ids {
		text.WriteString(d.Add(id))
	}
	text.WriteString(d.Flush())
	return text.String()
}

// Decoder turns a stream of tokens into whole characters. One goroutine uses it.
type Decoder struct {
	tokenizer   *Tokenizer
	skipSpecial bool
	started     bool   // some text came before, so a leading space is real
	pending     []byte // the start of a character
	fromPrompt  int    // how many of the pending bytes are the prompt's
}

// NewDecoder returns a decoder of the tokens that follow prompt. If the prompt ends inside a character and those
// tokens complete it, the character is theirs.
func (t *Tokenizer) NewDecoder(prompt []int32, skipSpecial bool) *Decoder {
	d := &Decoder{tokenizer: t, skipSpecial: skipSpecial}
	start := len(prompt)
	for size := 0; start > 0 && size < utf8.UTFMax; size += len(d.bytes(prompt[start])) {
		start--
	}
	for _, id := range prompt[start:] {
		d.Add(id)
	}
	d.fromPrompt = len(d.pending)
	return d
}

func (d *Decoder) bytes(id int32) []byte {
	if d.skipSpecial && d.tokenizer.IsSpecial(id) {
		return nil
	}
	return d.tokenizer.Bytes(id)
}

// Add returns the text that a token completes, which may be none.
func (d *Decoder) Add(id int32) string {
	added := d.bytes(id)
	if len(added) == 0 {
		return ""
	}
	if !d.started && d.tokenizer.stripLeadingSpace {
		added = bytes.TrimPrefix(added, []byte(" "))
	}
	d.started = true
	if len(d.pending) == 0 && utf8.Valid(added) {
		return string(added)
	}
	var text strings.Builder
	for _, b := range added {
		d.pending = append(d.pending, b)
		if n := len(d.pending); n > 1 && utf8.FullRune(d.pending) && !utf8.Valid(d.pending) {
			d.pending = d.pending[:n-1] // b does not continue the character, but may begin another
			text.WriteString(d.Flush())
			d.pending = append(d.pending, b)
		}
		if utf8.FullRune(d.pending) {
			r, _ := utf8.DecodeRune(d.pending)
			text.WriteRune(r)
			d.pending, d.fromPrompt = d.pending[:0], 0
		}
	}
	return text.String()
}

// Flush ends the text. It returns U+FFFD if a character was left unfinished.
func (d *Decoder) Flush() string {
	unfinished := len(d.pending) > d.fromPrompt
	d.pending, d.fromPrompt = d.pending[:0], 0
	if unfinished {
		return "\uFFFD"
	}
	return ""
}
