package grammar

import (
	"math"
	"math/big"
	"strings"
)

// Digits are bounded like white space. These counts cover 64-bit integers and floats.
const (
	maxIntegerDigits  = 19
	maxFractionDigits = 20
)

// anyScientific has an exponent, and the others have none.
var anyInteger, anyDecimal, anyScientific = func() (*node, *node, *node) {
	digit := oneByte(setOf("0123456789"))
	integer := pair(optional(literal("-")),
		either(literal("0"), pair(oneByte(setOf("123456789")), repeat(digit, 0, maxIntegerDigits-1))))
	fraction := pair(literal("."), repeat(digit, 1, maxFractionDigits))
	exponent := sequence(oneByte(setOf("eE")), optional(oneByte(setOf("+-"))), repeat(digit, 1, 2))
	decimal := pair(integer, optional(fraction))
	return integer, decimal, pair(decimal, exponent)
}()

// decimals builds ranges of numbers. It counts in units of the last decimal place, so that all is whole numbers.
type decimals struct {
	*budget
	places int   // after the point
	step   int64 // in units; every number is a multiple
	memo   map[digitsKey]*node
}

type digitsKey struct {
	low, high string
	remainder int64
}

// numberNodes matches the numbers of a branch that are written without an exponent, and those that are written with one.
func numberNodes(cost *budget, b branch, integer bool) (plain, scientific *node) {
	var lower, upper []limit
	var step *big.Rat
	var stepOwner *schema
	if integer {
		step = big.NewRat(1, 1)
	}
	for _, s := range b.parts {
		lower, upper = append(lower, s.lower...), append(upper, s.upper...)
		if s.multipleOf != nil && cost.spend(100) {
			step, stepOwner = commonMultiple(step, s.multipleOf), s
		}
	}
	switch free := lower == nil && upper == nil && stepOwner == nil; {
	case free && integer:
		return anyInteger, nothing
	case free:
		return anyDecimal, anyScientific
	case !cost.spend(20 * (len(lower) + len(upper))):
		return nothing, nothing
	}
	d := decimals{budget: cost, step: 1, memo: map[digitsKey]*node{}}
	if step == nil {
		d.places = maxFractionDigits
		for _, l := range append(lower, upper...) {
			d.places = max(d.places, fractionDigits(l.value)+1)
		}
	} else {
		d.places = fractionDigits(step)
		units := new(big.Rat).Mul(step, d.scale()).Num()
		if units.BitLen() > 32 {
			return cost.refuse(stepOwner, `"multipleOf" has too many digits`), nothing
		}
		d.step = units.Int64()
	}
	low, negatedHigh := d.tightest(lower, 1), d.tightest(upper, -1)
	plain = d.between(low, negatedHigh)
	if cost.err == errTooComplex && d.step > 1 { //nolint:errorlint // it is never wrapped
		cost.err = nil
		return cost.refuse(stepOwner, `"multipleOf" is too complex to enforce: narrow "minimum" and "maximum"`), nothing
	}
	if step != nil {
		return plain, nothing
	}
	return plain, either(d.scientific(low, negatedHigh), pair(literal("-"), d.scientific(negatedHigh, low)))
}

// commonMultiple returns the least one. The first number may be nil.
func commonMultiple(a, b *big.Rat) *big.Rat {
	if a == nil {
		return b
	}
	ratio := new(big.Rat).Quo(b, a)
	return ratio.Mul(a, new(big.Rat).SetInt(ratio.Num()))
}

func fractionDigits(r *big.Rat) int {
	digits, _ := r.FloatPrec()
	return digits
}

func isFloat64(r *big.Rat) bool {
	f, _ := r.Float64()
	return !math.IsInf(f, 0) && (f != 0 || r.Sign() == 0)
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

func (d *decimals) scale() *big.Rat { return new(big.Rat).SetInt(powerOfTen(d.places)) }

// tightest returns, in units and times sign, the first number inside some limits: lower ones for a sign of 1, and
// upper ones for -1. It is nil if there are none.
func (d *decimals) tightest(limits []limit, sign int64) (first *big.Int) {
	for _, l := range limits {
		bound, exclusive := new(big.Rat).Mul(l.value, big.NewRat(sign, 1)), l.exclusive
		if exclusive && d.places > 0 { // a client that reads a float must still find it inside
			f, _ := bound.Float64()
			if next := math.Nextafter(f, math.Inf(1)); !math.IsInf(next, 0) {
				bound.SetFloat64(next)
				exclusive = false
			}
		}
		bound.Mul(bound, d.scale())
		units := new(big.Int).Div(bound.Num(), bound.Denom())
		if exclusive || !bound.IsInt() {
			units.Add(units, big.NewInt(1))
		}
		if first == nil || units.Cmp(first) > 0 {
			first = units
		}
	}
	return first
}

// between matches the numbers from low to -negatedHigh.
func (d *decimals) between(low, negatedHigh *big.Int) *node {
	farthest := func(other *big.Int) *big.Int {
		digits := maxIntegerDigits + d.places
		if other != nil {
			digits = max(digits, len(other.String())+1)
		}
		return new(big.Int).Sub(big.NewInt(1), powerOfTen(digits))
	}
	if low == nil {
		low = farthest(negatedHigh)
		if negatedHigh == nil {
			negatedHigh = low
		}
	} else if negatedHigh == nil {
		negatedHigh = farthest(low)
	}
	return either(
		d.magnitudes(0, low, new(big.Int).Neg(negatedHigh)),
		pair(literal("-"), d.magnitudes(1, negatedHigh, new(big.Int).Neg(low))))
}

// magnitudes matches the numbers from low to high, but none below floor, with one option for each length.
func (d *decimals) magnitudes(floor int64, low, high *big.Int) *node {
	if low.Cmp(big.NewInt(floor)) < 0 {
		low = big.NewInt(floor)
	}
	if low.Cmp(high) > 0 {
		return nothing
	}
	padded := func(n *big.Int) string {
		digits := n.String()
		return strings.Repeat("0", max(d.places+1-len(digits), 0)) + digits
	}
	first, last := padded(low), padded(high)
	var options []*node
	for len(first) < len(last) {
		options = append(options, d.digits(first, strings.Repeat("9", len(first)), 0))
		first = "1" + strings.Repeat("0", len(first))
	}
	return either(append(options, d.digits(first, last, 0))...)
}

// digits matches the rest of a number, from low to high, which are equally long. The earlier digits' value leaves
// a remainder when divided by the step. Zeros at the end of the fraction may be left out.
func (d *decimals) digits(low, high string, remainder int64) *node {
	key := digitsKey{low, high, remainder}
	switch {
	case low == "" && remainder == 0:
		return empty
	case low == "":
		return nothing
	case d.memo[key] != nil:
		return d.memo[key]
	case !d.spend(20 + len(low)/8):
		return nothing
	}
	weight := int64(1)
	for range len(low) - 1 {
		weight = weight * 10 % d.step
	}
	zeros, nines := strings.Repeat("0", len(low)-1), strings.Repeat("9", len(low)-1)
	n := dispatch(int(low[0]), int(high[0]), func(digit int) *node {
		from, to := zeros, nines
		if digit == int(low[0]) {
			from = low[1:]
		}
		if digit == int(high[0]) {
			to = high[1:]
		}
		return d.digits(from, to, (remainder+int64(digit-'0')*weight)%d.step)
	})
	d.spend(3 * len(n.options))
	if len(low) == d.places {
		n = pair(literal("."), n)
	}
	if len(low) <= d.places && low == "0"+zeros && remainder == 0 {
		n = optional(n)
	}
	d.memo[key] = n
	return n
}
