package client

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func serve(t *testing.T, pages map[string]string) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		fmt.Fprint(w, pages[r.URL.Path])
	}))
	t.Cleanup(server.Close)
	client, err := New(server.URL+"/v1/", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestDraftTotalsAreSummedOverLabels(t *testing.T) {
	client := serve(t, map[string]string{"/metrics": `# TYPE vllm:spec_decode_num_draft_tokens_total counter
vllm:spec_decode_num_draft_tokens_total{engine="0",model_name="a } b"} 1e+03
vllm:spec_decode_num_draft_tokens_total{engine="1"} 200.0 1700000000
vllm:spec_decode_num_accepted_tokens_total 600
vllm:spec_decode_num_accepted_tokens_total_created 1.7e9
`})
	if got, err := client.DraftTotals(t.Context()); err != nil || got != (Drafts{1200, 600}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestLlamaServersTimingsGiveCacheHitsAndDrafts(t *testing.T) {
	client := serve(t, map[string]string{Chat: "data:{\"choices\":[{\"delta\":{\"content\":null}}]}\r\n\r\n" +
		"data: {\"choices\":[{\"delta\":\ndata: {\"content\":\"hi\"},\"finish_reason\":\"stop\"}]}\n\n" +
		`data: {"usage":{"prompt_tokens":9,"completion_tokens":4},"timings":{"cache_n":5,"draft_n":3,"draft_n_accepted":2}}`})
	answer, err := client.Stream(t.Context(), Call{Route: Chat, Body: map[string]any{}, FirstWait: time.Minute, NextWait: time.Minute})
	if u := answer.Usage; err != nil || answer.Text != "hi" || len(answer.Arrivals) != 1 || u.Output != 4 || *u.Cached != 5 || u.Drafts != (Drafts{3, 2}) {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestAnAddressLosesItsPasswordInReports(t *testing.T) {
	client, err := New("https://me:secret@host:1/proxy/v1/chat/completions?key=secret", "", nil)
	if err != nil || client.URL() != "https://host:1/proxy" {
		t.Errorf("got %v, %v", client, err)
	}
}

func TestNoKeepAliveUsesAConnectionOnce(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }))
	defer server.Close()
	for _, once := range []bool{false, true} {
		client, err := New(server.URL, "", nil)
		if err != nil {
			t.Fatal(err)
		}
		client.NoKeepAlive = once
		first, _ := client.Get(t.Context(), "/")
		second, err := client.Get(t.Context(), "/")
		if err != nil || (string(first) != string(second)) != once {
			t.Errorf("NoKeepAlive %t: requests came from %s and %s: %v", once, first, second, err)
		}
	}
}
