package workload

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// MaxTokens bounds the length of a prompt or an answer, so that a wrong number cannot exhaust memory.
const MaxTokens = 1 << 24

// Length is a distribution of numbers of tokens. The zero value always draws zero.
type Length struct {
	text         string
	kind         string // It is empty for a uniform distribution.
	mean, stddev float64
	least, most  int
}

// Exactly is the length that is always the same.
func Exactly(tokens int) Length {
	return Length{text: strconv.Itoa(tokens), least: tokens, most: tokens}
}

var errLength = fmt.Errorf("use a number from 1 to %d, a range such as 256-768, normal:MEAN,STDDEV, lognormal:MEAN,STDDEV or exponential:MEAN; "+
	"the last three can end in ,MIN,MAX", MaxTokens)

// ParseLength reads a number, a range or a named distribution.
func ParseLength(text string) (Length, error) {
	kind, list, isNamed := strings.Cut(text, ":")
	if !isNamed {
		low, high, isRange := strings.Cut(text, "-")
		if !isRange {
			high = low
		}
		return Length{text: text}.within(low, high)
	}
	parameters := map[string]int{"normal": 2, "lognormal": 2, "exponential": 1}[kind]
	fields := strings.Split(list, ",")
	if len(fields) == parameters {
		fields = append(fields, "1", strconv.Itoa(MaxTokens))
	}
	if parameters == 0 || len(fields) != parameters+2 {
		return Length{}, errLength
	}
	mean, meanErr := strconv.ParseFloat(fields[0], 64)
	stddev, stddevErr := strconv.ParseFloat(fields[parameters-1], 64)
	if meanErr != nil || stddevErr != nil || !(mean >= 1 && mean <= MaxTokens && stddev >= 0 && stddev <= MaxTokens) {
		return Length{}, errLength
	}
	return Length{text: text, kind: kind, mean: mean, stddev: stddev}.within(fields[parameters], fields[parameters+1])
}

func (l Length) within(low, high string) (Length, error) {
	var lowErr, highErr error
	l.least, lowErr = strconv.Atoi(low)
	l.most, highErr = strconv.Atoi(high)
	if lowErr != nil || highErr != nil || l.least < 1 || l.most < l.least || l.most > MaxTokens {
		return Length{}, errLength
	}
	return l, nil
}

// Draw returns one length.
func (l Length) Draw(random *rand.Rand) int {
	var tokens float64
	switch l.kind {
	case "normal":
		tokens = l.mean + l.stddev*random.NormFloat64()
	case "lognormal":
		// The mean and the deviation are those of the lengths, not of their logarithms.
		variance := math.Log1p(l.stddev * l.stddev / (l.mean * l.mean))
		tokens = l.mean * math.Exp(math.Sqrt(variance)*random.NormFloat64()-variance/2)
	case "exponential":
		tokens = l.mean * random.ExpFloat64()
	default:
		return l.least + random.IntN(l.most-l.least+1)
	}
	return int(min(max(math.Round(tokens), float64(l.least)), float64(l.most)))
}

// Fixed returns the length if it is always the same, and else zero.
func (l Length) Fixed() int {
	if l.least != l.most {
		return 0
	}
	return l.least
}

// Typical is the mean, or the shortest length of a range.
func (l Length) Typical() int { return min(max(int(l.mean), l.least), l.most) }

func (l Length) String() string { return l.text }

// Shape is one kind of request in a mix.
type Shape struct {
	Input, Output Length
	Weight        float64
}

// ParseMix reads aiperf's form, such as "256,128:40;512|50,256|20:60". A number after a bar is a standard deviation.
func ParseMix(text string) (mix []Shape, err error) {
	for entry := range strings.SplitSeq(strings.ReplaceAll(text, " ", ""), ";") {
		pair, weight, _ := strings.Cut(entry, ":")
		input, output, _ := strings.Cut(pair, ",")
		var shape Shape
		var inputErr, outputErr error
		shape.Input, inputErr = parseSpread(input)
		shape.Output, outputErr = parseSpread(output)
		shape.Weight, err = strconv.ParseFloat(weight, 64)
		if errors.Join(inputErr, outputErr, err) != nil || !(shape.Weight > 0 && shape.Weight <= 1e9) {
			return nil, fmt.Errorf("%q is not IN,OUT:WEIGHT; write it like '256,128:40;1024,32:60'", entry)
		}
		mix = append(mix, shape)
	}
	return mix, nil
}

func parseSpread(text string) (Length, error) {
	if mean, stddev, found := strings.Cut(text, "|"); found {
		text = "normal:" + mean + "," + stddev
	}
	return ParseLength(text)
}

func pickShape(mix []Shape, random *rand.Rand) Shape {
	total := 0.0
	for _, shape := range mix {
		total += shape.Weight
	}
	left := total * random.Float64()
	for _, shape := range mix {
		if left -= shape.Weight; left < 0 {
			return shape
		}
	}
	return mix[len(mix)-1]
}
