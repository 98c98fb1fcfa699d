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
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	wideRange   = regexp.MustCompile(`-(\\x\{|[^\x00-\x7F])`)
	lookBehind  = regexp.MustCompile(`^\(\?<[=!]`)
)

var anyText = &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}

// A patternCache compiles each of a document's patterns only once.
type patternCache struct {
	cost     *budget
	compiled map[patternKey]automaton
}

type patternKey struct {
	pattern  string
	anywhere bool
}

func newPatternCache(cost *budget) *patternCache {
	return &patternCache{cost: cost, compiled: map[patternKey]automaton{}}
}

func (c *patternCache) compile(pattern string, anywhere bool) (a automaton, err error) {
	key := patternKey{pattern, anywhere}
	if c.compiled[key] == nil {
		c.compiled[key], err = parsePattern(c.cost, pattern, anywhere)
	}
	return c.compiled[key], err
}

// parsePattern compiles a regular expression. With anywhere, it may match any part of a string, as in JSON Schema.
func parsePattern(cost *budget, pattern string, anywhere bool) (automaton, error) {
	if len(pattern) > MaxPatternBytes {
		return nil, fmt.Errorf("the pattern has %d bytes, over the limit of %d", len(pattern), MaxPatternBytes)
	}
	pattern = inGoSyntax(pattern)
	work := 20 + len(pattern) + 500*strings.Count(strings.ToLower(pattern), `\p`)
	if ignoresCase.MatchString(pattern) { // the parser then folds a range one character at a time
		work += 20_000 * len(wideRange.FindAllStringIndex(pattern, -1))
	}
	if !cost.spend(work) {
		return nil, cost.err
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		if lookBehind.MatchString(bad.Expr) {
			return nil, errors.New("look-behind is not supported")
		}
		return nil, fmt.Errorf("%s: %.60q", bad.Code, bad.Expr)
	} else if err != nil {
		return nil, err
	}
	if anywhere {
		re = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{anyText, re, anyText}}
	}
	return fromSyntax(cost, re, true)
}

// fromSyntax compiles an expression that is matched from the start of a text if atStart, and else from within one.
func fromSyntax(cost *budget, re *syntax.Regexp, atStart bool) (automaton, error) {
	if !cost.spend(2 * expandedSize(re)) {
		return nil, cost.err
	}
	ahead := lookAheads{budget: cost, checks: map[uint32]uint64{}}
	re, err := ahead.extract(re)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(re.Simplify())
	if err != nil {
		return nil, err
	}
	g, err := fromProgram(cost, program, ahead.checks, atStart)
	switch {
	case err != nil:
		return nil, err
	case len(ahead.starts) == 0:
		return g.unguarded(), nil
	}
	a := ahead.apply(g, atStart)
	return a, cost.err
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
