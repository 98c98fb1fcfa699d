package reply

import "strings"

const space = " \t\r\n"

func isSpace(b byte) bool { return strings.IndexByte(space, b) >= 0 }

func trim(text string) string { return strings.Trim(text, space) }

// trimAll leaves out the texts that are only white space.
func trimAll(texts ...string) (trimmed []string) {
	for _, text := range texts {
		if text = trim(text); text != "" {
			trimmed = append(trimmed, text)
		}
	}
	return trimmed
}

// outcome is how far some text has taken a reader.
type outcome uint8

const (
	needsMore outcome = iota
	advanced
	finished
)

// findTag returns the first of some tags in a text, and its place. Without one, the place is where the text ends with
// the start of a tag, or else its length.
func findTag(text string, tags []string) (at int, tag string) {
	for at := range len(text) {
		for _, tag := range tags {
			switch {
			case tag[0] != text[at]:
			case strings.HasPrefix(text[at:], tag):
				return at, tag
			case strings.HasPrefix(tag, text[at:]):
				return at, ""
			}
		}
	}
	return len(text), ""
}

// cutAtTag is findTag for tags to which the white space before them belongs. The rest begins with that white space.
func cutAtTag(text string, tags []string) (before, rest, tag string) {
	at, tag := findTag(text, tags)
	before = strings.TrimRight(text[:at], space)
	return before, text[len(before):], tag
}

// cutTag takes one of some tags from the start of a text, after any white space.
// The outcome is finished if the text cannot come to begin with one.
func cutTag(text string, tags ...string) (rest, tag string, result outcome) {
	next := strings.TrimLeft(text, space)
	result = finished
	for _, tag := range tags {
		if rest, ok := strings.CutPrefix(next, tag); ok {
			return rest, tag, advanced
		}
		if strings.HasPrefix(tag, next) {
			result = needsMore
		}
	}
	return text, "", result
}
