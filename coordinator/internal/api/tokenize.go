package api

import (
	"net/http"
)

type tokenized struct {
	Count       int      `json:"count"`
	MaxModelLen int      `json:"max_model_len"`
	Tokens      []int32  `json:"tokens"`
	Pieces      []string `json:"token_strs"`
}

func (s *server) tokenize(x *exchange) error {
	body, err := s.readModelRequest(x)
	if err != nil {
		return err
	}
	var text string
	prompt, isChat := body.Get("prompt"), body.Get("messages").Present()
	switch {
	case isChat && prompt.Present():
		prompt.Refuse("cannot come with messages; send one of them")
	case isChat:
		text = s.render(x.req.Context(), readChat(body))
	default:
		text = prompt.Required().Text()
		s.needTokenizer(prompt)
	}
	addSpecial := body.Get("add_special_tokens").Bool(!isChat)
	withPieces := body.Get("return_token_strs").Bool(false)
	if err := body.Err(); err != nil {
		return err
	}
	ids := append([]int32{}, s.Tokenizer.Encode(text, addSpecial)...)
	answer := tokenized{Count: len(ids), MaxModelLen: s.MaxModelLen, Tokens: ids}
	if withPieces {
		answer.Pieces = make([]string, len(ids))
		for i, id := range ids {
			answer.Pieces[i] = s.Tokenizer.Piece(id)
		}
	}
	return x.send(http.StatusOK, answer)
}

func (s *server) detokenize(x *exchange) error {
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
	return x.send(http.StatusOK, map[string]string{"prompt": s.Tokenizer.Decode(ids, false)})
}
