package store

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

const mooncakePrefix = "lockstep-"

// mooncake is Mooncake Store's REST gateway. It stores text, so values go as base64. It cannot list.
type mooncake struct {
	api    string
	client *http.Client
}

func newMooncake(address string) mooncake {
	return mooncake{"http://" + address + "/api/", &http.Client{
		Transport:     &http.Transport{MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute, DisableCompression: true}, // and no proxy
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// call returns the body of a 200, and ErrMiss for the gateway's own 404.
func (m mooncake) call(ctx context.Context, method, route string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, m.api+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := m.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply := bytes.NewBuffer(make([]byte, 0, min(max(response.ContentLength, 0), MaxValueBytes)+bytes.MinRead))
	if _, err := reply.ReadFrom(io.LimitReader(response.Body, MaxValueBytes)); err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return reply.Bytes(), nil
	}
	var refusal struct{ Error string }
	switch {
	case json.Unmarshal(reply.Bytes(), &refusal) != nil || refusal.Error == "":
		return nil, fmt.Errorf("HTTP %d, and not from Mooncake's gateway: give the address of mc_store_rest_server", response.StatusCode)
	case response.StatusCode == http.StatusNotFound && method == http.MethodGet:
		return nil, ErrMiss
	}
	return nil, fmt.Errorf("HTTP %d: %.200s", response.StatusCode, refusal.Error)
}

func (m mooncake) Get(ctx context.Context, key string) ([]byte, error) {
	text, err := m.call(ctx, http.MethodGet, "get/"+mooncakePrefix+key, nil)
	if err != nil {
		return nil, err
	} else if len(text) == 0 { // how the gateway reports a failed read
		return nil, ErrMiss
	}
	value, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return foreign, nil
	}
	return value, nil
}

func (m mooncake) Put(ctx context.Context, key string, value []byte) error {
	body, err := json.Marshal(struct {
		Key   string `json:"key"`
		Value []byte `json:"value"`
	}{mooncakePrefix + key, value})
	if err == nil {
		_, err = m.call(ctx, http.MethodPut, "put", body)
	}
	return err
}

// Delete fails while a recent read holds a lease on the entry. The gateway gives the same error if there is no entry.
func (m mooncake) Delete(ctx context.Context, key string) error {
	_, err := m.call(ctx, http.MethodDelete, "remove/"+mooncakePrefix+key, nil)
	if err == nil {
		return nil
	}
	var answer struct{ Exists *bool }
	if reply, askErr := m.call(ctx, http.MethodGet, "exist/"+mooncakePrefix+key, nil); askErr == nil &&
		json.Unmarshal(reply, &answer) == nil && answer.Exists != nil && !*answer.Exists {
		return nil
	}
	return err
}

func (m mooncake) Close() { m.client.CloseIdleConnections() }
