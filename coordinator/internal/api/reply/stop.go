package reply

// Stops is a request's stop strings, prepared once for all of its choices.
type Stops struct {
	patterns []pattern
	keep     bool
}

// pattern is matched by Knuth, Morris and Pratt's method, so a token's cost does not grow with the string's length.
type pattern struct {
	text     string
	fallback []int // fallback[i] is the longest proper prefix of text[:i+1] that also ends it
}

// NewStops prepares stop strings, none of them empty. With keep, the string that is met stays in the text.
func NewStops(texts []string, keep bool) *Stops {
	stops := &Stops{keep: keep}
	for _, text := range texts {
		p := pattern{text, make([]int, len(text))}
		for i := 1; i < len(text); i++ {
			p.fallback[i] = p.advance(p.fallback[i-1], text[i])
		}
		stops.patterns = append(stops.patterns, p)
	}
	return stops
}

func (p *pattern) advance(matched int, b byte) int {
	for matched > 0 && (matched == len(p.text) || p.text[matched] != b) {
		matched = p.fallback[matched-1]
	}
	if p.text[matched] == b {
		matched++
	}
	return matched
}

// Stopper passes one choice's text on, holding back only what may turn out to start a stop string.
type Stopper struct {
	stops   *Stops
	matched []int // bytes of each pattern that end the text so far
	held    string
}

// NewStopper starts a choice. A nil Stops has no strings.
func (s *Stops) NewStopper() Stopper {
	if s == nil {
		s = new(Stops)
	}
	return Stopper{stops: s, matched: make([]int, len(s.patterns))}
}

// Add takes one token's text and returns what is now safe to send, and the stop string met, if any.
// Of several met in one token the earliest to start wins, then the shortest. Unless armed, none counts.
func (s *Stopper) Add(piece string, armed bool) (text, met string) {
	text = s.held + piece
	start, hold := len(text), 0
	for i := range s.stops.patterns {
		p := &s.stops.patterns[i]
		for at := len(s.held); at < len(text); at++ {
			s.matched[i] = p.advance(s.matched[i], text[at])
			if s.matched[i] < len(p.text) {
				continue
			}
			s.matched[i] = p.fallback[len(p.text)-1]
			if from := at + 1 - len(p.text); armed && (from < start || from == start && len(p.text) < len(met)) {
				start, met = from, p.text
			}
		}
		hold = max(hold, s.matched[i])
	}
	if met == "" {
		s.held = text[len(text)-hold:]
		return text[:len(text)-hold], ""
	}
	s.held = ""
	if s.stops.keep {
		start += len(met)
	}
	return text[:start], met
}

// Flush returns what was held back, once the choice has ended for another reason.
func (s *Stopper) Flush() string {
	held := s.held
	s.held = ""
	return held
}
