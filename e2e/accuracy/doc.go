// Package accuracy holds only tests, which compare the whole path from text to logprobs with
// what transformers computes in float32. tools/reference.py writes their data.
package accuracy
