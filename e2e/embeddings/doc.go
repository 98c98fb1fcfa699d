// Package embeddings tests embedding models and rerankers through the built binary. It has only tests.
package embeddings
