package hub

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// resolveLocal looks at what the user has on disk. The path is empty where that is nothing.
func resolveLocal(model string, options Options) (string, error) {
	path, tag := model, ""
	info, err := os.Lstat(path)
	if at := strings.LastIndexByte(model, ':'); err != nil && at > 0 {
		path, tag = model[:at], model[at+1:]
		info, err = os.Lstat(path)
	}
	if err != nil {
		return "", nil
	}
	if target, err := os.Stat(path); err == nil {
		info = target
	}
	switch extension := filepath.Ext(path); {
	case options.Revision != "":
		return "", fmt.Errorf("%s is a folder or a file, which has no revisions: leave out --revision", path)
	case info.IsDir():
		return modelIn(path, tag, options.SkipWeights)
	case tag != "":
		return "", fmt.Errorf("%s is a file, which has one quantization: leave out :%s", path, tag)
	case extension == ".safetensors" || extension == ".json":
		return "", fmt.Errorf("%s is a file: give the folder that holds the model's config.json and safetensors files", path)
	}
	return gguf.First(path)
}

// modelIn prefers safetensors, since a folder of GGUF files often has the original's config.json too.
func modelIn(dir, tag string, skipWeights bool) (string, error) {
	has := func(name string) bool { return exists(filepath.Join(dir, name)) }
	if tag == "" && (has(checkpoint.WeightsFile) || has(checkpoint.IndexFile) || checkpoint.IsSpeculator(dir) ||
		skipWeights && has(tokenizerFile)) {
		return dir, nil
	}
	files := ggufFiles(dir, 2)
	models := gguf.Models(files)
	switch {
	case tag != "":
		name, ok := gguf.Pick(files, tag)
		if !ok {
			return "", noSuchTag(dir, tag, models)
		}
		return gguf.First(filepath.Join(dir, name))
	case len(models) == 0:
		return dir, nil // whoever opens it says what it lacks
	case len(models) > 1:
		return "", fmt.Errorf("%s holds %d GGUF models: name one of %s", dir, len(models), listed(models))
	}
	return gguf.First(filepath.Join(dir, models[0]))
}

// ggufFiles lists those in a folder, to a depth, by paths with slashes.
func ggufFiles(dir string, depth int) (files []string) {
	for pattern := "*.[gG][gG][uU][fF]"; depth > 0; pattern, depth = "*/"+pattern, depth-1 {
		found, _ := fs.Glob(os.DirFS(dir), pattern) // the pattern is valid
		files = append(files, found...)
	}
	return files
}

func noSuchTag(model, tag string, models []string) error {
	if len(models) == 0 {
		return fmt.Errorf("%s has no GGUF model: leave out :%s, or name the repository of its GGUF files", model, tag)
	}
	return fmt.Errorf("%s has no GGUF model for :%s: choose the quantization or the name of one of %s", model, tag, listed(models))
}

func listed(names []string) string {
	const most = 40
	if len(names) > most {
		return fmt.Sprintf("%q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%q", names)
}
