package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// bertNormalizer is BERT's cleaning of a text, in the order of its fields.
type bertNormalizer struct {
	cleans, spacesHan, stripsAccents, lowers bool
}

func newBertNormalizer(s *stage) bertNormalizer {
	isOn := func(setting *bool) bool { return setting == nil || *setting }
	b := bertNormalizer{cleans: isOn(s.CleanText), spacesHan: isOn(s.HandleChineseChars), lowers: isOn(s.Lowercase)}
	b.stripsAccents = b.lowers
	if s.StripAccents != nil {
		b.stripsAccents = *s.StripAccents
	}
	return b
}

// hanCharacters are the blocks of ideographs that Hugging Face's BERT knows.
var hanCharacters = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

func (b bertNormalizer) normalize(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for _, r := range text {
		switch {
		case ' ' <= r && r <= '~':
			out.WriteByte(byte(r))
		case b.cleans && isInvisible(r):
		case b.cleans && unicode.IsSpace(r):
			out.WriteByte(' ')
		case b.spacesHan && unicode.Is(hanCharacters, r):
			out.WriteByte(' ')
			out.WriteRune(r)
			out.WriteByte(' ')
		default:
			out.WriteRune(r)
		}
	}
	text = out.String()
	if b.stripsAccents {
		text = dropRunes(toNormalForm(norm.NFD, text), unicode.Mn)
	}
	if b.lowers {
		text = Lowercase(text)
	}
	return text
}

func isInvisible(r rune) bool {
	return r == utf8.RuneError || r != '\t' && r != '\n' && r != '\r' && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co)
}

func dropRunes(text string, class *unicode.RangeTable) string {
	return strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf && unicode.Is(class, r) {
			return -1
		}
		return r
	}, text)
}

// Lowercase works on each character alone, as Hugging Face's normalizers do. Only the dotted İ becomes two.
func Lowercase(text string) string { return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) }

// isPunctuation also counts ASCII's symbols.
func isPunctuation(r rune) bool {
	if r < utf8.RuneSelf {
		return '!' <= r && r <= '/' || ':' <= r && r <= '@' || '[' <= r && r <= '`' || '{' <= r && r <= '~'
	}
	return unicode.IsPunct(r)
}

// splitBert drops white space, and makes each punctuation mark a word.
func splitBert(s span, word func(span)) {
	start := 0
	for i, r := range s.text {
		isMark := isPunctuation(r)
		if !isMark && !unicode.IsSpace(r) {
			continue
		}
		word(s.slice(start, i))
		start = i + utf8.RuneLen(r)
		if isMark {
			word(s.slice(i, start))
		}
	}
	word(s.slice(start, len(s.text)))
}
