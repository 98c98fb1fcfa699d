// Package survival tests that no legal request takes the built binary down, or disturbs its other clients.
package survival
