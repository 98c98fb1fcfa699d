package api

import (
	"net/http"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/embed"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

// embeddingRoutes has each route under the names that vLLM and llama-server give it.
func embeddingRoutes(cfg *Config, served *decode.Model) (routes []route) {
	p := embed.New(embed.Config{
		Engine: cfg.Engine, Cores: cfg.Cores, Tokenizer: cfg.Tokenizer, Served: served,
		Model: cfg.Model, Embedder: cfg.Embedder, Longest: cfg.Longest,
	})
	add := func(handle func(*httpx.Exchange) error, patterns ...string) {
		for _, pattern := range patterns {
			routes = append(routes, route{pattern, []string{http.MethodPost}, withKey, handle})
		}
	}
	add(p.Embeddings, "/v1/embeddings")
	add(p.LlamaEmbeddings, "/embeddings", "/embedding")
	add(p.Rerank, "/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking")
	add(p.Score, "/score", "/v1/score")
	return routes
}

// generatingRefusal is nil for a model that generates.
func generatingRefusal(cfg *Config) error {
	switch {
	case cfg.Embedder == nil:
		return nil
	case cfg.Model.Labels > 0:
		return httpx.Errorf(http.StatusBadRequest, "%s is a reranker and generates no text; use /v1/rerank or /score", cfg.Names[0])
	}
	return httpx.Errorf(http.StatusBadRequest, "%s is an embedding model and generates no text; use /v1/embeddings, /v1/rerank or /score", cfg.Names[0])
}
