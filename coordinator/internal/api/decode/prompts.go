package decode

import (
	"math"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// SetPrompts makes prompts the input, with the format that their completions must have.
func SetPrompts(d *Decoder, prompts []generate.Source) {
	body := d.Body
	RefuseHere(body, "use /v1/chat/completions", "tools", "top_logprobs")
	for _, name := range budgetFields {
		if v := body.Get(name); v.Present() && !v.Equals(-1) {
			v.Refuse("is not supported on this route; use /v1/chat/completions")
		}
	}
	d.Request.Format = ReadFormat(body, body.Get("response_format"))
	d.Request.Input = generate.Input{Prompts: prompts, AddsSpecialTokens: body.Get("add_special_tokens").Bool(true)}
}

// ReadPrompts takes a string, a list of token ids, or a list of either.
func ReadPrompts(d *Decoder, v field.Value) (prompts []generate.Source, err error) {
	items := []field.Value{v.Required()}
	if v.IsList() && !v.IsNumberList() && !v.IsEmpty() {
		items = v.List(maxSequences)
	}
	if count := len(items) * d.Request.Choices; count > maxSequences {
		v.Refuse("times n makes %d sequences, over the limit of %d", count, maxSequences)
	}
	for _, item := range items {
		source, err := readPrompt(d, item)
		if err != nil {
			return nil, err
		}
		prompts = append(prompts, source)
	}
	return prompts, nil
}

func readPrompt(d *Decoder, v field.Value) (generate.Source, error) {
	source := generate.Source{Field: NameOf(v), IsText: v.IsString()}
	if source.IsText {
		source.Text = v.Text()
		return source, nil
	}
	if !v.IsList() {
		v.Refuse("must be a string or a list of token ids")
		return source, v.Err()
	}
	if d.Request.KeepLast == 0 {
		if err := d.Model.Generator.CheckLength(source.Field, v.Len()); err != nil {
			return source, err
		}
	}
	source.Tokens = v.Tokens(d.Model.Vocab, math.MaxInt)
	return source, nil
}
