package embed

import (
	"cmp"
	"math"
	"net/http"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/internal/wire"
)

// pairs is documents to be scored, each against its own query or all against one.
type pairs struct {
	queries, documents []source
	pool               wire.Pool
}

func (s *pairs) read(j *job, body field.Object, queries, documents field.Value) {
	s.queries = readTexts(queries, body.Get("max_tokens_per_query").Int(0, 0, math.MaxInt32))
	s.documents = readTexts(documents, body.Get("max_tokens_per_doc").Int(0, 0, math.MaxInt32))
	if len(s.queries) > 1 && len(s.queries) != len(s.documents) {
		queries.Refuse("has %d texts and %s has %d; give one, or one for each", len(s.queries), documents.Name(), len(s.documents))
	}
	s.pool = j.config.defaultPool()
	// As in vLLM, asking for the activation gives the model's own, which may be none.
	isActivated := body.Get("use_activation").Or(body.Get("activation")).Or(body.Get("softmax")).Bool(true)
	isRaw := body.Get("raw_scores").Bool(false)
	s.pool.Sigmoid = s.pool.Sigmoid && isActivated && !isRaw
	s.pool.Normalize = !j.config.isReranker()
	if !j.fit.hasSpecials && j.config.isReranker() {
		body.Get("add_special_tokens").Refuse("must be true, because a reranker needs them to tell the query from the document")
	}
}

// score gives a reranker's score of each pair, or the cosine of an embedding model's two vectors.
func (s *pairs) score(j *job) ([]float32, error) {
	ctx, all := j.x.Context(), slices.Concat(s.queries, s.documents)
	err := j.encode(ctx, all, func(e encoder) error {
		if j.config.isReranker() {
			return e.addPairs(s.queries, s.documents, s.pool)
		}
		return e.addEach(all, s.pool)
	})
	if err != nil {
		return nil, err
	}
	vectors, err := j.run(ctx)
	if err != nil {
		return nil, err
	}
	scores := make([]float32, len(s.documents))
	for i := range scores {
		if j.config.isReranker() {
			scores[i] = vectors[i][0]
		} else {
			scores[i] = dot(vectors[i%len(s.queries)], vectors[len(s.queries)+i])
		}
	}
	return scores, nil
}

// dot has the same bits on every CPU, because the product of two float32s is exact in a float64.
func dot(a, b []float32) float32 {
	var sum float64
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return float32(sum)
}

// Score serves vLLM's route, with each of the names that its two fields have had.
func (p *Protocol) Score(x *httpx.Exchange) error {
	var s pairs
	j, err := p.read(x, func(j *job, body field.Object) {
		queries := body.Get("queries").Or(body.Get("text_1")).Or(body.Get("data_1"))
		documents := body.Get("documents").Or(body.Get("items")).Or(body.Get("text_2")).Or(body.Get("data_2"))
		s.read(j, body, queries, documents)
	})
	if err != nil {
		return err
	}
	scores, err := s.score(j)
	if err != nil {
		return err
	}
	list := httpx.List{Len: len(scores), Item: func(i int) any {
		return httpx.NewObject().With("index", i).With("object", "score").With("score", scores[i])
	}}
	return x.Send(http.StatusOK, j.answer("score-").With("data", list))
}

// reranking is a request to order documents by their score against one query.
type reranking struct {
	pairs
	// top is how many are listed. Zero means all.
	top      int
	hasTexts bool
	// isTEI asks for the answer of Text Embeddings Inference, a bare list, which llama-server gives for the field texts.
	isTEI bool
}

// Rerank serves the route of Jina and Cohere, as vLLM and llama-server do.
func (p *Protocol) Rerank(x *httpx.Exchange) error {
	var r reranking
	j, err := p.read(x, r.read)
	if err != nil {
		return err
	}
	scores, err := r.score(j)
	if err != nil {
		return err
	}
	order := make([]int, len(scores))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	list := httpx.List{Len: min(cmp.Or(r.top, len(order)), len(order)), Item: func(i int) any { return r.item(order[i], scores[order[i]]) }}
	if r.isTEI {
		return x.Send(http.StatusOK, list)
	}
	return x.Send(http.StatusOK, j.answer("rerank-").With("results", list))
}

func (r *reranking) read(j *job, body field.Object) {
	query, documents := body.Get("query"), body.Get("documents").Or(body.Get("texts"))
	if query.IsList() {
		query.Refuse("must be one text; /score takes several")
	}
	r.pairs.read(j, body, query, documents)
	r.isTEI = documents.Name() == "texts"
	r.top = body.Get("top_n").Or(body.Get("top_k")).Int(0, 0, math.MaxInt32)
	r.hasTexts = body.Get("return_documents").Or(body.Get("return_text")).Bool(!r.isTEI)
}

func (r *reranking) item(index int, score float32) httpx.Object {
	item, text := httpx.NewObject().With("index", index), r.documents[index].text
	switch {
	case r.isTEI && r.hasTexts:
		return item.With("score", score).With("text", text)
	case r.isTEI:
		return item.With("score", score)
	case r.hasTexts:
		return item.With("relevance_score", score).With("document", httpx.NewObject().With("text", text))
	}
	return item.With("relevance_score", score)
}
