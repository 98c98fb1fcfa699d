package workload

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// Synthetic is an endless supply of generated prompts.
type Synthetic struct {
	Input Length
	// Mix replaces Input, and gives the answers' lengths too.
	Mix []Shape
	// The first Prefix tokens of a conversation are one of Prefixes shared beginnings. Zero Prefixes means one.
	Prefix, Prefixes int
	// Turns counts the messages of a conversation, and TurnDelay is the pause before each later one. Zero Turns means one.
	Turns     int
	TurnDelay time.Duration
	// Batch counts the inputs of a request for embeddings. Zero means one.
	Batch int
}

// Conversation implements Workload.
func (s Synthetic) Conversation(seed uint64, i int) Conversation {
	batch := max(1, s.Batch)
	c := s.conversation(seed, i*batch)
	for more := 1; more < batch; more++ {
		c.Turns[0].More = append(c.Turns[0].More, s.conversation(seed, i*batch+more).Turns[0].Spans)
	}
	return c
}

func (s Synthetic) conversation(seed uint64, i int) (c Conversation) {
	// Lengths do not depend on the seed, so that two runs do the same amount of work.
	random := rand.New(rand.NewPCG(uint64(i), 1))
	turns := max(1, s.Turns)
	for number := range turns {
		shape := Shape{Input: s.Input}
		if s.Mix != nil {
			shape = pickShape(s.Mix, random)
		}
		turn := Turn{IsMessage: turns > 1, MaxTokens: shape.Output.Draw(random)}
		own := Span{seed, uint64(i*turns + number), shape.Input.Draw(random)}
		if number == 0 {
			turn.Spans = []Span{{^seed, uint64(i % max(1, s.Prefixes)), s.Prefix}}
			own.Tokens = max(1, own.Tokens-s.Prefix)
		} else {
			turn.Delay = s.TurnDelay
		}
		turn.Spans = append(turn.Spans, own)
		c.Turns = append(c.Turns, turn)
	}
	return c
}

// Len implements Workload.
func (Synthetic) Len() int { return 0 }

func (s Synthetic) String() string {
	text := fmt.Sprintf("synthetic, %v tokens in", s.Input)
	if s.Mix != nil {
		var shapes []string
		for _, shape := range s.Mix {
			shapes = append(shapes, fmt.Sprintf("%v in and %v out (weight %g)", shape.Input, shape.Output, shape.Weight))
		}
		text = "synthetic, " + strings.Join(shapes, ", ")
	}
	if s.Prefixes > 1 {
		text += fmt.Sprintf(" (%d shared, in %d prefixes)", s.Prefix, s.Prefixes)
	} else if s.Prefix > 0 {
		text += fmt.Sprintf(" (%d shared)", s.Prefix)
	}
	if s.Turns > 1 {
		text += fmt.Sprintf(", %d turns %v apart", s.Turns, s.TurnDelay)
	}
	return text
}
