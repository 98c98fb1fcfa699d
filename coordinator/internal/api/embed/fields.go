package embed

import (
	"fmt"
	"math"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
)

// maxInputs limits each list of texts in a request, as OpenAI does.
const maxInputs = 2048

// unsupported lists fields of other servers that would change the result, and what to do instead. Each is refused unless it is empty.
var unsupported = []struct{ name, instead string }{
	{"chat_template", "send the finished texts"},
	{"chat_template_kwargs", "send the finished texts"},
	{"input_type", "put the model's prefix before each text"},
	{"instruction", "put it before the text"},
	{"late_chunking", "leave it out"},
	{"max_chunks_per_doc", "use max_tokens_per_doc"},
	{"messages", "send texts"},
	{"mm_processor_kwargs", "send texts"},
	{"output_dimension", "use dimensions"},
	{"padding", "leave it out"},
	{"prompt_name", "put the model's prefix before each text"},
	{"rank_fields", "send each document as one text"},
	{"stream", "leave it out"},
	{"task", "put the model's prefix before each text"},
}

// readShared reads the fields that all routes have.
func (j *job) readShared(body field.Object) {
	j.x.SuggestID(decode.ReadLabel(body.Get("request_id")))
	j.request.Priority = body.Get("priority").Int(0, math.MinInt32, math.MaxInt32)
	j.request.CacheSalt = strings.Clone(decode.ReadSalt(body.Get("cache_salt")))
	j.fit = readFit(body, j.config)
	for _, u := range unsupported {
		if v := body.Get(u.name); !v.IsEmpty() {
			v.Refuse("is not supported; %s", u.instead)
		}
	}
}

// readFit takes vLLM's fields for truncation, and those of Hugging Face's Text Embeddings Inference.
func readFit(body field.Object, c *Config) fit {
	const asManyAsFit = -1
	f := fit{limit: min(c.Served.MaxModelLen, c.Longest()), hasSpecials: body.Get("add_special_tokens").Bool(true)}
	f.truncates = body.Get("truncate").Bool(false)
	if v := body.Get("truncate_prompt_tokens"); v.Present() {
		f.truncates = true
		switch keep := v.Int(asManyAsFit, asManyAsFit, c.Served.MaxModelLen); keep {
		case 0:
			v.Refuse("must be positive, or -1 for as many as fit")
		case asManyAsFit:
		default:
			f.limit = min(f.limit, keep)
		}
	}
	side := body.Get("truncation_side").Or(body.Get("truncation_direction")).OneOf("left", "right", "Left", "Right")
	f.keepsEnd = strings.EqualFold(side, "left")
	return f
}

// source is one input, as a text or as token ids.
type source struct {
	// name is the input's path within the request.
	name   string
	text   string
	tokens []int32
	// most is how many of a text's own tokens are kept, unless it is zero.
	most int
}

func (s *source) errorf(format string, args ...any) error {
	return &field.Error{Param: s.name, Message: s.name + " " + fmt.Sprintf(format, args...)}
}

// oneOrMany reads a list, or any other value as a list of one.
func oneOrMany(v field.Value) []field.Value {
	if !v.IsList() {
		return []field.Value{v.Required()}
	}
	items := v.List(maxInputs)
	if len(items) == 0 {
		v.Refuse("must not be empty")
	}
	return items
}

// readInputs reads a text, a list of token ids, or a list of either.
func readInputs(v field.Value, vocab int) (sources []source) {
	items := []field.Value{v}
	if !v.IsNumberList() {
		items = oneOrMany(v)
	}
	for _, item := range items {
		s := source{name: item.Name()}
		switch {
		case item.IsString():
			s.text = item.Text()
		case item.IsList() && !item.IsEmpty():
			s.tokens = item.Tokens(vocab, math.MaxInt32)
		default:
			item.Refuse("must be a string, or a list of at least one token id")
		}
		sources = append(sources, s)
	}
	return sources
}

// readTexts reads a text or a list of them. A text can also be an object with just that member, as Cohere and Jina write it.
func readTexts(v field.Value, most int) (sources []source) {
	for _, item := range oneOrMany(v) {
		text := item
		if strings.HasPrefix(item.Raw(), "{") {
			object := item.Object()
			text = object.Get("text")
			for _, name := range []string{"image", "video", "content"} {
				if media := object.Get(name); !media.IsEmpty() {
					media.Refuse("is not supported; send only text")
				}
			}
		}
		sources = append(sources, source{name: item.Name(), text: text.Required().Text(), most: most})
	}
	return sources
}
