package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func TestDecoderSendsWholeCharacters(t *testing.T) {
	type pieces = []string
	tok := loadRecorded(t, "llama2 file")
	byteTokens := func(text string) (ids []int32) {
		for _, b := range []byte(text) {
			id, _ := tok.ID(fmt.Sprintf("<0x%02X>", b))
			ids = append(ids, id)
		}
		return ids
	}
	for name, c := range map[string]struct {
		prompt, output string
		want           pieces // for each byte, and then from Flush
	}{
		"an emoji arrives whole":              {"", "😀", pieces{"", "", "", "😀", ""}},
		"a stray byte is replaced at once":    {"", "a\xffb", pieces{"a", "\uFFFD", "b", ""}},
		"half an emoji at the end is one":     {"", "\xf0\x9f", pieces{"", "", "\uFFFD"}},
		"a broken character spares the next":  {"", "\xf0\x9fé", pieces{"", "", "\uFFFD", "é", ""}},
		"a surrogate is not a character":      {"", "\xed\xa0", pieces{"", "\uFFFD\uFFFD", ""}},
		"the output ends a prompt's half":     {"abc\xf0\x9f", "\x98\x80", pieces{"", "😀", ""}},
		"a prompt's half is not output":       {"\xf0\x9f", "a", pieces{"a", ""}},
		"a space that starts the text is cut": {"", "  ", pieces{"", " ", ""}},
		"a space after a prompt is kept":      {"a", " ", pieces{" ", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			d := tok.NewDecoder(append(tok.Encode("", true), byteTokens(c.prompt)...), true)
			var got pieces
			for _, id := range byteTokens(c.output) {
				got = append(got, d.Add(id))
			}
			if got = append(got, d.Flush()); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestPaddingIDsHaveNoText(t *testing.T) {
	tok := loadRecorded(t, "qwen2")
	for _, id := range []int32{-1, int32(tok.Size())} {
		if len(tok.Bytes(id)) > 0 || tok.Piece(id) != "" || tok.IsSpecial(id) || tok.Decode([]int32{id}, false) != "" {
			t.Errorf("id %d is a token", id)
		}
	}
}

func TestGoroutinesMayShareATokenizer(t *testing.T) {
	tok, text := loadRecorded(t, "llama3"), strings.Repeat("the other thing, 123 é\n", 200)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if tok.Decode(tok.Encode(text, true), true) != text {
				t.Error("the text changed")
			}
		})
	}
	group.Wait()
}

const smallFile = `{"pre_tokenizer": null, "normalizer": null, "post_processor": null, "added_tokens": [],
	"decoder": {"type": "Fuse"}, "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}`

func TestLoadNamesWhatItRefuses(t *testing.T) {
	for _, c := range []struct{ old, changed, want string }{
		{`"BPE"`, `"Unigram"`, `model type "Unigram"`},
		{`"BPE"`, `"BPE", "dropout": 0.1`, `"dropout"`},
		{`"BPE"`, `"BPE", "end_of_word_suffix": "</w>"`, `"end_of_word_suffix"`},
		{`"normalizer": null`, `"normalizer": {"type": "Precompiled"}`, `normalizer "Precompiled"`},
		{`"pre_tokenizer": null`, `"pre_tokenizer": {"type": "UnicodeScripts"}`, `pre_tokenizer "UnicodeScripts"`},
		{`"pre_tokenizer": null`, `"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}`, `pattern "("`},
		{`"post_processor": null`, `"post_processor": {"type": "BertProcessing"}`, `post_processor "BertProcessing"`},
		{`"Fuse"`, `"CTC"`, `decoder "CTC"`},
		{`"a b"`, `"b a"`, "model.merges"},
		{`"ab": 2`, `"ab": 2000000000`, `the id of "ab"`},
		{`"ab": 2`, `"ab": 1`, "gives id 1 to both"},
		{`[]`, `[{"id": -1, "content": "x"}]`, `added token "x"`},
		{`]}}`, ``, "not valid JSON at line 2"},
	} {
		file := strings.Replace(smallFile, c.old, c.changed, 1)
		_, err := tokenizer.Load(folderWith(t, map[string]json.RawMessage{"tokenizer.json": []byte(file)}))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: got %v, want an error with %s", c.changed, err, c.want)
		}
	}
	if _, err := tokenizer.Load(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no tokenizer.json") {
		t.Errorf("an empty folder: got %v", err)
	}
}

func TestLoadTakesFilesSavedOnWindows(t *testing.T) {
	tok := load(t, folderWith(t, map[string]json.RawMessage{
		"tokenizer.json":          []byte("\uFEFF" + strings.ReplaceAll(smallFile, " \"", "\r\n\"")),
		"special_tokens_map.json": []byte("\xff\xfe" + strings.Join(strings.Split(`{"eos_token": {"content": "b"}}`, ""), "\x00") + "\x00"),
	}))
	if eos, ok := tok.EOS(); !ok || eos != 1 || !tok.IsSpecial(eos) {
		t.Errorf("EOS is %d, %v", eos, ok)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte(smallFile), []byte(`{"eos_token": "b", "added_tokens_decoder": {"5": {"content": "c", "lstrip": true}}}`), "ab c\xff")
	for _, r := range readReference(f).Tokenizers {
		if r.Files != nil {
			f.Add([]byte(r.Files["tokenizer.json"]), []byte(r.Files["tokenizer_config.json"]), " the <left><s>é\n12")
		}
	}
	f.Fuzz(func(t *testing.T, file, config []byte, text string) {
		tok, err := tokenizer.Load(folderWith(t, map[string]json.RawMessage{"tokenizer.json": file, "tokenizer_config.json": config}))
		if err != nil {
			return
		}
		ids := tok.Encode(text, true)
		if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tok.Size() }) {
			t.Errorf("%v has an id outside 0 to %d", ids, tok.Size())
		}
		if decoded := tok.Decode(ids, false); !utf8.ValidString(decoded) {
			t.Errorf("decoded %q", decoded)
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	dir := modeltest.SmolLM(b)
	for b.Loop() {
		load(b, dir)
	}
}

func BenchmarkEncodeMegabyte(b *testing.B) {
	const size = 1 << 20
	texts := map[string]string{"prose": string(readFile(b, "../../../LICENSE")), "letter": "a", "spaces": " "}
	for _, name := range []string{modeltest.SmolLMName, "llama3", "llama2 class"} {
		tok := loadRecorded(b, name)
		for kind, text := range texts {
			b.Run(name+"/"+kind, func(b *testing.B) {
				text := strings.Repeat(text, size/len(text)+1)[:size]
				b.SetBytes(size)
				for b.Loop() {
					tok.Encode(text, false)
				}
			})
		}
	}
}
