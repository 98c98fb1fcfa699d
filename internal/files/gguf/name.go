package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var partName = regexp.MustCompile(`^(.+)-(\d{5})-of-(\d{5})\.gguf$`)

func partSuffix(number, count int) string { return fmt.Sprintf("-%05d-of-%05d.gguf", number, count) }

// HasExtension reports whether a name ends in .gguf.
func HasExtension(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// Parts names all the files of a model from the name of any of them.
func Parts(name string) []string {
	stem, count := splitName(name)
	if count == 0 {
		return []string{name}
	}
	names := make([]string, count)
	for i := range names {
		names[i] = stem + partSuffix(i+1, count)
	}
	return names
}

// splitName has a count of zero for a name that is not that of a part.
func splitName(name string) (stem string, count int) {
	match := partName.FindStringSubmatch(name)
	if match == nil {
		return name, 0
	}
	count, _ = strconv.Atoi(match[3]) // five digits
	return match[1], count
}

// First is the path of the part that holds a model's keys, given that of any part.
func First(path string) (string, error) {
	names := Parts(path)
	if _, err := os.Stat(names[0]); errors.Is(err, fs.ErrNotExist) {
		if len(names) == 1 {
			return "", fmt.Errorf("%s is a link to a file that is gone: download it again", path)
		}
		return "", missingPart(names, 0)
	}
	return names[0], nil
}

// companions mark the GGUF files that are published beside a model and are not one: projectors for images,
// importance matrices, and heads that draft.
var companions = []string{"mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"}

// Models picks out the models from a list of files, and names each by its first part.
func Models(files []string) (models []string) {
	for _, file := range files {
		base := path.Base(file)
		isCompanion := slices.ContainsFunc(companions, func(mark string) bool { return strings.Contains(base, mark) })
		if !HasExtension(file) || isCompanion || strings.HasPrefix(base, ".") { // macOS leaves a ._NAME beside a copy
			continue
		}
		if stem, count := splitName(file); count > 0 {
			file = stem + partSuffix(1, count)
		}
		models = append(models, file)
	}
	slices.Sort(models)
	return slices.Compact(models)
}

// DefaultTag leaves the choice to Pick.
const DefaultTag = "latest"

// Pick chooses among files as llama.cpp does: the first model that has the tag at the end of a word of its path, in either case.
// A whole word goes first, so that F16 is not taken for BF16.
// By default the tag is Q4_K_M, or else Q8_0, or else any. A tag that ends in .gguf is the path itself.
func Pick(files []string, tag string) (string, bool) {
	if HasExtension(tag) {
		return Parts(tag)[0], slices.Contains(files, tag)
	}
	words := []string{regexp.QuoteMeta(strings.ToValidUTF8(tag, "?"))}
	if tag == DefaultTag {
		words = []string{"Q4_K_M", "Q8_0", ".*"}
	}
	models := Models(files)
	for _, word := range words {
		for _, before := range []string{`(^|[-./])`, `_`, ``} {
			if i := slices.IndexFunc(models, regexp.MustCompile(`(?i)`+before+word+`[.-]`).MatchString); i >= 0 {
				return models[i], true
			}
		}
	}
	return "", false
}
