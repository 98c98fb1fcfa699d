package grammar

import (
	"fmt"
	"math/big"
)

const maxExponent = 99

// scientific matches positive numbers from low to -negatedHigh, either of which may be nil, as one digit, perhaps
// a fraction, and an exponent. The part before the exponent is in the range too. Otherwise a model that began a number
// outside the range would be made to shrink it with an exponent.
func (d *decimals) scientific(low, negatedHigh *big.Int) *node {
	one := powerOfTen(d.places)
	least := one
	most := new(big.Int).Sub(powerOfTen(d.places+1), big.NewInt(1))
	fewest, greatest := -maxExponent, maxExponent
	if low != nil && low.Cmp(least) > 0 {
		least = low
	}
	if low != nil && low.Sign() > 0 {
		fewest = -powersOfTenWithin(low, least)
	}
	if negatedHigh != nil {
		high := new(big.Int).Neg(negatedHigh)
		if high.Cmp(most) < 0 {
			most = high
		}
		greatest = powersOfTenWithin(most, high)
	}
	mantissa := d.magnitudes(0, least, most)
	if mantissa == nothing {
		return nothing
	}
	return sequence(mantissa, oneByte(setOf("eE")), either(pair(literal("-"), d.exponents(-fewest)), pair(optional(literal("+")), d.exponents(greatest))))
}

// powersOfTenWithin returns how often a positive number can be multiplied by ten without passing a limit.
func powersOfTenWithin(n, limit *big.Int) int {
	if n.Sign() <= 0 {
		return 0
	}
	return min(len(new(big.Int).Quo(limit, n).String())-1, maxExponent)
}

// exponents matches the numbers from 0 to most, with one digit or two.
func (d *decimals) exponents(most int) *node {
	whole := decimals{budget: d.budget, step: 1, memo: map[digitsKey]*node{}}
	return either(whole.digits("0", fmt.Sprint(min(most, 9)), 0), whole.digits("00", fmt.Sprintf("%02d", most), 0))
}
