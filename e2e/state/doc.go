// Package state tests, in the built binary, the classes of state beyond plain pages: recurrent state with its
// checkpoints, and windowed pages.
package state
