// Package hub finds a model's files, and fetches models from the Hugging Face hub into the cache that its other clients use.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// Options adjust a download. The zero value fetches the main branch, silently.
type Options struct {
	Revision    string    // a branch, a tag or a full commit id
	Token       string    // overrides HF_TOKEN and the token file
	CacheDir    string    // overrides HF_HUB_CACHE
	Offline     bool      // uses only the cache, as HF_HUB_OFFLINE does
	SkipWeights bool      // fetches only the config and the text files, or the headers of GGUF files
	TextOnly    bool      // with SkipWeights, takes a repository for its tokenizer, whatever model it holds
	Progress    io.Writer // gets bars if it is a terminal, and lines otherwise
}

const tokenizerFile = "tokenizer.json"

// optionalFiles change how a model behaves where it has them.
var optionalFiles = []string{
	checkpoint.GenerationFile, "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
	"additional_chat_templates/tool_use.jinja", "added_tokens.json", checkpoint.ModulesFile,
}

const (
	parallelFiles = 4
	// updateCheckTimeout is all that a silent hub can delay a model that is cached.
	updateCheckTimeout = 2 * time.Second
)

var (
	hubName    = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	commitID   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	errNoModel = errors.New("no model given: name a folder, a GGUF file or a hub model, such as HuggingFaceTB/SmolLM2-135M-Instruct")
)

// Resolve returns the path of a model: a folder with a config.json, or the first file of a GGUF model. It takes either
// of those, any other part of a GGUF model, a folder that holds one, or a name on the hub.
// A folder or a name can end in a colon and a tag that picks a GGUF model, as gguf.Pick does.
func Resolve(ctx context.Context, model string, options Options) (path string, err error) {
	if model == "" {
		return "", errNoModel
	}
	if path, err := resolveLocal(model, options); path != "" || err != nil {
		return path, err
	}
	name, tag, _ := strings.Cut(model, ":")
	switch _, err := os.Stat(model); {
	case errors.Is(err, fs.ErrPermission) && !hubName.MatchString(name):
		return "", fmt.Errorf("%w: give this user access to the folder", err)
	case tag == "" && gguf.HasExtension(name):
		return "", fmt.Errorf("there is no file %q: check the spelling, or name a file on the hub as owner/model:FILE.gguf", model)
	case !hubName.MatchString(name) || strings.Contains(name, "--") || strings.Contains(name, "..") || strings.HasPrefix(tag, "/"):
		return "", fmt.Errorf("there is no folder %q, and that is not a hub name of the form owner/model or owner/model:QUANT: check the spelling", model)
	}
	revision := cmp.Or(options.Revision, "main")
	if !filepath.IsLocal(revision) {
		return "", fmt.Errorf("%q is not a revision: give a branch, a tag or a commit id", revision)
	}
	env, err := readEnvironment(options)
	if err != nil {
		return "", err
	}
	progress := newProgress(options.Progress)
	f := fetcher{
		client: newClient(env, name, progress), cache: env.cacheOf(name), progress: progress,
		revision: revision, tag: tag, skipWeights: options.SkipWeights, textOnly: options.TextOnly,
	}
	defer f.client.http.CloseIdleConnections()
	return f.resolve(ctx)
}

// fetcher brings one revision of one model into the cache.
type fetcher struct {
	client      *client
	cache       cache
	progress    *progress
	revision    string
	tag         string // of a GGUF model
	skipWeights bool
	textOnly    bool
}

