package tokenizer

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// metaspaceMark is how SentencePiece spells a space.
const metaspaceMark = "▁"

// Byte-level vocabularies spell each byte as one printable character: itself if Latin-1 prints it,
// and else the next free one from U+0100.
var byteLevelRunes, byteLevelBytes = func() (runes [256]rune, bytes [0x200]byte) {
	free := rune(0x100)
	for b := range rune(256) {
		runes[b] = b
		if b <= ' ' || b >= 0x7F && b <= 0xA0 || b == 0xAD {
			runes[b] = free
			free++
		}
		bytes[runes[b]] = byte(b)
	}
	return runes, bytes
}()

func appendByteLevel(piece []byte, text string) []byte {
	for i := range len(text) {
		piece = utf8.AppendRune(piece, byteLevelRunes[text[i]])
	}
	return piece
}

// fromByteLevel undoes appendByteLevel. A piece with other characters is an added token, and stands for itself.
func fromByteLevel(piece string) string {
	text := make([]byte, 0, len(piece))
	for _, r := range piece {
		b := byteLevelBytes[int(r)%len(byteLevelBytes)]
		if byteLevelRunes[b] != r {
			return piece
		}
		text = append(text, b)
	}
	return string(text)
}

func fallbackPiece(b int) string { return fmt.Sprintf("<0x%02X>", b) }

func fromFallback(piece string) string {
	if len(piece) == len("<0x00>") && strings.HasPrefix(piece, "<0x") && piece[5] == '>' {
		if b, err := strconv.ParseUint(piece[3:5], 16, 8); err == nil {
			return string([]byte{byte(b)})
		}
	}
	return piece
}

// spelling is a tokenizer.json's decoder, reduced to a function of one piece.
type spelling struct {
	steps             []func(string) string
	stripLeadingSpace bool
}

func newSpelling(decoder *stage) (spelling, error) {
	var s spelling
	if decoder == nil {
		return s, unsupported("decoder", "null")
	}
	fused := false
	for _, d := range decoder.flatten() {
		switch {
		case d.Type == "Fuse":
			fused = true
		case d.Type == "Strip" && fused && d.Content == " " && d.Start <= 1 && d.Stop == 0:
			s.stripLeadingSpace = d.Start == 1
		case fused:
			return s, unsupported("decoder after Fuse", d.Type)
		case d.Type == "ByteLevel":
			s.steps = append(s.steps, fromByteLevel)
		case d.Type == "WordPiece":
			s.steps = append(s.steps, fromWordPiece(d.Prefix, d.Cleanup))
			s.stripLeadingSpace = true
		case d.Type == "ByteFallback":
			s.steps = append(s.steps, fromFallback)
		case d.Type == "Replace" && d.Pattern.String != "":
			s.steps = append(s.steps, replacer(d.Pattern.String, d.Content))
		case d.Type == "Metaspace" && d.Replacement != "":
			s.steps = append(s.steps, replacer(d.Replacement, " "))
			s.stripLeadingSpace = d.prependScheme() != "never"
		default:
			return s, unsupported("decoder", d.Type)
		}
	}
	return s, nil
}

func (s spelling) bytes(piece string) []byte {
	for _, step := range s.steps {
		piece = step(piece)
	}
	return []byte(piece)
}
