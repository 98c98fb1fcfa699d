// Package recurrent tests models with recurrent state in the built binary: their answers, and their checkpoints.
package recurrent
