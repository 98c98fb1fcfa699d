package drafter

import (
	"archive/zip"
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

// edited copies a reference with one file changed, or removed if edit gives nil.
func edited(t *testing.T, reference, file string, edit func([]byte) []byte) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join("testdata", reference))); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, file)
	content := edit(must(os.ReadFile(path)))
	err := os.Remove(path)
	if content != nil {
		err = os.WriteFile(path, content, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func replace(old, with string) func([]byte) []byte {
	return func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(old), []byte(with)) }
}

func text(s string) func([]byte) []byte { return func([]byte) []byte { return []byte(s) } }
func cut(b []byte) []byte               { return b[:len(b)-100] }
func remove([]byte) []byte              { return nil }

// inZip edits the members whose names end in suffix.
func inZip(suffix string, edit func([]byte) []byte) func([]byte) []byte {
	return func(b []byte) []byte {
		var out bytes.Buffer
		w := zip.NewWriter(&out)
		for _, member := range must(zip.NewReader(bytes.NewReader(b), int64(len(b)))).File {
			content := must(io.ReadAll(must(member.Open())))
			if strings.HasSuffix(member.Name, suffix) {
				content = edit(content)
			}
			must(must(w.CreateHeader(&zip.FileHeader{Name: member.Name})).Write(content))
		}
		must(0, w.Close())
		return out.Bytes()
	}
}

func TestBadFilesGetOneLine(t *testing.T) {
	const config, torch, safetensors = checkpoint.ConfigFile, checkpoint.TorchFile, checkpoint.WeightsFile
	for name, c := range map[string]struct {
		reference, file string
		edit            func([]byte) []byte
		want            string
	}{
		"no config":                {"lstm", config, remove, "name a speculator's folder"},
		"a web page for a config":  {"lstm", config, text("<html>\n"), "is a web page"},
		"a language model":         {"lstm", config, replace("mlp_speculator", "llama"), `model_type is "llama"`},
		"an unknown method":        {"lstm", config, replace("sum_lstm", "gru"), `the method is "gru"`},
		"a width that is a word":   {"lstm", config, replace(`"20"`, `"wide"`), "is not a layer's width"},
		"a width over two lines":   {"lstm", config, replace(`"20"`, "{\n}"), "is not a layer's width"},
		"a huge width":             {"lstm", config, replace(`"20"`, `"99999999999"`), "inner_dim is 99999999999"},
		"no inner_dim":             {"lstm", config, replace("inner_dim", "x"), "the number of layers is 0"},
		"no emb_dim":               {"mlp", config, replace("emb_dim", "x"), "emb_dim is missing"},
		"no stages":                {"lstm", config, replace(`"n_predict": 3`, `"n_predict": 0`), "n_predict is 0"},
		"a deep LSTM":              {"lstm", config, replace(`"20"`, `"20.20"`), "sum_lstm has one layer, not 2"},
		"an untied LSTM":           {"lstm", config, replace(`embs": true`, `embs": false`), "only with tie_weights and tie_lstm_embs"},
		"widths that disagree":     {"lstm", config, replace(`"proj_dim": "20"`, `"proj_dim": 24`), "proj_dim [24] do not match inner_dim [20]"},
		"another's config":         {"lstm", config, replace(`"20"`, `"24"`), "head.0.weight in the shape [37 20], not [37 24]"},
		"more stages than weights": {"ibm", config, replace(`"n_predict": 3`, `"n_predict": 4`), "lacks the tensor head.3.weight"},
		"no weights":               {"lstm", torch, remove, "has neither pytorch_model.bin nor model.safetensors"},
		"a truncated zip":          {"lstm", torch, cut, "is truncated"},
		"an empty file":            {"lstm", torch, text(""), "is empty"},
		"a Git LFS pointer":        {"lstm", torch, text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
		"a flipped pickle":         {"lstm", torch, replace("cell_ln", "cell_lm"), "checksum"},
		"a pickle that runs code":  {"lstm", torch, inZip("data.pkl", text("cbuiltins\nprint\n(S'hello'\ntR.")), "it needs builtins.print"},
		"a pickle of a list":       {"lstm", torch, inZip("data.pkl", text("].")), "does not hold a plain state dict"},
		"integer weights":          {"lstm", torch, inZip("data.pkl", replace("BFloat16Storage", "CharStorage")), "torch.CharStorage"},
		"a short storage":          {"lstm", torch, inZip("data/0", cut), "has only 1380 bytes of forget_emb.0.weight"},
		"truncated safetensors":    {"ibm", safetensors, cut, "is truncated"},
		"foreign safetensors":      {"ibm", safetensors, text("GGUF, or something else"), "not a safetensors file"},
		"integer safetensors":      {"ibm", safetensors, replace(`"F16"`, `"I16"`), `as "I16"`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := edited(t, c.reference, c.file, c.edit)
			_, err := checkpoint.OpenSpeculator(dir)
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), dir) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got %v, want one line with the folder and %q", err, c.want)
			}
		})
	}
}

