package grammar

import (
	"cmp"
	"regexp"
	"strings"
)

// patternToken finds what inGoSyntax must know of: escapes, the ends of classes, and look-aheads.
var patternToken = regexp.MustCompile(`(?s)\\u[0-9a-fA-F]{4}|\\u\{[0-9a-fA-F]+\}|\\p\{\w+\}|\\.|\[:\^?[a-z]+:\]|\[\^?\]?|\]|\(\?[=!]`)

// emojiClasses has, for properties that Go lacks, the ranges that they are sure to include.
var emojiClasses = map[string]string{
	`\p{Extended_Pictographic}`: pictographs,
	`\p{Emoji}`:                 pictographs,
	`\p{Emoji_Component}`:       `\x{200D}\x{20E3}\x{FE0F}\x{1F1E6}-\x{1F1FF}\x{1F3FB}-\x{1F3FF}`,
	`\p{Regional_Indicator}`:    `\x{1F1E6}-\x{1F1FF}`,
}

const pictographs = `\x{2600}-\x{2604}\x{2614}\x{2615}\x{26A0}\x{26A1}\x{26BD}\x{26BE}\x{2705}\x{2708}-\x{270D}\x{2728}\x{274C}\x{2764}\x{2B50}` +
	`\x{1F300}-\x{1F321}\x{1F324}-\x{1F393}\x{1F3A0}-\x{1F3F0}\x{1F400}-\x{1F4FD}\x{1F4FF}-\x{1F53D}\x{1F5FB}-\x{1F64F}\x{1F680}-\x{1F6C5}` +
	`\x{1F90C}-\x{1F93A}\x{1F93C}-\x{1F945}\x{1F947}-\x{1F9FF}`

var groupsOfLookAheads = map[string]string{"(?=": "(?P<" + aheadName + ">", "(?!": "(?P<" + notAheadName + ">"}

// inGoSyntax respells the parts of JavaScript's and Python's patterns that Go's parser does not take.
func inGoSyntax(pattern string) string {
	inClass := false
	return patternToken.ReplaceAllStringFunc(pattern, func(token string) string {
		switch {
		case strings.HasPrefix(token, `\u`) && len(token) > 2:
			return `\x{` + strings.Trim(token[2:], "{}") + `}`
		case emojiClasses[token] != "" && inClass:
			return emojiClasses[token]
		case emojiClasses[token] != "":
			return "[" + emojiClasses[token] + "]"
		case token == `\Z`:
			return `\z`
		case strings.HasPrefix(token, "[:"):
		case token[0] == '[':
			inClass = !inClass || !strings.HasSuffix(token, "]")
		case token == "]":
			inClass = false
		case !inClass:
			return cmp.Or(groupsOfLookAheads[token], token)
		}
		return token
	})
}
