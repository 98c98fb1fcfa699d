package tokenizer

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A splitter is one pre-tokenizer: it cuts a span into words, which no token crosses. Empty words are ignored.
type splitter func(s span, word func(span))

// A finder reports the byte ranges that match in a text, in order.
type finder func(text string, match func(start, end int))

const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

func newSplitter(s *stage) (splitter, error) {
	switch s.Type {
	case "ByteLevel":
		return newByteLevel(s)
	case "Metaspace":
		return newMetaspace(s)
	case "BertPreTokenizer":
		return splitBert, nil
	case "Digits":
		if s.IndividualDigits {
			return splitAt(findRunes(unicode.IsNumber), "Isolated")
		}
		return splitAt(findRunes(unicode.IsNumber), "Contiguous")
	case "Punctuation":
		return splitAt(findRunes(isPunctuation), cmp.Or(s.Behavior, "Isolated"))
	case "WhitespaceSplit":
		return splitAt(findRunes(unicode.IsSpace), "Removed")
	case "Whitespace":
		return splitWhitespace, nil
	case "Split":
		if s.Invert && s.Behavior != "Isolated" && s.Behavior != "Removed" {
			return nil, unsupported("inverted Split behavior", s.Behavior)
		}
		pattern := s.Pattern.Regex
		if pattern == "" {
			pattern = regexp2.Escape(s.Pattern.String)
		}
		find, err := newRegexFinder(pattern)
		if err != nil {
			return nil, err
		}
		if s.Invert && s.Behavior == "Removed" {
			return func(s span, word func(span)) {
				find(s.text, func(start, end int) { word(s.slice(start, end)) })
			}, nil
		}
		return splitAt(find, s.Behavior)
	}
	return nil, unsupported("pre_tokenizer", s.Type)
}

// newByteLevel only splits. Spelling the bytes is left to the model, which can then look them up in a table.
func newByteLevel(s *stage) (splitter, error) {
	split := func(s span, word func(span)) { word(s) }
	if s.UseRegex == nil || *s.UseRegex {
		find, err := newRegexFinder(gpt2Pattern)
		if err != nil {
			return nil, err
		}
		if split, err = splitAt(find, "Isolated"); err != nil {
			return nil, err
		}
	}
	addSpace := s.AddPrefixSpace == nil || *s.AddPrefixSpace
	return func(s span, word func(span)) {
		if addSpace && s.text[0] != ' ' {
			s.text = " " + s.text
		}
		split(s, word)
	}, nil
}

func newMetaspace(s *stage) (splitter, error) {
	mark, scheme := s.Replacement, s.prependScheme()
	if scheme != "always" && scheme != "first" && scheme != "never" {
		return nil, unsupported("Metaspace prepend_scheme", scheme)
	}
	split := func(s span, word func(span)) { word(s) }
	if s.Split == nil || *s.Split {
		find, err := newRegexFinder(regexp2.Escape(mark))
		if err != nil {
			return nil, err
		}
		if split, err = splitAt(find, "MergedWithNext"); err != nil {
			return nil, err
		}
	}
	return func(s span, word func(span)) {
		s.text = strings.ReplaceAll(s.text, " ", mark)
		if (scheme == "always" || scheme == "first" && s.first) && !strings.HasPrefix(s.text, mark) {
			s.text = mark + s.text
		}
		split(s, word)
	}, nil
}

// splitAt cuts around matches. The behavior says which neighbor, if any, a match stays with.
func splitAt(find finder, behavior string) (splitter, error) {
	switch behavior {
	case "Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext":
	default:
		return nil, unsupported("Split behavior", behavior)
	}
	return func(s span, word func(span)) {
		done, lastEnd := 0, 0
		cut := func(at int) {
			if at > done {
				word(s.slice(done, at))
				done = at
			}
		}
		find(s.text, func(start, end int) {
			switch behavior {
			case "Isolated":
				cut(start)
				cut(end)
			case "Removed":
				cut(start)
				done = end
			case "MergedWithPrevious":
				cut(end)
			case "MergedWithNext":
				cut(start)
			case "Contiguous":
				if start > lastEnd {
					cut(lastEnd)
					cut(start)
				}
				lastEnd = end
			}
		})
		cut(lastEnd)
		cut(len(s.text))
	}, nil
}

func findRunes(matches func(rune) bool) finder {
	return func(text string, match func(start, end int)) {
		for i, r := range text {
			if matches(r) {
				match(i, i+utf8.RuneLen(r))
			}
		}
	}
}

// splitWhitespace drops white space, and parts the characters of words from all others.
func splitWhitespace(s span, word func(span)) {
	start, wasWord := 0, false
	for i, r := range s.text {
		switch isWord := unicode.In(r, wordCharacters...); {
		case unicode.IsSpace(r):
			word(s.slice(start, i))
			start = i + utf8.RuneLen(r)
		case isWord != wasWord:
			word(s.slice(start, i))
			start, wasWord = i, isWord
		}
	}
	word(s.slice(start, len(s.text)))
}

func newRegexFinder(pattern string) (finder, error) {
	if pattern == `\s+$` {
		// This finds the same matches, without trying again from each character of a long run of spaces.
		pattern = `(?<!\s)\s+$`
	}
	// Without a stack limit or a timeout, matching cannot fail. Oniguruma's ^ and $ always mean lines.
	re, err := regexp2.Compile(pattern, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", unsupported("pattern", pattern), err)
	}
	return func(text string, match func(start, end int)) {
		runes := []rune(text)
		index, offset := 0, 0
		offsetOf := func(target int) int {
			for ; index < target; index++ {
				offset += utf8.RuneLen(runes[index])
			}
			return offset
		}
		_ = re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			start, size, _ := m.GroupRange(0)
			match(offsetOf(start), offsetOf(start+size))
			return true
		})
	}, nil
}
