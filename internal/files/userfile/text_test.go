package userfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEveryMarkedEncodingGivesTheSameValue(t *testing.T) {
	for name, content := range map[string]string{
		"UTF-8":                 `"é"`,
		"UTF-8 with a mark":     "\uFEFF\"é\"\r\n",
		"UTF-16, little-endian": "\xff\xfe\"\x00\xe9\x00\"\x00",
		"UTF-16, big-endian":    "\xfe\xff\x00\"\x00\xe9\x00\"",
	} {
		var got string
		if err := userfile.ReadJSON(write(t, content), &got); err != nil || got != "é" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAFileThatCannotBeReadSaysWhy(t *testing.T) {
	for content, want := range map[string]string{
		"[\n\"caf\xe9\"]":                    "line 2 is not UTF-8",
		"[\x00]\x00":                         "line 1 is not UTF-8",
		"[\n\n,]":                            "not valid JSON at line 3",
		`{}`:                                 "must be a list",
		"":                                   "is empty",
		"version https://git-lfs.github.com": "git lfs pull",
	} {
		path := write(t, content)
		err := userfile.ReadJSON(path, new([]string))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v, want the path and %q", content, err, want)
		}
	}
}

func TestTheLimitIsOnTheWholeText(t *testing.T) {
	path := write(t, strings.Repeat("a", 2<<20))
	if text, err := userfile.ReadText(path, 2<<20); err != nil || len(text) != 2<<20 {
		t.Errorf("at the limit: got %d bytes, %v", len(text), err)
	}
	if _, err := userfile.ReadText(path, 1<<20); err == nil || !strings.Contains(err.Error(), "over 1 MiB") {
		t.Errorf("over the limit: got %v", err)
	}
}
