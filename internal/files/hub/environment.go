package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

// environment is the settings that all of the hub's clients share.
type environment struct {
	endpoint    *url.URL
	cacheDir    string
	llamaCache  string // LLAMA_CACHE, unless the options name a cache
	token       string
	offline     bool
	statTimeout time.Duration // for the answer about one file
	idleTimeout time.Duration // for a download's next bytes
}

const (
	defaultTimeout = 10 * time.Second
	maxTimeout     = 10 * time.Minute
)

// readEnvironment takes from the environment what the options leave open.
func readEnvironment(options Options) (environment, error) {
	home := pathVariable("HF_HOME")
	if userCache := cmp.Or(pathVariable("XDG_CACHE_HOME"), expand("~/.cache")); home == "" && userCache != "" {
		home = filepath.Join(userCache, "huggingface")
	}
	cacheDir := cmp.Or(expand(os.ExpandEnv(options.CacheDir)), pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"))
	tokenPath := pathVariable("HF_TOKEN_PATH")
	if home != "" {
		cacheDir, tokenPath = cmp.Or(cacheDir, filepath.Join(home, "hub")), cmp.Or(tokenPath, filepath.Join(home, "token"))
	}
	if cacheDir == "" {
		return environment{}, errors.New("there is no home folder to keep models in: set HF_HOME to a folder")
	}
	env := environment{
		cacheDir: cacheDir,
		token:    strings.Trim(cmp.Or(options.Token, implicitToken(tokenPath)), " \t\r\n\ufeff"),
		offline:  options.Offline || isOn(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
	}
	if options.CacheDir == "" {
		env.llamaCache = pathVariable("LLAMA_CACHE")
	}
	if strings.ContainsFunc(env.token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return env, fmt.Errorf("the hub token has a space or an odd character in it: check --hf-token, HF_TOKEN or %s", tokenPath)
	}
	var err error
	endpoint := "HF_ENDPOINT"
	if os.Getenv(llamaEndpoint) != "" {
		endpoint = llamaEndpoint
	}
	env.endpoint, err = url.Parse(cmp.Or(os.Getenv(endpoint), "https://huggingface.co"))
	if err != nil || env.endpoint.Host == "" || env.endpoint.Scheme != "https" && env.endpoint.Scheme != "http" {
		return env, errors.New(endpoint + " is not a web address: write it as https://HOST, or unset it")
	}
	if env.statTimeout, err = timeoutVariable("HF_HUB_ETAG_TIMEOUT"); err != nil {
		return env, err
	}
	env.idleTimeout, err = timeoutVariable("HF_HUB_DOWNLOAD_TIMEOUT")
	return env, err
}

// llamaEndpoint is llama-server's variable for the hub's address.
const llamaEndpoint = "MODEL_ENDPOINT"

func isOn(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

// implicitToken is the token of a user who gives none by a flag.
func implicitToken(path string) string {
	if isOn(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return ""
	}
	// llama-server never reads the saved token, so the host that was chosen for it does not get that one.
	var saved []byte
	if os.Getenv(llamaEndpoint) == "" {
		saved, _ = userfile.ReadText(path, 1<<20) // Most users have none.
	}
	return cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), string(saved))
}

// cacheOf prefers LLAMA_CACHE, but does not download again what only the usual cache has.
func (e environment) cacheOf(model string) cache {
	usual, llama := cache{e.cacheDir, model}, cache{e.llamaCache, model}
	if e.llamaCache == "" || exists(usual.path("snapshots")) && !exists(llama.path("snapshots")) {
		return usual
	}
	return llama
}

func pathVariable(name string) string { return expand(os.ExpandEnv(os.Getenv(name))) }

// expand replaces a leading ~, which no shell has done in a service file. It gives nothing if there is no home.
func expand(path string) string {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, path[1:])
}

func timeoutVariable(name string) (time.Duration, error) {
	text := os.Getenv(name)
	if text == "" {
		return defaultTimeout, nil
	}
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds > 0) {
		return 0, fmt.Errorf("%s is %q: set it to a positive number of seconds, or unset it", name, text)
	}
	return time.Duration(min(seconds, maxTimeout.Seconds()) * float64(time.Second)), nil
}