// resolve tries first the format that the cache has, so that a silent hub delays neither.
func (f *fetcher) resolve(ctx context.Context) (string, error) {
	defer f.progress.close()
	commit := f.cache.commit(f.revision)
	usable := commit != "" && f.usable(commit)
	if f.tag != "" || !usable && f.cachedGGUF(commit) != "" {
		if path, err := f.resolveGGUF(ctx); !errors.Is(err, errNotGGUF) {
			return path, err
		}
	}
	var cached string
	if usable {
		cached = f.cache.snapshot(commit)
	}
	dir, err := f.refresh(ctx, cached, usable && commit == f.revision && f.complete(commit), func() (string, error) {
		present, err := f.update(ctx, commit, usable)
		return f.cache.snapshot(present), err
	})
	if _, ok := errors.AsType[unfit](err); !ok {
		return dir, err
	}
	if path, err := f.resolveGGUF(ctx); !errors.Is(err, errNotGGUF) {
		return path, err
	}
	return "", err
}

// unfit is the refusal of a repository for what it holds. One of GGUF files often has a config.json, and little else.
type unfit struct{ error }

// refresh gives the path that update does, or the cached one where that is final or the hub fails.
func (f *fetcher) refresh(ctx context.Context, cached string, final bool, update func() (string, error)) (string, error) {
	switch {
	case cached != "" && (f.client.offline || final):
		return cached, nil
	case f.client.offline:
		return "", fmt.Errorf("%s is not a folder and is not complete in the cache %s, and --offline or HF_HUB_OFFLINE is set: unset it to download the model",
			f.cache.model, f.cache.root)
	}
	path, err := update()
	switch {
	case err == nil:
		return path, nil
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case cached != "" && !errors.Is(err, errNotGGUF):
		f.progress.note("using the cached %s, which could not be checked for updates (%v)", f.cache.model, err)
		return cached, nil
	}
	return "", f.cache.explain(err)
}

// update fetches what the cache lacks of the revision's present commit.
func (f *fetcher) update(ctx context.Context, cached string, usable bool) (commit string, err error) {
	first, fetchAll := checkpoint.ConfigFile, f.fetchSnapshot
	if f.textOnly {
		first, fetchAll = tokenizerFile, f.fetchText
	}
	var file remoteFile
	if usable {
		file, err = f.client.statOnce(ctx, f.revision, first, min(updateCheckTimeout, f.client.statTimeout))
	} else {
		file, err = f.client.stat(ctx, f.revision, first)
	}
	if errors.Is(err, errNoFile) {
		return "", unfit{fmt.Errorf("%s is not a folder, and the hub has no model of that name with a %s or GGUF files at revision %q: check the spelling",
			f.cache.model, first, f.revision)}
	} else if err != nil {
		return "", err
	}
	if !f.complete(file.commit) {
		if err := fetchAll(ctx, file); err != nil {
			return "", err
		}
	}
	// The ref moves last, so that an interrupted update leaves the older snapshot in use.
	if file.commit != cached {
		err = f.cache.setCommit(f.revision, file.commit)
	}
	return file.commit, err
}

// textFiles are those that a tokenizer and a chat template can do without.
var textFiles = append([]string{checkpoint.ConfigFile}, optionalFiles...)

func (f *fetcher) fetchText(ctx context.Context, tokenizer remoteFile) error {
	if err := f.fetchOptional(ctx, tokenizer.commit, textFiles); err != nil {
		return err
	}
	return f.download(ctx, tokenizer)
}

// fetchSnapshot goes from small files to large, so that a model which cannot be served is refused before its weights move.
func (f *fetcher) fetchSnapshot(ctx context.Context, config remoteFile) error {
	if err := f.download(ctx, config); err != nil {
		return err
	}
	if checkpoint.IsSpeculator(f.cache.snapshot(config.commit)) { // which has no text, and is often saved by PyTorch
		if f.skipWeights {
			return nil
		}
		if err := f.fetch(ctx, config.commit, checkpoint.TorchFile); !errors.Is(err, errNoFile) {
			return err
		}
		return f.fetchWeights(ctx, config.commit)
	}
	if _, err := checkpoint.ReadConfig(f.cache.snapshot(config.commit)); err != nil {
		return unfit{err}
	}
	if err := f.fetchOptional(ctx, config.commit, optionalFiles); err != nil {
		return err
	}
	if err := f.fetchOptional(ctx, config.commit, checkpoint.EmbedderFiles(f.cache.snapshot(config.commit))); err != nil {
		return err
	}
	if err := f.fetch(ctx, config.commit, tokenizerFile); errors.Is(err, errNoFile) {
		return unfit{fmt.Errorf("%s has no %s: save the model and its tokenizer to a folder with transformers' save_pretrained, and serve that",
			f.cache.model, tokenizerFile)}
	} else if err != nil || f.skipWeights {
		return err
	}
	return f.fetchWeights(ctx, config.commit)
}

