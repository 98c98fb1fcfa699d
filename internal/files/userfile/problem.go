package userfile

import (
	"bytes"
	"fmt"
)

// The texts here say what is wrong with a model's file, alike for every format. Each continues a sentence that starts
// with the file's name.

// StartBytes is how much of a file Impostor looks at.
const StartBytes = 256

// Impostor recognises, from its first bytes, what a failed download leaves in place of a file. It is empty otherwise.
func Impostor(start []byte) string {
	text := bytes.ToLower(bytes.TrimLeft(start[:min(len(start), StartBytes)], " \t\r\n\ufeff"))
	switch {
	case len(start) == 0:
		return "is empty: download it again"
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return "is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder"
	case bytes.HasPrefix(text, []byte("<!doctype")), bytes.HasPrefix(text, []byte("<html")):
		return "is a web page, not the file itself: download it again, from its /resolve/ address"
	}
	return ""
}

// Truncated is the error for a file that ends early.
func Truncated(size, need int64) error {
	return fmt.Errorf("is truncated (it has %d bytes and needs %d): download it again", size, need)
}

// Damaged is the error for a file that contradicts its format.
func Damaged(how string) error { return fmt.Errorf("is damaged (%s): download it again", how) }
