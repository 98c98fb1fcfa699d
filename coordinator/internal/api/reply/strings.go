package reply

import "strings"

// stringScanner spells the inside of one string as JSON has it.
type stringScanner struct {
	// end is the quote that closes it. A raw string has no escapes, and its end is never part of it.
	end   string
	isRaw bool
}

// read converts the start of a text. The outcome is finished at the string's end, which follows decides.
func (s *stringScanner) read(text string, isAtEnd bool, follows func(string) outcome) (piece, rest string, result outcome) {
	marks := []string{s.end, `\`}
	if s.isRaw {
		marks = marks[:1]
	}
	at, mark := findTag(text, marks)
	switch {
	case at > 0:
		return escape(text[:at]), text[at:], advanced
	case mark == "" && isAtEnd:
		return escape(text), "", advanced
	case mark == "":
		return "", text, needsMore
	case mark == `\`:
		return readEscape(text, isAtEnd)
	}
	rest = text[len(mark):]
	if s.isRaw {
		return `"`, rest, finished
	}
	switch follows(rest) {
	case needsMore:
		return "", text, needsMore
	case finished:
		return escape(mark), rest, advanced
	}
	return `"`, rest, finished
}

// readEscape takes a backslash that begins none of JSON's escapes for itself, as in a pattern or a path.
func readEscape(text string, isAtEnd bool) (piece, rest string, result outcome) {
	length := len(`\n`)
	if strings.HasPrefix(text, `\u`) {
		length = len(`\u0000`)
	}
	sequence := text[:min(len(text), length)]
	switch {
	case sequence == `\'`:
		return "'", text[length:], advanced
	case len(sequence) > 1 && !strings.Contains(`"\/bfnrtu`, sequence[1:2]):
	case len(sequence) > 2 && strings.Trim(sequence[2:], "0123456789abcdefABCDEF") != "":
	case len(sequence) == length:
		return sequence, text[length:], advanced
	case !isAtEnd:
		return "", text, needsMore
	}
	return `\\`, text[1:], advanced
}
