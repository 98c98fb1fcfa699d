package budget

// Account is the memory that one request holds, in live bytes. One goroutine uses it.
type Account struct {
	budget *Budget
	held   int64
}

// Open returns an empty account, which must be closed.
func (b *Budget) Open() *Account { return &Account{budget: b} }

// Held is what the account holds.
func (a *Account) Held() int64 { return a.held }

// Most is what an account can reserve in all, on an idle server.
func (a *Account) Most() int64 { return a.budget.capacity / 2 }

// Reserve adds bytes to the account, or returns a *Refusal. The purpose is a noun phrase, as in "its reply".
func (a *Account) Reserve(bytes int64, purpose string) error {
	return a.Resize(a.held+bytes, purpose)
}

// Resize makes the account hold so many bytes in all, or returns a *Refusal. It can always shrink.
func (a *Account) Resize(bytes int64, purpose string) error {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > a.held && !a.fits(bytes) {
		return b.refuse(purpose, bytes, a.Most())
	}
	a.set(bytes)
	return nil
}

// Grow adds bytes whether or not there is room, for a request that was admitted and must not fail now.
// While the budget is overdrawn, nothing new is admitted.
func (a *Account) Grow(bytes int64) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.set(a.held + bytes)
}

// Release gives bytes back.
func (a *Account) Release(bytes int64) { a.Grow(-bytes) }

// Close gives everything back.
func (a *Account) Close() { a.Release(a.held) }

func (a *Account) fits(bytes int64) bool {
	b := a.budget
	total := b.admitted + b.arriving - a.held + bytes
	if costlyPart(bytes) == 0 {
		return total <= b.capacity/8*7
	}
	return total <= b.capacity/4*3 && b.costly-costlyPart(a.held)+bytes <= a.Most()
}

func (a *Account) set(bytes int64) {
	b := a.budget
	b.admitted += bytes - a.held
	b.costly += costlyPart(bytes) - costlyPart(a.held)
	a.held = bytes
	b.notePeak()
}

// costlyPart is what an account that holds so much adds to the costly ones' sum.
func costlyPart(held int64) int64 {
	if held <= smallBytes {
		return 0
	}
	return held
}
