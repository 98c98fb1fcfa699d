package generate

import (
	"context"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
)

// A text up to this size is rendered or tokenized in some tens of milliseconds.
const quickTextBytes = 64 << 10

// payer is the request on whose behalf work is done.
type payer struct {
	ctx     context.Context
	account *budget.Account
	cores   *budget.Cores
}

func (p payer) spend(cost budget.Cost, work func() error) error {
	return p.cores.Spend(p.ctx, p.account, cost, work)
}

// textCost is that of work on a request's text. Quick work reserves no scratch memory, since its bound is far
// above what it takes and would get an ordinary request refused whenever the costly ones have used up their share.
func textCost(purpose string, requestBytes, scratchBytes int) budget.Cost {
	if requestBytes <= quickTextBytes {
		return budget.Cost{Purpose: purpose}
	}
	return budget.Cost{Purpose: purpose, ScratchBytes: int64(scratchBytes), IsSlow: true}
}
