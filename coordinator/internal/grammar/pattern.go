package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
)

var (
	escapeSequence = regexp.MustCompile(`(?s)\\u[0-9a-fA-F]{4}|\\.`)
	ignoresCase    = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	wideRange      = regexp.MustCompile(`-(\\x\{|[^\x00-\x7F])`)
	lookAround     = regexp.MustCompile(`^\(\?<?[=!]`)
)

// parsePattern compiles a regular expression. With anywhere, it may match any part of a string, as in JSON Schema.
func (c *compiler) parsePattern(pattern string, anywhere bool) (automaton, error) {
	if len(pattern) > MaxPatternBytes {
		return nil, fmt.Errorf("the pattern has %d bytes, over the limit of %d", len(pattern), MaxPatternBytes)
	}
	pattern = escapeSequence.ReplaceAllStringFunc(pattern, func(escape string) string {
		if escape[1] == 'u' && len(escape) > 2 {
			return `\x{` + escape[2:] + `}`
		}
		return escape
	})
	cost := 20 + len(pattern) + 500*strings.Count(strings.ToLower(pattern), `\p`)
	if ignoresCase.MatchString(pattern) { // the parser then folds a range one character at a time
		cost += 20_000 * len(wideRange.FindAllStringIndex(pattern, -1))
	}
	if !c.spend(cost) {
		return nil, c.err
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		if lookAround.MatchString(bad.Expr) {
			return nil, errors.New("look-ahead and look-behind are not supported")
		}
		return nil, fmt.Errorf("%s: %.60q", bad.Code, bad.Expr)
	} else if err != nil {
		return nil, err
	}
	if anywhere {
		anything := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		re = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{anything, re, anything}}
	}
	if !c.spend(2 * expandedSize(re)) {
		return nil, c.err
	}
	program, err := syntax.Compile(re.Simplify())
	if err != nil {
		return nil, err
	}
	return c.fromProgram(program)
}

// expandedSize counts instructions with every repeat written out. The parser has bounded it.
func expandedSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return size * max(re.Min, re.Max, 1)
}

// fromProgram makes a state of the start and of each place that follows a character, and removes the empty moves.
func (c *compiler) fromProgram(program *syntax.Prog) (automaton, error) {
	type place struct {
		pc    uint32
		ended bool // it comes after a $
	}
	var a automaton
	starts, index := []uint32{uint32(program.Start)}, map[uint32]int32{}
	classes := classCache{}
	seenFrom := make([][2]int, len(program.Inst)) // one more than the last state that reached it, before and after a $
	for i := 0; i < len(starts); i++ {
		var state automatonState
		for todo := []place{{pc: starts[i]}}; len(todo) > 0; todo = todo[1:] {
			at := todo[0]
			inst := &program.Inst[at.pc]
			if !c.spend(1 + len(inst.Rune)/64) {
				return nil, c.err
			}
			seen := &seenFrom[at.pc][0]
			if at.ended {
				seen = &seenFrom[at.pc][1]
			}
			if *seen == i+1 {
				continue
			}
			*seen = i + 1
			switch inst.Op {
			case syntax.InstFail:
			case syntax.InstMatch:
				state.final = true
			case syntax.InstAlt, syntax.InstAltMatch:
				todo = append(todo, place{inst.Out, at.ended}, place{inst.Arg, at.ended})
			case syntax.InstCapture, syntax.InstNop:
				todo = append(todo, place{inst.Out, at.ended})
			case syntax.InstEmptyWidth:
				assertion := syntax.EmptyOp(inst.Arg)
				if assertion != syntax.EmptyBeginText && assertion != syntax.EmptyEndText {
					return nil, errors.New(`\b, \B and the m flag are not supported`)
				}
				if assertion == syntax.EmptyEndText || i == 0 {
					todo = append(todo, place{inst.Out, at.ended || assertion == syntax.EmptyEndText})
				}
			default:
				if at.ended || !c.spend(2) {
					continue
				}
				if index[inst.Out] == 0 {
					index[inst.Out], starts = int32(len(starts)), append(starts, inst.Out)
				}
				state.edges = append(state.edges, edge{classes.of(inst), index[inst.Out]})
			}
		}
		a = append(a, state)
	}
	return a, c.err
}

// wideSpaces are white space to JavaScript or to Python, but not to Go.
var wideSpaces = runeSet{
	'\v', '\v', 0x1C, 0x1F, 0x85, 0x85, 0xA0, 0xA0, 0x1680, 0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F,
	0x205F, 0x205F, 0x3000, 0x3000, 0xFEFF, 0xFEFF,
}

// classCache lets the edges that come from one character class share its set, which can have thousands of ranges.
// The copies of a repeated class have the same first rune in memory.
type classCache map[classKey]runeSet

type classKey struct {
	first  *rune
	length int
}

func (c classCache) of(inst *syntax.Inst) runeSet {
	if len(inst.Rune) <= 4 {
		return runesOfInstruction(inst)
	}
	key := classKey{&inst.Rune[0], len(inst.Rune)}
	if c[key] == nil {
		c[key] = runesOfInstruction(inst)
	}
	return c[key]
}

// runesOfInstruction narrows "." and \S to what the client's own dialect of patterns will accept too.
func runesOfInstruction(inst *syntax.Inst) runeSet {
	s := runeSet(inst.Rune)
	switch {
	case inst.Op == syntax.InstRuneAnyNotNL:
		return allRunes.without(lineEnds)
	case len(s) == 1 && syntax.Flags(inst.Arg)&syntax.FoldCase != 0:
		cases := []rune{s[0]}
		for r := unicode.SimpleFold(s[0]); r != s[0]; r = unicode.SimpleFold(r) {
			cases = append(cases, r)
		}
		return runesOf(cases)
	case len(s) == 1:
		return runesOf(s)
	case s.has(unicode.MaxRune) && !s.has(' ') && !s.has('\t') && !s.has('\f'):
		return s.without(wideSpaces)
	}
	return s
}
