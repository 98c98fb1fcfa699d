package gguf_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestPick(t *testing.T) {
	for name, c := range map[string]struct{ files, tag, want string }{
		"Q4_K_M is the default":           {"m-Q8_0.gguf m-Q4_K_M.gguf m-F16.gguf", "latest", "m-Q4_K_M.gguf"},
		"then Q8_0":                       {"m-F16.gguf m.q8_0.gguf", "latest", "m.q8_0.gguf"},
		"then the first":                  {"README.md imatrix.gguf n.gguf m.gguf", "latest", "m.gguf"},
		"a tag is a whole word":           {"m-BF16.gguf m-F16.gguf", "f16", "m-F16.gguf"},
		"and not the start of one":        {"m-Q4_K_M.gguf", "Q4_K", ""},
		"but may have a hyphen":           {"m-Q4_K_XL.gguf m-UD-Q4_K_XL.gguf", "UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"},
		"F4: it may follow an underscore": {"m_BF16.gguf m_F16.gguf", "F16", "m_F16.gguf"},
		"F4: the default too":             {"m_F16.gguf m_Q4_K_M.gguf", "latest", "m_Q4_K_M.gguf"},
		"F4: or anything else":            {"m7bQ8_0.gguf", "q8_0", "m7bQ8_0.gguf"},
		"a tag is no pattern":             {"m-Q8_0.gguf", "Q8.(", ""},
		"a projector is no model":         {"mmproj-F16.gguf", "F16", ""},
		"a split model starts at part 1":  {"a/m-Q8_0-00002-of-00002.gguf", "Q8_0", "a/m-Q8_0-00001-of-00002.gguf"},
		"a file can be named":             {"a/m.gguf m.gguf", "m.gguf", "m.gguf"},
	} {
		if got, ok := gguf.Pick(strings.Fields(c.files), c.tag); got != c.want || ok != (c.want != "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

var sample = modeltest.GGUFFile{
	Keys: map[string]any{
		"a": int8(-3), "b": uint16(65535), "c": int32(-70000), "d": uint64(1 << 40), "e": float32(0.1), "f": 0.25, "g": true,
		"h": "text", "i": []string{"x", "", "yz"}, "j": []int32{-1, 2},
	},
	Tensors: []modeltest.GGUFTensor{{Name: "t", Type: "F32", Shape: []int{1}, Data: []byte("1234")}, {Name: "u", Type: "F16", Shape: []int{2, 1}, Data: []byte("5678")}},
}

func TestParse(t *testing.T) {
	file := sample.Bytes()
	h, err := gguf.Parse(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		t.Fatal(err)
	}
	got := []any{h.Int("a", 0), h.Int("b", 0), h.Int("c", 0), h.Int("d", 0), h.Float("e", 0), h.Float("f", 0), h.Bool("g", false), h.Text("h"), h.Int("z", 7)}
	if want := []any{-3, 65535, -70000, 1 << 40, 0.1, 0.25, true, "text", 7}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if texts, numbers := slices.Collect(h.Texts("i")), h.Numbers("j"); !slices.Equal(texts, []string{"x", "", "yz"}) || !slices.Equal(numbers, []float32{-1, 2}) {
		t.Errorf("got %q and %v", texts, numbers)
	}
	if u := h.Tensors[1]; string(file[u.Offset:]) != "5678" || !slices.Equal(u.Shape, []int64{2, 1}) || h.Err() != nil {
		t.Errorf("got %+v and %v", u, h.Err())
	}
	if h.Int("h", 1) != 1 || h.Err() == nil {
		t.Error("a string passed for a number")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample.Bytes())
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := gguf.Parse(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			if strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("the error %q is not one line", err)
			}
			return
		}
		for key := range sample.Keys {
			if n := len(slices.Collect(h.Texts(key))) + len(h.Numbers(key)); n != h.Len(key) && n != 0 || len(h.Text(key)) > len(file) {
				t.Errorf("%s has %d items of %d", key, n, h.Len(key))
			}
		}
	})
}
