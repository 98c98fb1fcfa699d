// Package modeltest gives tests their models: real ones from the hub, and tiny ones that need no network.
package modeltest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/lockstep/lockstep/internal/files/hub"
)

// The hub names of the real models.
const (
	SmolLMName = "HuggingFaceTB/SmolLM2-135M-Instruct"
	GPT2Name   = "openai-community/gpt2"
)

// SmolLM is the folder of a real Llama model with a chat template, in BF16. It is downloaded once per machine.
func SmolLM(t testing.TB) string {
	t.Helper()
	return resolve(t, SmolLMName)
}

// GPT2 is the folder of the smallest real GPT-2, in F32. It is downloaded once per machine.
func GPT2(t testing.TB) string {
	t.Helper()
	return resolve(t, GPT2Name)
}

// The hub names of real BERT models: two that embed, and a reranker.
const (
	MiniLMName   = "sentence-transformers/all-MiniLM-L6-v2"
	E5Name       = "intfloat/e5-small-v2"
	RerankerName = "cross-encoder/ms-marco-MiniLM-L6-v2"
)

// FromHub is the folder of any real model. It is downloaded once per machine.
func FromHub(t testing.TB, name string) string {
	t.Helper()
	return resolve(t, name)
}

// resolved maps a name to its folder, so that a process asks the hub once.
var resolved sync.Map

func resolve(t testing.TB, name string) string {
	t.Helper()
	if dir, ok := resolved.Load(name); ok {
		return dir.(string)
	}
	dir, err := hub.Resolve(t.Context(), name, hub.Options{Progress: t.Output()})
	if err != nil {
		t.Fatal(err)
	}
	resolved.Store(name, dir)
	return dir
}

// Shared is the path of a file in the folder "shared" beside the checkout. The test is skipped without it.
func Shared(t testing.TB, relpath string) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	// The outermost go.mod is the checkout's; a test can run in a module nested in it.
	var checkout string
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			checkout = dir
		}
	}
	path := filepath.Join(filepath.Dir(checkout), "shared", filepath.FromSlash(relpath))
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs data that is not part of the project: %v", err)
	}
	return path
}
