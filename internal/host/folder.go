package host

import (
	"errors"
	"os"
	"path/filepath"
)

// CacheDir returns Lockstep's folder in the user's cache folder, which may not exist yet.
func CacheDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(base, "lockstep"), nil
}

// CacheDirOrTemp is CacheDir, but a user without a home gets a folder under the temporary one.
func CacheDirOrTemp() string {
	dir, err := CacheDir()
	if err != nil {
		return filepath.Join(os.TempDir(), "lockstep")
	}
	return dir
}

// ReplaceFile writes parts, one after another, to a private file and renames that into place, so that no reader sees
// half of it. It makes the folder if there is none. It does not sync.
func ReplaceFile(path string, parts ...[]byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".incoming")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	for _, part := range parts {
		if _, err := file.Write(part); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
