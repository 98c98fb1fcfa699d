package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// Model is an entry of /v1/models.
type Model struct {
	ID      string `json:"id"`
	OwnedBy string `json:"owned_by"`
	MaxLen  int    `json:"max_model_len"` // zero if the server does not say
}

// FindModel returns the named model, or the server's first if name is empty.
// A name that is not listed is left for the server to judge, since it may be an alias.
// It also settles the base path, so it must not run beside another call.
func (c *Client) FindModel(ctx context.Context, name string) (Model, error) {
	list, err := c.listModels(ctx)
	if err != nil {
		return Model{}, err
	}
	for _, model := range list {
		if name == "" || model.ID == name {
			return model, nil
		}
	}
	if name == "" {
		return Model{}, fmt.Errorf("no model is listed at %s/models; correct --url, or pass --model", c.address.bases[0])
	}
	alias := Model{ID: name}
	if len(list) > 0 {
		alias.OwnedBy = list[0].OwnedBy
	}
	return alias, nil
}

// listModels keeps the first base path that has a list. If none has, the likeliest stays.
func (c *Client) listModels(ctx context.Context) ([]Model, error) {
	bases := c.address.bases
	var firstErr error
	for _, base := range bases {
		c.address.bases = []string{base}
		var list struct{ Data []Model }
		err := c.fetchJSON(ctx, "/v1/models", nil, &list)
		failure, isFailure := errors.AsType[*Error](err)
		switch {
		case err == nil:
			return list.Data, nil
		case isFailure && failure.Kind == Connection:
			return nil, err
		case !isFailure || failure.Status != http.StatusNotFound && failure.Status != http.StatusMethodNotAllowed:
			firstErr = cmp.Or(firstErr, err)
		}
	}
	c.address.bases = bases[:1]
	return nil, firstErr
}

// Tokenize returns the ids of text, with the special tokens that a prompt would get if special is set.
func (c *Client) Tokenize(ctx context.Context, model Model, text string, special bool) ([]int32, error) {
	body := map[string]any{"model": model.ID, "prompt": text, "add_special_tokens": special}
	if model.IsLlamaCpp() {
		body = map[string]any{"content": text, "add_special": special}
	}
	var reply struct{ Tokens []int32 }
	if err := c.fetchJSON(ctx, "/tokenize", body, &reply); err != nil {
		return nil, err
	}
	if len(reply.Tokens) == 0 {
		return nil, errors.New("/tokenize gave no tokens")
	}
	return reply.Tokens, nil
}

// IsLlamaCpp reports whether the server is llama-server, whose extensions differ from vLLM's.
func (m Model) IsLlamaCpp() bool { return m.OwnedBy == "llamacpp" }

// Stall is an entry of Lockstep's /debug/stalls.
type Stall struct {
	ID      json.RawMessage `json:"id"`
	Time    string          `json:"time"`
	Verdict string          `json:"verdict"`
	Cause   string          `json:"cause"`
	Rank    int             `json:"rank"`
	Host    string          `json:"host"`
}

// Stalls returns the stalls that the server remembers, newest last. Only Lockstep has the route.
func (c *Client) Stalls(ctx context.Context) ([]Stall, error) {
	var reply struct{ Stalls []Stall }
	err := c.fetchJSON(ctx, "/debug/stalls?brief", nil, &reply)
	return reply.Stalls, err
}

// Drafts counts guessed tokens.
type Drafts struct{ Proposed, Accepted int }

// DraftTotals reads vLLM's speculation counters from /metrics, summed over their labels.
func (c *Client) DraftTotals(ctx context.Context) (Drafts, error) {
	page, err := c.fetch(ctx, "/metrics", nil)
	if err != nil {
		return Drafts{}, err
	}
	proposed, found := sumCounter(string(page), "vllm:spec_decode_num_draft_tokens_total")
	if !found {
		return Drafts{}, fmt.Errorf("%s/metrics has no speculation counters", c.URL())
	}
	accepted, _ := sumCounter(string(page), "vllm:spec_decode_num_accepted_tokens_total")
	return Drafts{proposed, accepted}, nil
}

func sumCounter(page, name string) (total int, found bool) {
	for line := range strings.Lines(page) {
		rest, ok := strings.CutPrefix(line, name)
		if !ok || !strings.HasPrefix(rest, "{") && !strings.HasPrefix(rest, " ") {
			continue
		}
		if fields := strings.Fields(rest[strings.LastIndex(rest, "}")+1:]); len(fields) > 0 {
			if value, err := strconv.ParseFloat(fields[0], 64); err == nil {
				total, found = total+int(value), true
			}
		}
	}
	return total, found
}