func (f *fetcher) fetchOptional(ctx context.Context, commit string, names []string) error {
	return inParallel(ctx, names, func(ctx context.Context, name string) error {
		if f.cache.knows(commit, name) {
			return nil
		}
		err := f.fetch(ctx, commit, name)
		if errors.Is(err, errNoFile) {
			f.cache.markAbsent(commit, name)
			return nil
		}
		return err
	})
}

func (f *fetcher) fetchWeights(ctx context.Context, commit string) error {
	if err := f.fetch(ctx, commit, checkpoint.WeightsFile); !errors.Is(err, errNoFile) {
		return err
	}
	if err := f.fetch(ctx, commit, checkpoint.IndexFile); errors.Is(err, errNoFile) {
		return unfit{fmt.Errorf("%s has no safetensors weights: save it to a folder with transformers' save_pretrained, and serve that", f.cache.model)}
	} else if err != nil {
		return err
	}
	shards, err := checkpoint.WeightFiles(f.cache.snapshot(commit))
	if err != nil {
		return err
	}
	return inParallel(ctx, shards, func(ctx context.Context, name string) error {
		err := f.fetch(ctx, commit, name)
		if errors.Is(err, errNoFile) {
			return fmt.Errorf("%s lacks the shard %q that its index lists: try another --revision", f.cache.model, name)
		}
		return err
	})
}

func (f *fetcher) fetch(ctx context.Context, commit, name string) error {
	file, err := f.client.stat(ctx, commit, name)
	if err != nil {
		return err
	}
	file.commit = commit
	return f.download(ctx, file)
}

func inParallel(ctx context.Context, names []string, do func(context.Context, string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		group.Go(func() error { return do(ctx, name) })
	}
	return group.Wait()
}

// usable reports whether a snapshot has the files without which nothing can be served.
func (f *fetcher) usable(commit string) bool {
	if f.textOnly {
		return exists(filepath.Join(f.cache.snapshot(commit), tokenizerFile))
	}
	needed := []string{checkpoint.ConfigFile, tokenizerFile}
	if dir := f.cache.snapshot(commit); checkpoint.IsSpeculator(dir) {
		if needed = nil; exists(filepath.Join(dir, checkpoint.TorchFile)) {
			return true
		}
	}
	if !f.skipWeights {
		weights, err := checkpoint.WeightFiles(f.cache.snapshot(commit))
		if err != nil {
			return false
		}
		needed = append(needed, weights...)
	}
	for _, name := range needed {
		if !exists(filepath.Join(f.cache.snapshot(commit), name)) {
			return false
		}
	}
	return true
}

// complete reports whether the hub has nothing to add to a snapshot. Opening it finds a blob that was cut short.
func (f *fetcher) complete(commit string) bool {
	if f.textOnly {
		return f.usable(commit) && !slices.ContainsFunc(textFiles, func(name string) bool { return !f.cache.knows(commit, name) })
	}
	for _, name := range slices.Concat(optionalFiles, checkpoint.EmbedderFiles(f.cache.snapshot(commit))) {
		if !f.cache.knows(commit, name) {
			return false
		}
	}
	if !f.usable(commit) {
		return false
	}
	if f.skipWeights {
		_, err := checkpoint.ReadConfig(f.cache.snapshot(commit))
		return err == nil
	}
	weights, err := checkpoint.Open(f.cache.snapshot(commit))
	return err == nil && weights.Close() == nil
}
