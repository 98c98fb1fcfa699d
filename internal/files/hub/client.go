package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// client asks the hub about one model's files.
type client struct {
	environment
	model    string
	http     *http.Client
	progress *progress
}

// remoteFile is what the hub says of a file.
type remoteFile struct {
	name, commit string
	etag         string // the SHA-256 of a large file, or git's SHA-1 of a small one; a mirror may have others
	size         int64
}

var (
	errNoFile = errors.New("the hub has no such file")
	etagForm  = regexp.MustCompile(`^[0-9a-zA-Z][\w-]{7,127}$`)
	// rateLimit finds the seconds until a quota is renewed, as in "api";r=0;t=55.
	rateLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)
)

const maxRedirects = 10

func newClient(env environment, model string, progress *progress) *client {
	c := &client{environment: env, model: model, progress: progress}
	c.http = &http.Client{
		// Compression would hide a file's size and shift its ranges.
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true},
		CheckRedirect: c.checkRedirect,
	}
	return c
}

func (c *client) checkRedirect(next *http.Request, via []*http.Request) error {
	// net/http would pass the token on to a subdomain, to another port, and from HTTPS to HTTP.
	if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
		next.Header.Del("Authorization")
	}
	switch {
	case next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "":
		return http.ErrUseLastResponse // the redirect describes a large file; the store that it leads to does not
	case len(via) >= maxRedirects:
		return errors.New("too many redirects")
	}
	return nil
}

func (c *client) fileAddress(revision, name string) *url.URL {
	return c.endpoint.JoinPath(c.model, "resolve", url.PathEscape(revision), strings.ReplaceAll(url.PathEscape(name), "%2F", "/"))
}

// request asks for something of a revision, from an offset. It turns every refusal into an error.
func (c *client) request(ctx context.Context, method string, address *url.URL, revision string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "lockstep")
	request.Header.Set("Accept-Encoding", "identity")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := c.http.Do(request)
	if err != nil {
		// The wrapper quotes the address, which after a redirect holds a signature.
		return nil, transient{error: cmp.Or(context.Cause(ctx), errors.Unwrap(err), err)}
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, c.refusal(response, revision)
	}
	return response, nil
}

func (c *client) refusal(response *http.Response, revision string) error {
	token := "set HF_TOKEN to a token that can read it"
	if c.token != "" {
		token = "check that the token is valid and can read it"
	}
	switch code, status := response.Header.Get("X-Error-Code"), response.StatusCode; {
	case code == "GatedRepo":
		return fmt.Errorf("%s is gated: accept its terms at %s, and %s", c.model, c.endpoint.JoinPath(c.model).Redacted(), token)
	case code == "RevisionNotFound":
		return fmt.Errorf("%s has no revision %q: give --revision a branch, a tag or a commit id", c.model, revision)
	case code == "RepoNotFound", status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%s is not a folder, and the hub has no such model or denies access to it (HTTP %d): check the spelling, or %s",
			c.model, status, token)
	case status == http.StatusNotFound:
		return errNoFile
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		if quota := rateLimit.FindStringSubmatch(response.Header.Get("RateLimit")); quota != nil {
			left, _ := strconv.ParseUint(quota[1], 10, 16)
			seconds = max(seconds, left+1) // which was rounded down
		}
		return transient{fmt.Errorf("HTTP %d %s", status, http.StatusText(status)), time.Duration(seconds) * time.Second}
	default:
		return fmt.Errorf("%s answers HTTP %d for %s: check HF_ENDPOINT and any proxy", c.endpoint.Host, status, c.model)
	}
}

func (c *client) stat(ctx context.Context, revision, name string) (file remoteFile, err error) {
	err = c.retry(ctx, name, func() (advanced bool, err error) {
		file, err = c.statOnce(ctx, revision, name, c.statTimeout)
		return false, err
	})
	return file, err
}

func (c *client) statOnce(ctx context.Context, revision, name string, timeout time.Duration) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	response, err := c.request(ctx, http.MethodHead, c.fileAddress(revision, name), revision, 0)
	if err != nil {
		return remoteFile{}, err
	}
	defer response.Body.Close()
	header := response.Header
	file := remoteFile{
		name: name, commit: header.Get("X-Repo-Commit"),
		etag: strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`),
	}
	file.size, err = strconv.ParseInt(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 64)
	// The commit and the etag become paths, so nothing but a plain word will do.
	if err != nil || file.size < 0 || !commitID.MatchString(file.commit) || !etagForm.MatchString(file.etag) {
		return remoteFile{}, fmt.Errorf("%s does not answer like a model hub (no commit, hash or size for %q): check HF_ENDPOINT and any proxy",
			c.endpoint.Host, name)
	}
	return file, nil
}

// listing is the files of one commit.
type listing struct {
	commit string
	files  []string
}

const maxListingBytes = 64 << 20

func (c *client) list(ctx context.Context, revision string) (repo listing, err error) {
	err = c.retry(ctx, "the list of files", func() (advanced bool, err error) {
		repo, err = c.listOnce(ctx, revision, c.statTimeout)
		return false, err
	})
	return repo, err
}

func (c *client) listOnce(ctx context.Context, revision string, timeout time.Duration) (listing, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	notAHub := fmt.Errorf("%s does not answer like a model hub (no list of the files of %s): check HF_ENDPOINT and any proxy", c.endpoint.Host, c.model)
	response, err := c.request(ctx, http.MethodGet, c.endpoint.JoinPath("api/models", c.model, "revision", url.PathEscape(revision)), revision, 0)
	if errors.Is(err, errNoFile) {
		return listing{}, notAHub
	} else if err != nil {
		return listing{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxListingBytes))
	if err != nil {
		return listing{}, transient{error: cmp.Or(context.Cause(ctx), err)}
	}
	var answer struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	if json.Unmarshal(text, &answer) != nil || !commitID.MatchString(answer.SHA) {
		return listing{}, notAHub
	}
	repo := listing{commit: answer.SHA}
	for _, file := range answer.Siblings {
		if fs.ValidPath(file.RFilename) { // it becomes a path in the cache
			repo.files = append(repo.files, file.RFilename)
		}
	}
	return repo, nil
}

// transient is a failure that another attempt may not meet.
type transient struct {
	error
	retryAfter time.Duration
}

const (
	maxAttempts = 4
	firstPause  = 250 * time.Millisecond
	maxPause    = 301 * time.Second // the hub counts requests for five minutes at a time
)

// retry repeats an attempt until it fails for good, or maxAttempts times without advancing.
func (c *client) retry(ctx context.Context, name string, attempt func() (advanced bool, err error)) error {
	for failures := 1; ; failures++ {
		advanced, err := attempt()
		passing, ok := errors.AsType[transient](err)
		if !ok {
			return err
		}
		if advanced {
			failures = 1
		}
		if failures == maxAttempts {
			return fmt.Errorf("cannot fetch %q of %s from %s (%w): check the network and HF_ENDPOINT, then try again; a download resumes",
				name, c.model, c.endpoint.Host, err)
		}
		pause := min(max(firstPause<<(failures-1), passing.retryAfter), maxPause)
		if passing.retryAfter > 0 {
			c.progress.note("%s asks for a pause (%v): waiting %v to fetch %s", c.endpoint.Host, err, pause, name)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
