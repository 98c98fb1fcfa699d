package host

import "strconv"

// Plural writes a count with its noun, as in "1 worker" or "2 workers".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
