package embed

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"strconv"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/internal/wire"
)

// embeddings is a request for the vectors of some inputs.
type embeddings struct {
	inputs   []source
	pool     wire.Pool
	isBase64 bool
	// isLlama asks for llama-server's own answer, in place of OpenAI's.
	isLlama bool
}

// Embeddings serves OpenAI's route.
func (p *Protocol) Embeddings(x *httpx.Exchange) error { return p.embed(x, &embeddings{}) }

// LlamaEmbeddings serves llama-server's own route, whose answer is a bare list.
func (p *Protocol) LlamaEmbeddings(x *httpx.Exchange) error {
	return p.embed(x, &embeddings{isLlama: true})
}

func (p *Protocol) embed(x *httpx.Exchange, r *embeddings) error {
	j, err := p.read(x, r.read)
	if err != nil {
		return err
	}
	ctx := x.Context()
	if err := j.encode(ctx, r.inputs, func(e encoder) error { return e.addEach(r.inputs, r.pool) }); err != nil {
		return err
	}
	r.inputs = nil
	x.ReleaseBody()
	vectors, err := j.run(ctx)
	if err != nil {
		return err
	}
	list := httpx.List{Len: len(vectors), Item: func(i int) any { return r.item(i, vectors[i]) }}
	if r.isLlama {
		return x.Send(http.StatusOK, list)
	}
	return x.Send(http.StatusOK, j.answer("embd-").With("data", list))
}

func (r *embeddings) read(j *job, body field.Object) {
	c := j.config
	if c.isReranker() {
		body.Get("model").Refuse("%s is a reranker, which gives scores and no embeddings; use /v1/rerank or /score", c.name())
	}
	input := body.Get("input").Or(body.Get("content"))
	r.isLlama = r.isLlama || input.Name() == "content"
	r.inputs = readInputs(input, c.Model.Vocab)
	r.pool = c.defaultPool()
	r.pool.Size = body.Get("dimensions").Int(r.pool.Size, 1, c.Model.Hidden)
	r.pool.Normalize = readNormalize(body, r.pool.Normalize)
	r.isBase64 = body.Get("encoding_format").OneOf("float", "base64") == "base64"
	body.Get("embed_dtype").OneOf("float32")
	body.Get("output_dtype").Or(body.Get("embedding_type")).OneOf("float")
	body.Get("endianness").OneOf("native", "little")
}

// readNormalize takes vLLM's two names for it, and llama-server's number of a norm.
func readNormalize(body field.Object, fallback bool) bool {
	const none, euclidean = -1, 2
	if norm := body.Get("embd_normalize"); norm.Present() {
		if fallback = norm.Equals(euclidean); !fallback && !norm.Equals(none) {
			norm.Refuse("must be %d for the Euclidean norm, or %d for none", euclidean, none)
		}
	}
	return body.Get("normalize").Or(body.Get("use_activation")).Bool(fallback)
}

func (r *embeddings) item(index int, vector []float32) httpx.Object {
	var written any = asNumbers(vector)
	if r.isBase64 {
		written = asBase64(vector)
	}
	item := httpx.NewObject().With("index", index)
	if r.isLlama {
		return item.With("embedding", httpx.List{Len: 1, Item: func(int) any { return written }})
	}
	return item.With("object", "embedding").With("embedding", written)
}

// asNumbers writes the shortest decimals that read back as the same float32s.
func asNumbers(vector []float32) httpx.Verbatim {
	const usualBytes = 13
	text := append(make([]byte, 0, usualBytes*len(vector)), '[')
	for _, x := range vector {
		text = strconv.AppendFloat(text, float64(x), 'g', -1, 32)
		text = append(text, ',')
	}
	text[len(text)-1] = ']'
	return httpx.Verbatim(text)
}

func asBase64(vector []float32) httpx.Verbatim {
	data, _ := binary.Append(nil, binary.LittleEndian, vector) // A slice of floats always encodes.
	return httpx.Verbatim(`"` + base64.StdEncoding.EncodeToString(data) + `"`)
}