func TestAnyCutOrFlipOfThePickleIsSurvived(t *testing.T) {
	original := must(os.ReadFile(filepath.Join("testdata", "mlp", checkpoint.TorchFile)))
	dir := edited(t, "mlp", checkpoint.TorchFile, text(string(original)))
	parse := func(edit func([]byte) []byte) error {
		if err := os.WriteFile(filepath.Join(dir, checkpoint.TorchFile), inZip("data.pkl", edit)(original), 0o600); err != nil {
			t.Fatal(err)
		}
		opened, err := checkpoint.OpenSpeculator(dir)
		if err == nil {
			opened.Close()
		}
		return err
	}
	for at := 0; at < 400; at += 3 {
		if parse(func(b []byte) []byte { return b[:at] }) == nil {
			t.Fatalf("a pickle cut at byte %d was accepted", at)
		}
		if err := parse(func(b []byte) []byte { b[at] ^= 1; return b }); err != nil && strings.Contains(err.Error(), "\n") {
			t.Fatalf("a flip at byte %d: %v", at, err)
		}
	}
}

func TestCheckNamesBothValues(t *testing.T) {
	config := open(t, "testdata/lstm").Config()
	if err := config.Check(arch.Config{Vocab: 37, Hidden: 34}); err != nil {
		t.Error(err)
	}
	for want, target := range map[string]arch.Config{
		"vocabulary of 37 tokens and the model one of 38": {Vocab: 38, Hidden: 34},
		"hidden size of 34 and the model has 576":         {Vocab: 37, Hidden: 576},
	} {
		if err := config.Check(target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWeightBytesCountsTiedMatricesOnce(t *testing.T) {
	config := arch.Speculator{Kind: arch.LSTM, Hidden: 4096, Vocab: 128256, Predict: 3, Inner: []int{4096}, Tied: true}
	if got, want := config.WeightBytes(), int64(2*128256+8*4096)*4096/32*34; got != want {
		t.Errorf("got %d, want %d", got, want)
	}
}

func TestDigestFollowsContentNotPlace(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	digest := func(file string, edit func([]byte) []byte) string {
		return must(open(t, edited(t, "ibm", file, edit)).Files().Digest(t.Context(), checkpoint.Hashing{}))
	}
	original := must(open(t, "testdata/ibm").Files().Digest(t.Context(), checkpoint.Hashing{}))
	if moved := digest(checkpoint.ConfigFile, replace("\n", "")); moved != original || len(original) != 64 {
		t.Errorf("a copy has the digest %s, and the original %s", moved, original)
	}
	if digest(checkpoint.WeightsFile, func(b []byte) []byte { b[len(b)-2] ^= 1; return b }) == original {
		t.Error("other weights have the same digest")
	}
	if digest(checkpoint.ConfigFile, replace(`"n_predict": 3`, `"n_predict": 2`)) == original {
		t.Error("another configuration has the same digest")
	}
}

func TestReadRefusesWhatIsNotThere(t *testing.T) {
	c := open(t, "testdata/lstm")
	head := c.Config().Network().Named("head.0.weight")
	for _, r := range []arch.Region{
		head.Region(layout.Span{To: 38}), head.Region(layout.Span{From: -1, To: 1}), head.Region(layout.Span{From: 2, To: 1}),
		(&arch.NamedTensor{Name: "head.9.weight", Cols: 20}).Region(layout.Span{To: 1}),
		(&arch.NamedTensor{Name: head.Name, Cols: 19}).Region(layout.Span{To: 1}),
	} {
		if _, _, err := c.Read(t.Context(), r, nil); err == nil {
			t.Errorf("%v was read", r)
		}
	}
}

type shortReads struct{ *checkpoint.Speculator }

func (s shortReads) Read(ctx context.Context, r arch.Region, buf []byte) (arch.DType, []byte, error) {
	dtype, data, err := s.Speculator.Read(ctx, r, buf)
	return dtype, data[1:], err
}

func TestLoadFailsWithItsSource(t *testing.T) {
	pool := cpu.NewPool(1)
	defer pool.Close()
	dir := edited(t, "lstm", checkpoint.TorchFile, bytes.Clone)
	c := open(t, dir)
	fails := func(ctx context.Context, config arch.Speculator, source checkpoint.Source, want string) {
		t.Helper()
		if _, err := loadSpeculator(ctx, config, source, nil, cpu.NewDevice(pool), pool); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	fails(cancelled, c.Config(), c, "context canceled")
	fails(t.Context(), arch.Speculator{}, c, "configuration is invalid")
	fails(t.Context(), c.Config(), shortReads{c}, "got 1479 bytes")
	must(0, os.Truncate(filepath.Join(dir, checkpoint.TorchFile), 100))
	fails(t.Context(), c.Config(), c, "can no longer be read")
}
