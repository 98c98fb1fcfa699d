package budget

// Account is the memory that one request holds, in live bytes. It is safe for concurrent use.
//
// A refusal ends the request. It takes effect for the others in the same instant, or else several that grow at once
// could each be refused for what the others are about to give back.
type Account struct {
	budget *Budget
	held   int64
	// refusal is what ended the request, and isClosed says that it holds nothing from now on.
	refusal  *Refusal
	isClosed bool
}

// Open returns an empty account, which must be closed.
func (b *Budget) Open() *Account { return &Account{budget: b} }

// Held is what the account holds.
func (a *Account) Held() int64 {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.held
}

// Most is what an account can reserve in all, on an idle server.
func (a *Account) Most() int64 { return a.budget.capacity / 2 }

// Reserve adds bytes for a request that is being prepared. The purpose is a noun phrase, as in "its prompts".
// If it returns a *Refusal, the account is closed, so the caller must drop all that it holds without waiting for anything.
func (a *Account) Reserve(bytes int64, purpose string) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.refusal != nil {
		return a.refusal
	}
	if bytes <= 0 || a.hasRoomToPrepare(bytes) {
		a.add(bytes)
		return nil
	}
	refusal := b.refuse(purpose, a.held+bytes, a.Most())
	if !refusal.Never && costlyPart(a.held) > 0 {
		b.turns.noteRefused(bytes)
	}
	a.close()
	a.refusal = refusal
	return refusal
}

// Extend adds bytes for a reply that has begun, which has more room than a request that has not.
// If it returns a *Refusal, the account stays charged until it is closed, since the client may be slow to take the error.
func (a *Account) Extend(bytes int64, purpose string) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.refusal != nil {
		return a.refusal
	}
	if a.isClosed || a.hasRoomToReply(bytes) {
		a.add(bytes)
		return nil
	}
	a.refusal = b.refuse(purpose, a.held+bytes, a.Most())
	b.leaving += costlyPart(a.held)
	return a.refusal
}

// Grow adds bytes whether or not there is room, for a request that was admitted and must not fail now.
// While the budget is overdrawn, nothing new is admitted.
func (a *Account) Grow(bytes int64) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.add(bytes)
}

// Release gives bytes back.
func (a *Account) Release(bytes int64) { a.Grow(-bytes) }

// Close gives everything back. It may be called again.
func (a *Account) Close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.close()
}

func (a *Account) close() {
	a.add(-a.held)
	a.isClosed = true
}

func (a *Account) hasRoomToPrepare(bytes int64) bool {
	b := a.budget
	total := b.admitted + b.arriving + bytes
	if costlyPart(a.held+bytes) == 0 {
		return total <= b.capacity/8*7
	}
	costly := a.costlyAfter(bytes)
	if costlyPart(a.held) == 0 {
		costly += b.turns.wanted
	}
	return total <= b.capacity/4*3 && costly <= a.Most()
}

// hasRoomToReply leaves out arrivals, which make do with less when accounts grow.
func (a *Account) hasRoomToReply(bytes int64) bool {
	b := a.budget
	if a.held+bytes > a.Most() || b.admitted+bytes > b.capacity {
		return false
	}
	return costlyPart(a.held+bytes) == 0 || a.costlyAfter(bytes)-b.leaving <= a.Most()+b.capacity/16
}

// costlyAfter is what all costly accounts would hold, if this one grew by so much.
func (a *Account) costlyAfter(bytes int64) int64 {
	return a.budget.costly - costlyPart(a.held) + costlyPart(a.held+bytes)
}

func (a *Account) add(bytes int64) {
	if a.isClosed {
		return
	}
	b := a.budget
	costly := a.costlyAfter(bytes)
	if a.refusal != nil {
		b.leaving += costly - b.costly
	}
	b.costly = costly
	b.admitted += bytes
	a.held += bytes
	b.notePeak()
}

// costlyPart is what an account that holds so much adds to the costly ones' sum.
func costlyPart(held int64) int64 {
	if held <= smallBytes {
		return 0
	}
	return held
}
