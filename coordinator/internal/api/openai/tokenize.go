package openai

import (
	"net/http"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
)

const maxDetokenized = 1 << 20

// Tokenize returns the tokens of a text or of a conversation. It takes the fields of vLLM and those of llama-server.
func (p *Protocol) Tokenize(x *httpx.Exchange) error {
	var input generate.Input
	var hasSpellings, hasPieces bool
	err := p.model.ReadBody(x, func(body field.Object) error {
		input = readInputToTokenize(body)
		hasSpellings = body.Get("return_token_strs").Bool(false)
		hasPieces = body.Get("with_pieces").Bool(false)
		return nil
	})
	if err != nil {
		return err
	}
	g := p.model.Generator
	ids, err := g.Tokenize(x.Context(), x.Account, &input)
	if err != nil {
		return err
	}
	tokens := listOfIDs(ids)
	if hasPieces {
		tokens.Item = func(i int) any {
			return httpx.NewObject().With("id", ids[i]).With("piece", respond.TextOrBytes(g.Bytes(ids[i])))
		}
	}
	var spellings any
	if hasSpellings {
		spellings = httpx.List{Len: len(ids), Item: func(i int) any { return g.Piece(ids[i]) }}
	}
	answer := httpx.NewObject().With("count", len(ids)).With("max_model_len", p.model.MaxModelLen)
	return x.Send(http.StatusOK, answer.With("tokens", tokens).With("token_strs", spellings))
}

// readInputToTokenize reads a prompt or a chat.
func readInputToTokenize(body field.Object) (input generate.Input) {
	prompt, isChat := body.Get("prompt").Or(body.Get("content")), body.Get("messages").Present()
	switch {
	case isChat && prompt.Present():
		prompt.Refuse("cannot come with messages; send one of them")
	case isChat:
		decode.RefuseHere(body, "the server's --chat-template renders only messages and tools", "chat_template", "documents")
		input.Conversation = decode.ReadMessages(body)
		input.Conversation.Tools = decode.ReadTools(body).Shown()
	default:
		input.Prompts = []generate.Source{{Field: decode.NameOf(prompt), IsText: true, Text: prompt.Required().Text()}}
	}
	// vLLM adds special tokens to a prompt by default, and llama-server does not add them to its content.
	isAddedByDefault := body.Get("prompt").Present()
	input.AddsSpecialTokens = body.Get("add_special_tokens").Or(body.Get("add_special")).Bool(isAddedByDefault)
	input.IsPlain = !body.Get("parse_special").Bool(true)
	return input
}

// Detokenize returns the text of tokens, under vLLM's name for it and under llama-server's.
func (p *Protocol) Detokenize(x *httpx.Exchange) error {
	var source generate.Source
	err := p.model.ReadBody(x, func(body field.Object) error {
		tokens := body.Get("tokens").Required()
		source = generate.Source{Field: decode.NameOf(tokens), Tokens: tokens.Tokens(p.model.Vocab, maxDetokenized)}
		return nil
	})
	if err != nil {
		return err
	}
	text, err := p.model.Generator.Detokenize(x.Context(), x.Account, &source)
	if err != nil {
		return err
	}
	return x.Send(http.StatusOK, httpx.NewObject().With("prompt", text).With("content", text))
}
