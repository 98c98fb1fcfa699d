package checkpoint_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func open(t testing.TB, dir string) *checkpoint.Checkpoint {
	t.Helper()
	c, err := checkpoint.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func read(t testing.TB, source checkpoint.Source, region arch.Region) []byte {
	t.Helper()
	_, data, err := source.Read(t.Context(), region, nil)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func randomRegion(r *rand.Rand, whole arch.Region) arch.Region {
	part := func(s layout.Span) layout.Span {
		a, b := r.IntN(s.To+1), r.IntN(s.To+1)
		return layout.Span{From: min(a, b), To: max(a, b)}
	}
	return arch.Region{Tensor: whole.Tensor, Rows: part(whole.Rows), Cols: part(whole.Cols)}
}

// crop cuts a region out of a whole tensor, one element at a time.
func crop(r arch.Region, size int, element func(row, col int) []byte) (data []byte) {
	for row := r.Rows.From; row < r.Rows.To; row++ {
		for col := r.Cols.From; col < r.Cols.To; col++ {
			data = append(data, element(row, col)[:size]...)
		}
	}
	return data
}

// replace edits one of a model's files. In a header, the two texts must be equally long.
func replace(t testing.TB, dir, name, old, with string) {
	t.Helper()
	content := string(must(os.ReadFile(filepath.Join(dir, name))))
	if !strings.Contains(content, old) {
		t.Fatalf("%s does not contain %q", name, old)
	}
	write(t, dir, name, strings.Replace(content, old, with, 1))
}

const (
	weights     = checkpoint.WeightsFile
	secondShard = "model-00002-of-00002.safetensors"
)

func TestAnyRegionIsThatPartOfTheWholeTensor(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for _, shape := range []modeltest.Shape{
		{Layers: 2, Hidden: 50},
		{Layers: 2, DType: arch.F16, Shards: 3, Untied: true},
		{Layers: 1, DType: arch.F32, Biases: true},
	} {
		c := open(t, modeltest.Tiny(t, shape))
		config := c.Config()
		for _, tensor := range config.Tensors() {
			whole, size := config.Whole(tensor), config.DType.BlockBytes()
			all := read(t, checkpoint.Dummy(config), whole)
			for _, region := range []arch.Region{whole, randomRegion(r, whole), randomRegion(r, whole)} {
				want := crop(region, size, func(row, col int) []byte { return all[(row*whole.Cols.To+col)*size:] })
				if !bytes.Equal(read(t, c, region), want) || !bytes.Equal(read(t, checkpoint.Dummy(config), region), want) {
					t.Fatalf("%+v: %+v differs", shape, region)
				}
			}
		}
	}
}

// storedTensor reads a tensor by its name in the file, without the package's help.
func storedTensor(dir, name string) []byte {
	file := must(os.Open(filepath.Join(dir, weights)))
	defer file.Close()
	var length [8]byte
	var header map[string]struct {
		Offsets [2]int64 `json:"data_offsets"`
	}
	must(file.Read(length[:]))
	must(0, json.NewDecoder(file).Decode(&header))
	offsets := header[name].Offsets
	data := make([]byte, offsets[1]-offsets[0])
	must(file.ReadAt(data, 8+int64(binary.LittleEndian.Uint64(length[:]))+offsets[0]))
	return data
}

func TestGPT2MatricesAreTransposedAndSplit(t *testing.T) {
	dir, r := modeltest.GPT2(t), rand.New(rand.NewPCG(2, 0))
	c := open(t, dir)
	for tensor, in := range map[arch.Tensor]struct {
		name                    string
		first, rowStep, colStep int
	}{
		{Role: arch.Query, Layer: 3}:             {"h.3.attn.c_attn.weight", 0, 1, 2304},
		{Role: arch.Key, Layer: 3}:               {"h.3.attn.c_attn.weight", 768, 1, 2304},
		{Role: arch.Value, Layer: 11}:            {"h.11.attn.c_attn.weight", 1536, 1, 2304},
		{Role: arch.Value, Layer: 1, Bias: true}: {"h.1.attn.c_attn.bias", 1536, 1, 0},
		{Role: arch.Output}:                      {"h.0.attn.c_proj.weight", 0, 1, 768},
		{Role: arch.Up}:                          {"h.0.mlp.c_fc.weight", 0, 1, 3072},
		{Role: arch.Down}:                        {"h.0.mlp.c_proj.weight", 0, 1, 768},
		{Role: arch.Positions}:                   {"wpe.weight", 0, 768, 1},
		{Role: arch.FinalNorm, Bias: true}:       {"ln_f.bias", 0, 1, 0},
	} {
		stored, whole := storedTensor(dir, in.name), c.Config().Whole(tensor)
		for _, region := range []arch.Region{whole, randomRegion(r, whole), randomRegion(r, whole)} {
			want := crop(region, 4, func(row, col int) []byte { return stored[4*(in.first+row*in.rowStep+col*in.colStep):] })
			if !bytes.Equal(read(t, c, region), want) {
				t.Errorf("%+v differs from %s", region, in.name)
			}
		}
	}
}

func TestReadRefusesARegionOutsideTheModel(t *testing.T) {
	type tensor = arch.Tensor
	c, one, up := open(t, modeltest.Tiny(t, modeltest.Shape{})), layout.Span{To: 1}, tensor{Role: arch.Up}
	for _, source := range []checkpoint.Source{c, checkpoint.Dummy(c.Config())} {
		for _, absent := range []tensor{
			{Role: "other\n"}, {Role: arch.Positions}, {Role: arch.Up, Bias: true},
			{Role: arch.Up, Layer: 4}, {Role: arch.Up, Layer: -1}, {Role: arch.Head, Layer: 1},
		} {
			_, _, err := source.Read(t.Context(), arch.Region{Tensor: absent, Rows: one, Cols: one}, nil)
			wantError(t, err, "the model has no tensor")
		}
		for _, span := range []layout.Span{{From: -1, To: 1}, {From: 2, To: 1}, {To: 513}, {From: math.MinInt, To: math.MaxInt}} {
			for _, region := range []arch.Region{{Tensor: up, Rows: span, Cols: one}, {Tensor: up, Rows: one, Cols: span}} {
				_, _, err := source.Read(t.Context(), region, nil)
				wantError(t, err, "not within the 512 × 96 up tensor")
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, _, err := source.Read(ctx, c.Config().Whole(up), nil); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v after cancelling", err)
		}
	}
}

func TestAFileCutShortAfterOpeningIsAnError(t *testing.T) {
	dir := modeltest.Tiny(t, modeltest.Shape{})
	c := open(t, dir)
	write(t, dir, weights, "")
	_, _, err := c.Read(t.Context(), c.Config().Whole(arch.Tensor{Role: arch.Down}), nil)
	wantError(t, err, "cut short after it was opened")
}

func TestOpenBelievesTheWeightsOverTheConfig(t *testing.T) {
	dir := modeltest.Tiny(t, modeltest.Shape{Untied: true, DType: arch.F16})
	replace(t, dir, "config.json", `"tie_word_embeddings":false`, `"tie_word_embeddings":true`)
	replace(t, dir, "config.json", "float16", "float32")
	if got := open(t, dir).Config(); got.TiedEmbedding || got.DType != arch.F16 {
		t.Errorf("got %+v, want untied F16", got)
	}
}

func TestLayersMayMixFloatTypes(t *testing.T) {
	dir, down := modeltest.Tiny(t, modeltest.Shape{Layers: 2}), arch.Tensor{Role: arch.Down}
	replace(t, dir, weights, `"BF16","shape":[96,512]`, `"F16" ,"shape":[96,512]`)
	c := open(t, dir)
	config := c.Config()
	dtype, _, err := c.Read(t.Context(), config.Whole(down), nil)
	if config.DType != arch.BF16 || len(config.Types) != 1 || config.TypeOf(down) != arch.F16 || dtype != arch.F16 {
		t.Errorf("got %s and %v, with %s and %v", dtype, err, config.DType, config.Types)
	}
}

func TestATiedMatrixMayBeStoredAsTheHead(t *testing.T) {
	dir := modeltest.Tiny(t, modeltest.Shape{})
	replace(t, dir, weights, `"model.embed_tokens.weight"`, `"lm_head.weight"           `)
	c := open(t, dir)
	whole := c.Config().Whole(arch.Tensor{Role: arch.Embedding})
	if !c.Config().TiedEmbedding || !bytes.Equal(read(t, c, whole), storedTensor(dir, "lm_head.weight")) {
		t.Error("the embedding is not the stored head")
	}
}

func TestOpenRefuses(t *testing.T) {
	type damage func(t *testing.T, dir string)
	content := func(name string, change func(string) string) damage {
		return func(t *testing.T, dir string) {
			write(t, dir, name, change(string(must(os.ReadFile(filepath.Join(dir, name))))))
		}
	}
	instead := func(text string) damage { return content(weights, func(string) string { return text }) }
	edit := func(name, old, with string) damage {
		return func(t *testing.T, dir string) { replace(t, dir, name, old, with) }
	}
	rename := func(from, to string) damage {
		return func(_ *testing.T, dir string) { must(0, os.Rename(filepath.Join(dir, from), filepath.Join(dir, to))) }
	}
	for name, c := range map[string]struct {
		shards int
		damage damage
		want   string
	}{
		"a missing last byte": {1, content(weights, func(s string) string { return s[:len(s)-1] }), "is truncated"},
		"half a header":       {1, content(weights, func(s string) string { return s[:100] }), "is truncated"},
		"bytes after the end": {1, content(weights, func(s string) string { return s + "xx" }), "2 bytes after its last tensor"},
		"a truncated shard":   {2, content(secondShard, func(s string) string { return s[:len(s)/2] }), secondShard + " is truncated"},
		"an empty file":       {1, instead(""), "is empty"},
		"an LFS pointer":      {1, instead("version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n"), "git lfs pull"},
		"a web page":          {1, instead("<!doctype html>\n<html>"), "is a web page"},
		"a zip file":          {1, instead("PK\x03\x04\x00\x00\x08\x08\x00\x00"), "is not a safetensors file"},
		"a vast header":       {1, instead("\xff\xff\xff\xff\xff\xff\xff\xff{}"), "is not a safetensors file"},
		"a broken header":     {1, edit(weights, `"dtype":`, `"dtype";`), "not valid JSON"},
		"a false shape":       {1, edit(weights, "[512,96]", "[999,96]"), "do not match its shape"},
		"overlapping tensors": {1, edit(weights, "[98304,98496]", "[98302,98494]"), "does not start where"},
		"a missing tensor":    {1, edit(weights, "up_proj.weight", "up_proj.height"), `lack the tensor "layers.0.mlp.up_proj.weight"`},
		"integer weights":     {1, edit(weights, `"BF16"`, `"I16" `), "unquantized checkpoint"},
		"packed weights":      {1, edit(weights, "model.layers.0.mlp.up_proj.weight\"", "layers.0.mlp.up_proj.qweight\"     "), "already quantized"},
		"another config":      {1, edit("config.json", `"intermediate_size":512`, `"intermediate_size":256`), "the shape [512 96], but config.json calls for [256 96]"},
		"no weights":          {1, rename(weights, "notes"), "--load-format dummy"},
		"PyTorch weights":     {1, rename(weights, "pytorch_model.bin"), "save_pretrained"},
		"no index":            {2, rename(checkpoint.IndexFile, "notes"), "download the index"},
		"a missing shard":     {2, rename(secondShard, "notes"), "lacks the shard"},
		"a shard elsewhere":   {2, edit(checkpoint.IndexFile, secondShard, "../"+secondShard), "not a .safetensors file beside it"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := modeltest.Tiny(t, modeltest.Shape{Layers: 1, Shards: c.shards})
			c.damage(t, dir)
			_, err := checkpoint.Open(dir)
			wantError(t, err, c.want)
		})
	}
}

func BenchmarkReadAll(b *testing.B) {
	llama1B := arch.Config{
		Layers: 16, Hidden: 2048, Heads: 32, KVHeads: 8, HeadDim: 64, MLP: 8192, Vocab: 128256,
		GatedMLP: true, TiedEmbedding: true, RopeTheta: 5e5, DType: arch.BF16,
	}
	smol, gpt2 := open(b, modeltest.SmolLM(b)), open(b, modeltest.GPT2(b))
	for name, c := range map[string]struct {
		config arch.Config
		source checkpoint.Source
	}{"SmolLM": {smol.Config(), smol}, "GPT2": {gpt2.Config(), gpt2}, "dummy1B": {llama1B, checkpoint.Dummy(llama1B)}} {
		b.Run(name, func(b *testing.B) {
			var buf []byte
			for b.Loop() {
				for _, tensor := range c.config.Tensors() {
					whole := c.config.Whole(tensor)
					for from := 0; from < whole.Rows.To && tensor.Role != arch.Head; from += 256 {
						strip := arch.Region{Tensor: tensor, Rows: layout.Span{From: from, To: min(from+256, whole.Rows.To)}, Cols: whole.Cols}
						var err error
						if _, buf, err = c.source.Read(b.Context(), strip, buf); err != nil {
							b.Fatal(err)
						}
					}
				}
			}
		})
	}
}
