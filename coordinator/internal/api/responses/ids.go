package responses

import (
	"regexp"
	"strconv"
)

// A stored response is kept under a key. Its id and those of its items hold that key, so they need no index.

const responsePrefix = "resp_"

// section is a stored response's input or its output.
type section string

const (
	inputSection  section = "i"
	outputSection section = "o"
)

var (
	responseIDPattern = regexp.MustCompile(`^resp_([0-9a-f]{32})$`)
	itemIDPattern     = regexp.MustCompile(`^[a-z]{1,8}_([0-9a-f]{32})([io])(\d{1,8})$`)
)

// keyOf returns the key in a response's id, or nothing if it is not an id that a stored response can have.
func keyOf(id string) string {
	if match := responseIDPattern.FindStringSubmatch(id); match != nil {
		return match[1]
	}
	return ""
}

func itemID(prefix, key string, s section, index int) string {
	return prefix + key + string(s) + strconv.Itoa(index)
}

// locate is the inverse of itemID. The key is empty for any other id.
func locate(id string) (key string, s section, index int) {
	match := itemIDPattern.FindStringSubmatch(id)
	if match == nil {
		return "", outputSection, 0
	}
	index, _ = strconv.Atoi(match[3]) // The pattern has checked it.
	return match[1], section(match[2]), index
}
