// Package testsize chooses between a test's short form, which `go test` runs, and its long form, which runs
// under LOCKSTEP_TEST_ALL, as in CI. Both assert the same, and the long one covers more cases.
package testsize

import (
	"os"
	"testing"
)

// IsLong reports whether the long forms run.
func IsLong() bool { return os.Getenv("LOCKSTEP_TEST_ALL") != "" }

// Pick returns the value for the form that runs.
func Pick[Value any](short, long Value) Value {
	if IsLong() {
		return long
	}
	return short
}

// Covers reports whether a case runs. The short form takes one of every so many, and the long form all.
func Covers(number, every int) bool { return IsLong() || number%every == 0 }

// OnlyLong skips a test that has no short form, and says what makes it long.
func OnlyLong(t testing.TB, reason string) {
	t.Helper()
	if !IsLong() {
		t.Skip(reason + "; set LOCKSTEP_TEST_ALL=1 to run it")
	}
}
