package api

import (
	"net/http"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

func (s *server) tokenize(x *httpx.Exchange) error {
	body, err := s.readModelRequest(x)
	if err != nil {
		return err
	}
	e := s.expensesOf(x)
	var text string
	prompt, isChat := body.Get("prompt"), body.Get("messages").Present()
	switch {
	case isChat && prompt.Present():
		prompt.Refuse("cannot come with messages; send one of them")
	case isChat:
		text = s.render(e, readChat(body))
	default:
		text = prompt.Required().Text()
		s.needTokenizer(prompt)
	}
	addSpecial := body.Get("add_special_tokens").Bool(!isChat)
	withPieces := body.Get("return_token_strs").Bool(false)
	if err := body.Err(); err != nil {
		return err
	}
	var ids []int32
	e.spend(tokenizingCost(len(text), len(text) > quickTextBytes), func() { ids = s.Tokenizer.Encode(text, addSpecial) })
	e.reserve(4*int64(cap(ids)), "its reply")
	if e.err != nil {
		return e.err
	}
	var pieces any
	if withPieces {
		pieces = httpx.List{Len: len(ids), Item: func(i int) any { return s.Tokenizer.Piece(ids[i]) }}
	}
	tokens := httpx.List{Len: len(ids), Item: func(i int) any { return ids[i] }}
	return x.Send(http.StatusOK, httpx.NewObject().With("count", len(ids)).With("max_model_len", s.MaxModelLen).With("tokens", tokens).With("token_strs", pieces))
}

func (s *server) detokenize(x *httpx.Exchange) error {
	body, err := s.readModelRequest(x)
	if err != nil {
		return err
	}
	tokens := body.Get("tokens").Required()
	s.needTokenizer(tokens)
	ids := tokens.Tokens(s.Vocab, maxDetokenized)
	if err := body.Err(); err != nil {
		return err
	}
	var size int64
	for _, id := range ids {
		size += int64(len(s.Tokenizer.Bytes(id)))
	}
	if err := x.Account.Reserve(2*size, "its reply"); err != nil {
		return err
	}
	return x.Send(http.StatusOK, httpx.NewObject().With("prompt", s.Tokenizer.Decode(ids, false)))
}
