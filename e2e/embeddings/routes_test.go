package embeddings

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var documents = []string{"Berlin is well known for its museums.", "Berlin has 3.7 million inhabitants.", "Cats purr."}

const query = "How many people live in Berlin?"

func TestFieldsOfAnEmbeddingModel(t *testing.T) {
	s := rig.Serve(t, folder(t, modeltest.MiniLMName), "--embeddings --pooling mean --max-model-len 512")
	body := rig.Request{"input": documents, "model": rig.ModelName}
	want := embed(s, body)

	packed := ask[struct {
		Data  []struct{ Embedding []byte }
		Usage struct {
			Tokens int `json:"prompt_tokens"`
		}
	}](s, "/v1/embeddings", body.With(rig.Request{"encoding_format": "base64"}))
	expectSame(t, "base64", [][]float32{floats(packed.Data[2].Embedding)}, want[2:])

	var ids [][]int
	for _, text := range documents {
		ids = append(ids, ask[struct{ Tokens []int }](s, "/tokenize", rig.Request{"prompt": text}).Tokens)
	}
	if tokens := len(slices.Concat(ids...)); packed.Usage.Tokens != tokens {
		t.Errorf("the usage is %d tokens, want %d", packed.Usage.Tokens, tokens)
	}
	expectSame(t, "lists of ids", embed(s, rig.Request{"input": ids}), want)
	expectSame(t, "one list of ids", embed(s, rig.Request{"input": ids[0]}), want[:1])
	expectSame(t, "own special tokens", embed(s, rig.Request{"input": "[CLS] Cats purr. [SEP]", "add_special_tokens": false}), want[2:])
	kept := rig.Request{"truncate_prompt_tokens": len(ids[2])}
	expectSame(t, "cut at the end", embed(s, kept.With(rig.Request{"input": "Cats purr. Dogs bark."})), want[2:])
	expectSame(t, "cut at the start", embed(s, kept.With(rig.Request{"input": "Dogs bark. Cats purr.", "truncation_side": "left"})), want[2:])
	llama := ask[[]struct{ Embedding [][]float32 }](s, "/embedding", rig.Request{"content": documents[0]})
	expectSame(t, "llama-server's route", llama[0].Embedding, want[:1])

	short := embed(s, body.With(rig.Request{"dimensions": 100}))[0]
	if len(short) != 100 || math.Abs(length(short)-1) > 1e-6 || cosine(short, want[0][:100]) < 1-1e-9 {
		t.Errorf("with 100 dimensions, %d values have the length %v", len(short), length(short))
	}
	for _, raw := range []rig.Request{{"normalize": false}, {"use_activation": false}, {"embd_normalize": -1}} {
		if got := embed(s, body.With(raw))[0]; length(got) < 2 || cosine(got, want[0]) < 1-1e-9 {
			t.Errorf("with %v the length is %v", raw, length(got))
		}
	}
	if got := score(s, rig.Request{"text_1": documents[0], "text_2": documents}); math.Abs(float64(got[1])-cosine(want[0], want[1])) > 1e-6 {
		t.Errorf("the scores %v are not the cosines", got)
	}
	expectRefusalsOfInputs(s)
	expectRefusalsToGenerate(s, "is an embedding model and generates no text; use /v1/embeddings")
}

func expectRefusalsOfInputs(s *rig.Server) {
	for want, body := range map[string]rig.Request{
		"input is required":                 {"input": nil},
		"input must not be empty":           {"input": []string{}},
		"input must not be empty\"":         {"input": "", "add_special_tokens": false},
		"input[1] must be a string, or":     {"input": []any{"a", []int{}}},
		"input[1] must be a token id":       {"input": []int{1, 30522}},
		"limit of 2048 items":               {"input": slices.Repeat([]string{"a"}, 2049)},
		"input has 513 tokens":              {"input": slices.Repeat([]int{7}, 513)},
		"input[0] has 514 tokens":           {"input": []string{strings.Repeat("a ", 512)}},
		"input has more than 1024 tokens":   {"input": strings.Repeat("a ", 3<<20)},
		"a whole number from 1 to 384":      {"dimensions": 385},
		"encoding_format must be one of":    {"encoding_format": "bytes"},
		"embed_dtype must be one of":        {"embed_dtype": "fp8_e4m3"},
		"embd_normalize must be 2":          {"embd_normalize": 1},
		"messages is not supported":         {"messages": []rig.Request{{"role": "user", "content": "a"}}},
		"because the model adds 2":          {"truncate_prompt_tokens": 2},
		"truncate_prompt_tokens must be po": {"truncate_prompt_tokens": 0},
	} {
		expectRefusal(s, "/v1/embeddings", rig.Request{"input": "a"}.With(body), want)
	}
}

func expectRefusalsToGenerate(s *rig.Server, want string) {
	expectRefusal(s, "/v1/completions", rig.Request{"prompt": "a"}, want)
	expectRefusal(s, "/v1/chat/completions", rig.Request{"messages": []rig.Request{{"role": "user", "content": "a"}}}, want)
	expectRefusal(s, "/v1/responses", rig.Request{"input": "a"}, want)
}

type ranking struct {
	Results []struct {
		Index    int
		Score    float32 `json:"relevance_score"`
		Document *struct{ Text string }
	}
}

