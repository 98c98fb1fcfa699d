package hub

import (
	"os"
	"strings"
)

// Cached lists the names of the models that the cache has, whole or in part.
func Cached() (names []string) {
	env, _ := readEnvironment(Options{})
	entries, _ := os.ReadDir(env.cacheDir) // no cache has no models
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), "models--"); ok {
			names = append(names, strings.ReplaceAll(name, "--", "/"))
		}
	}
	return names
}
