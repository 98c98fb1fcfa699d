package store

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/natsdial"
)

// Spec is a store's URL, understood.
type Spec struct {
	Name    string // the URL without secrets and options
	Size    int64  // 0 for no bound of ours
	Timeout time.Duration

	Private      bool    // nothing in it outlives this process, or is seen by another
	EvictsItself bool    // it keeps to Size without help
	Unlistable   bool    // it is no Lister
	Speed        float64 // bytes read in a second: a hopeful guess, until that is measured

	url *url.URL
}

var defaults = map[string]Spec{
	"memory":    {Size: 1 << 30, Timeout: 2 * time.Second, Speed: 8e9, Private: true},
	"file":      {Size: 10 << 30, Timeout: 2 * time.Second, Speed: 2e9},
	"jetstream": {Size: 4 << 30, Timeout: 2 * time.Second, Speed: 1e9, EvictsItself: true},
	"redis":     {Size: 1 << 30, Timeout: time.Second, Speed: 1e9},
	"rediss":    {Size: 1 << 30, Timeout: time.Second, Speed: 1e9},
	"mooncake":  {Timeout: 2 * time.Second, Speed: 3e8, Unlistable: true},
}

const (
	forms   = "memory://, file:///DIR, jetstream://BUCKET, redis://HOST:PORT or mooncake://HOST:PORT"
	minSize = 16 << 10
)

var (
	bucketName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	redisPath  = regexp.MustCompile(`^(/\d{0,5})?$`)
	sizeText   = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:([kmgtKMGT])(B|iB)?|B)?$`)
)

// Parse checks a URL's syntax, and touches no store.
func Parse(text string) (Spec, error) {
	spec, err := parse(text)
	if err != nil {
		return Spec{}, fmt.Errorf("--kv-store %q: %w", withoutSecrets(text), err)
	}
	return spec, nil
}

// withoutSecrets works on text that may be no URL at all.
func withoutSecrets(text string) string {
	scheme, rest, found := strings.Cut(text, "://")
	if found {
		scheme += "://"
	} else {
		scheme, rest = "", text
	}
	if scheme != "file://" {
		rest = rest[strings.LastIndexByte(rest, '@')+1:]
	}
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + rest
}

func parse(text string) (Spec, error) {
	u, err := url.Parse(text)
	if err != nil || !strings.Contains(text, "://") || strings.Contains(text, "#") { // err would repeat a password
		return Spec{}, errors.New("not a URL: write " + forms + ", with special characters percent-encoded")
	}
	// Valkey speaks Redis's protocol, and its clients take both spellings.
	u.Scheme = cmp.Or(map[string]string{"valkey": "redis", "valkeys": "rediss"}[u.Scheme], u.Scheme)
	spec, known := defaults[u.Scheme]
	if !known {
		return Spec{}, fmt.Errorf("there is no %s store: use %s", u.Scheme, forms)
	}
	if err := checkAddress(u); err != nil {
		return Spec{}, err
	}
	spec.url, spec.Name = u, u.Scheme+"://"+u.Host+u.Path
	err = spec.setOptions(u.RawQuery)
	return spec, err
}

// checkAddress also gives each store's address one spelling.
func checkAddress(u *url.URL) error {
	redis := strings.HasPrefix(u.Scheme, "redis")
	if u.User != nil && !redis {
		return fmt.Errorf("a %s store takes no user or password", u.Scheme)
	}
	if u.Scheme != "file" {
		u.Path = strings.TrimSuffix(u.Path, "/")
	}
	if redis && u.Port() == "" && u.Hostname() != "" {
		u.Host = net.JoinHostPort(u.Hostname(), "6379")
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	hostAndPort := u.Hostname() != "" && err == nil && port > 0
	switch {
	case u.Scheme == "memory" && u.Host+u.Path != "":
		return errors.New("write it as memory:// or memory://?size=2G")
	case u.Scheme == "file" && (u.Host != "" || filepath.Clean("/"+u.Path) == "/"):
		return errors.New("name a folder by its absolute path, after three slashes: file:///var/cache/lockstep")
	case u.Scheme == "file":
		u.Path = filepath.Clean(u.Path)
	case u.Scheme == "jetstream" && !bucketName.MatchString(u.Host+u.Path):
		return errors.New("write it as jetstream://BUCKET, with 1 to 64 letters, digits, _ and -; the server is that of --nats")
	case redis && (!hostAndPort || !redisPath.MatchString(u.Path)):
		return fmt.Errorf("write it as %s://[[USER]:PASSWORD@]HOST[:PORT][/DB]", u.Scheme)
	case u.Scheme == "mooncake" && (!hostAndPort || u.Path != ""):
		return errors.New("write it as mooncake://HOST:PORT, the address of Mooncake's REST gateway")
	}
	return nil
}

func (s *Spec) setOptions(query string) error {
	options, err := url.ParseQuery(query)
	if err != nil {
		return errors.New("write its options as ?size=2G&timeout=1s")
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		switch value := options.Get(name); {
		case len(options[name]) > 1:
			return fmt.Errorf("the option %q is given twice", name)
		case name == "size":
			if s.Size = parseSize(value); s.Size < minSize {
				return fmt.Errorf("size %q: use bytes from 16K up, such as 500M or 20G", value)
			}
		case name == "timeout":
			if s.Timeout, err = time.ParseDuration(value); err != nil {
				s.Timeout, err = time.ParseDuration(value + "s")
			}
			if err != nil || s.Timeout <= 0 || s.Timeout > time.Hour {
				return fmt.Errorf("timeout %q: use a time above zero and up to an hour, such as 500ms or 2s", value)
			}
		default:
			return fmt.Errorf("there is no option %q: use size and timeout", name)
		}
	}
	return nil
}

// parseSize returns 0 for what is no size. As in the flags, M is a power of 1024 and m of 1000; MiB and MB are what they say.
func parseSize(text string) int64 {
	match := sizeText.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	size, _ := strconv.ParseFloat(match[1], 64)
	if prefix, unit := match[2], match[3]; prefix != "" {
		base := 1000.0
		if unit == "iB" || unit == "" && prefix == strings.ToUpper(prefix) {
			base = 1024
		}
		for range 1 + strings.Index("kmgt", strings.ToLower(prefix)) {
			size *= base
		}
	}
	if size >= 1<<60 {
		return 0
	}
	return int64(size)
}

// Footprint is the part of Size that an entry takes.
func (s Spec) Footprint(valueBytes int) int64 {
	if s.url != nil && s.url.Scheme == "file" {
		return fileFootprint(int64(valueBytes))
	}
	return int64(valueBytes)
}

// LocateNATS says how to reach the NATS that has a jetstream:// store.
type LocateNATS func() (natsdial.Config, error)

// Open makes the store, which connects when it is first used and again after a failure.
// Only jetstream:// calls locateNATS, each time that it needs a connection.
func (s Spec) Open(locateNATS LocateNATS) (Store, error) {
	switch s.url.Scheme {
	case "memory":
		return &memory{}, nil
	case "file":
		return folder(s.url.Path), nil
	case "jetstream":
		if locateNATS == nil {
			return nil, fmt.Errorf("%s needs a connection to NATS", s.Name)
		}
		return newBucket(s.url.Host, s.Size, locateNATS), nil
	case "mooncake":
		return newMooncake(s.url.Host), nil
	}
	return newRedis(s), nil
}