func TestFieldsOfAReranker(t *testing.T) {
	s := rig.Serve(t, folder(t, modeltest.RerankerName), "--reranking")
	want := score(s, rig.Request{"queries": query, "documents": documents})
	for _, body := range []rig.Request{
		{"text_1": query, "text_2": documents}, {"data_1": []string{query}, "data_2": documents},
		{"queries": []string{query, query, query}, "items": documents},
	} {
		expectSame(t, "another spelling", [][]float32{score(s, body)}, [][]float32{want})
	}
	body := rig.Request{"query": query, "documents": []any{documents[0], rig.Request{"text": documents[1]}, documents[2]}, "top_n": 2}
	for _, route := range []string{"/v1/rerank", "/v2/rerank", "/rerank", "/reranking", "/v1/reranking"} {
		got := ask[ranking](s, route, body).Results
		if len(got) != 2 || got[0].Index != 1 || got[1].Index != 0 || got[0].Score != want[1] || got[0].Document.Text != documents[1] {
			t.Errorf("%s gives %+v, and the scores are %v", route, got, want)
		}
	}
	if got := ask[ranking](s, "/rerank", body.With(rig.Request{"return_documents": false})).Results; got[0].Document != nil {
		t.Errorf("the documents are returned: %+v", got)
	}
	bare := ask[[]struct{ Index, Score float32 }](s, "/rerank", rig.Request{"query": query, "texts": documents})
	if len(bare) != 3 || bare[2].Index != 2 || bare[2].Score != want[2] {
		t.Errorf("with texts, the answer is %+v", bare)
	}
	limited := rig.Request{"queries": query + " Tell me.", "max_tokens_per_query": 7, "documents": documents[0] + " Go.", "max_tokens_per_doc": 8}
	expectSame(t, "with a limit for each text", [][]float32{score(s, limited)}, [][]float32{want[:1]})

	expectRefusal(s, "/score", rig.Request{"text_1": documents[:2], "text_2": documents}, "text_1 has 2 texts and text_2 has 3")
	expectRefusal(s, "/rerank", rig.Request{"query": query}, "documents is required")
	expectRefusal(s, "/rerank", rig.Request{"query": query, "documents": []rig.Request{{"image": "a.png"}}}, "documents[0].image is not supported")
	expectRefusal(s, "/v1/embeddings", rig.Request{"input": "a"}, "is a reranker, which gives scores and no embeddings")
	expectRefusalsToGenerate(s, "is a reranker and generates no text; use /v1/rerank")
}

func TestTheActivationCanBeLeftOut(t *testing.T) {
	s := rig.Serve(t, folder(t, "qwen3-reranker"), "")
	body := rig.Request{"queries": query, "documents": documents[0]}
	probability, logit := score(s, body)[0], score(s, body.With(rig.Request{"use_activation": false}))[0]
	if math.Abs(1/(1+math.Exp(-float64(logit)))-float64(probability)) > 1e-6 {
		t.Errorf("the score is %v, and without the activation %v", probability, logit)
	}
}

func TestAModelThatGeneratesPoolsOnlyWhenAskedTo(t *testing.T) {
	model := modeltest.Tiny(t, modeltest.Shape{})
	s := rig.Launch(t, model, "--api-key secret")
	for _, route := range []string{
		"/v1/embeddings", "/embeddings", "/embedding", "/v1/rerank", "/v2/rerank", "/rerank", "/reranking", "/v1/reranking", "/score", "/v1/score",
	} {
		if status, text := post(s, route, rig.Request{}); status != http.StatusUnauthorized {
			t.Errorf("%s without the key: %d %s", route, status, text)
		}
		status, text := post(s, route, rig.Request{}, "Authorization", "Bearer secret")
		if status != http.StatusNotFound || !strings.Contains(text, "serve this one with --convert embed") {
			t.Errorf("%s: %d %s", route, status, text)
		}
	}
	s = rig.Serve(t, model, `--task embed --pooler-config {"dimensions":48}`)
	body := rig.Request{"input": strings.Repeat("a long text ", 20)}
	first := embed(s, body)
	expectSame(t, "from the prefix cache", embed(s, body), first)
	if hits := s.Metric("vllm:prefix_cache_hits_total"); len(first[0]) != 48 || hits == 0 {
		t.Errorf("%d dimensions, and %v tokens from the cache", len(first[0]), hits)
	}
}

func TestFlagsThatCannotWorkAreRefusedAtTheStart(t *testing.T) {
	generator := modeltest.Tiny(t, modeltest.Shape{})
	encoder, decoder := folder(t, "bert-cls"), folder(t, "qwen3-last")
	for want, args := range map[string][]string{
		"has no head that generates":          {encoder, "--runner", "generate"},
		"has no classifier to rerank with":    {encoder, "--rerank"},
		"has no pages to store":               {encoder, "--kv-store", "memory://"},
		"needs --max-num-batched-tokens 600":  {encoder, "--max-model-len", "600", "--max-num-batched-tokens", "100"},
		"there are no tokens to guess":        {encoder, "-sc", `{"method":"suffix"}`},
		"have 32 dimensions, so 33 cannot":    {encoder, "--pooler-config", `{"dimensions":33}`},
		`unknown key "step_tag_id"`:           {encoder, "--pooler-config", `{"step_tag_id":1}`},
		"--pooling none is not supported":     {encoder, "--pooling", "none"},
		"nothing follows a prompt":            {decoder, "--prefill-replicas", "1"},
		"first token sees no other":           {decoder, "--pooling", "cls"},
		"add --convert embed to pool its sta": {generator, "--pooling", "mean"},
	} {
		output, code := rig.Run(t, slices.Concat([]string{"serve", "--port", "0"}, args)...)
		if code == 0 || !strings.Contains(output, want) {
			t.Errorf("%v: ended with %d, saying %s; want %q", args, code, output, want)
		}
	}
}
