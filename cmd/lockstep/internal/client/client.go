// Package client is a small streaming client for OpenAI-compatible servers. Every call is bounded in time.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	dialTimeout   = 5 * time.Second
	lookupTimeout = 10 * time.Second // for the routes that run no model
	maxReplyBytes = 64 << 20
)

// Client talks to one server. It is safe for concurrent use.
type Client struct {
	address address
	key     string
	http    *http.Client

	// NoKeepAlive gives each request a new connection. Set it before the first.
	NoKeepAlive bool
	// Header goes with every request, and wins over the client's own headers.
	Header http.Header
}

// New accepts an address with or without its scheme, its base path and a route. A nil transport is the network.
func New(text, key string, transport http.RoundTripper) (*Client, error) {
	address, err := parseAddress(text)
	if err != nil {
		return nil, err
	}
	if transport == nil {
		transport = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSHandshakeTimeout: dialTimeout,
			MaxIdleConnsPerHost: 1 << 14,
			// Uvicorn and llama-server close idle connections after 5 s; a request sent just then would be lost.
			IdleConnTimeout:    3 * time.Second,
			DisableCompression: true,
		}
	}
	// A redirect would turn a POST into a GET and put a second round trip into the figures.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{address: address, key: strings.TrimSpace(key), http: &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// URL is the server's address without any password or query.
func (c *Client) URL() string {
	root := c.address.root
	return root.Scheme + "://" + root.Host + root.Path
}

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// send posts body, or gets the route if body is nil. Any status but 200 is an *Error.
func (c *Client) send(ctx context.Context, route string, body any) (*http.Response, error) {
	method, payload := http.MethodGet, []byte(nil)
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, c.address.locate(route), bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	req.Close = c.NoKeepAlive
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	c.addHeaders(req, route)
	resp, err := c.http.Do(req)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		return nil, &Error{Kind: Connection, Message: err.Error()}
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, statusError(resp)
	}
	return resp, nil
}

func (c *Client) addHeaders(req *http.Request, route string) {
	if c.key != "" {
		req.Header.Set("Authorization", "Bearer "+c.key)
	}
	if route == Messages {
		req.Header.Set("Anthropic-Version", "2023-06-01")
		if c.key != "" {
			req.Header.Set("X-Api-Key", c.key)
		}
	}
	maps.Copy(req.Header, c.Header)
	req.Host = cmp.Or(c.Header.Get("Host"), req.Host)
}

// Get reads a route that runs no model. It may have a query.
func (c *Client) Get(ctx context.Context, route string) ([]byte, error) {
	return c.fetch(ctx, route, nil)
}

func (c *Client) fetch(ctx context.Context, route string, body any) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lookupTimeout, fmt.Errorf("no answer in %v", lookupTimeout))
	defer cancel()
	resp, err := c.send(ctx, route, body)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
}

func (c *Client) fetchJSON(ctx context.Context, route string, body, reply any) error {
	data, err := c.fetch(ctx, route, body)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, reply); err != nil {
		return fmt.Errorf("%s did not answer with the expected JSON: %w", route, err)
	}
	return nil
}

// Explain adds the server's address and, where one is known, the fix to an error that ends a command.
func (c *Client) Explain(err error) error {
	failure, ok := errors.AsType[*Error](err)
	switch {
	case !ok:
	case failure.Kind == Connection:
		return fmt.Errorf("cannot reach %s: %w; start the server or correct --url", c.URL(), err)
	case failure.deniesAccess() && c.key == "":
		return fmt.Errorf("%s wants a key (%w); pass --api-key", c.URL(), err)
	case failure.deniesAccess():
		return fmt.Errorf("%s refused the key (%w); correct --api-key", c.URL(), err)
	}
	return fmt.Errorf("%s: %w", c.URL(), err)
}
