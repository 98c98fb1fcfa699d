package checkpoint_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

type fileTensor struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets [2]int `json:"data_offsets"`
	data    []byte
}

// rewrite changes the tensors of a folder's one file.
func rewrite(t testing.TB, dir string, edit func(map[string]*fileTensor)) {
	content := must(os.ReadFile(filepath.Join(dir, weights)))
	end := 8 + binary.LittleEndian.Uint64(content)
	var tensors map[string]*fileTensor
	must(0, json.Unmarshal(content[8:end], &tensors))
	delete(tensors, "__metadata__")
	for _, tensor := range tensors {
		tensor.data = content[end:][tensor.Offsets[0]:tensor.Offsets[1]]
	}
	edit(tensors)
	var data []byte
	for _, tensor := range tensors {
		tensor.Offsets, data = [2]int{len(data), len(data) + len(tensor.data)}, append(data, tensor.data...)
	}
	header := must(json.Marshal(tensors))
	write(t, dir, weights, string(slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data)))
}

// fp8Layout is one way to store scales. Zero rows or columns mean all.
type fp8Layout struct {
	settings, suffix, dtype string
	rows, cols              int
}

func fp8Value(row, col int) byte { return byte(row*7+col*3) % 0x7f }

func (l fp8Layout) scale(row, col int) float32 {
	cell := func(at, size int) int {
		if size == 0 {
			return 0
		}
		return at / size
	}
	return float32(1 + (cell(row, l.rows)*5+cell(col, l.cols))%100) // exact in BF16
}

// checkpoint has every projection but the first layer's down_proj in fp8. No side is a whole number of blocks.
func (l fp8Layout) checkpoint(t testing.TB) string {
	dir := modeltest.Tiny(t, modeltest.Shape{Layers: 2, Heads: 3, Hidden: 150, MLP: 300, Untied: true})
	replace(t, dir, "config.json", "{", `{"quantization_config":`+l.settings+",")
	rewrite(t, dir, func(tensors map[string]*fileTensor) {
		for name, w := range tensors {
			if !strings.HasSuffix(name, "_proj.weight") || strings.Contains(name, "0.mlp.down") {
				continue
			}
			w.DType, w.data = "F8_E4M3", nil
			scales, rows, cols := &fileTensor{DType: l.dtype, Shape: []int{}}, w.Shape[0], w.Shape[1]
			for i := range rows * cols {
				row, col := i/cols, i%cols
				w.data = append(w.data, fp8Value(row, col))
				if row%cmp.Or(l.rows, rows) == 0 && col%cmp.Or(l.cols, cols) == 0 {
					bits := binary.LittleEndian.AppendUint32(nil, math.Float32bits(l.scale(row, col)))
					scales.data = append(scales.data, bits[4-arch.DType(l.dtype).BlockBytes():]...)
					if l.rows > 0 {
						scales.Shape = []int{row/l.rows + 1, col/cmp.Or(l.cols, cols) + 1}
					}
				}
			}
			tensors[name+l.suffix] = scales
		}
	})
	return dir
}

func compressedTensors(weights string) string {
	return `{"quant_method":"compressed-tensors","format":"float-quantized","ignore":["lm_head","re:.*\\.0\\.mlp\\.down_proj"],
		"sparsity_config":{},"transform_config":{},
		"config_groups":{"group_0":{"targets":["Linear"],"weights":{"num_bits":8,"type":"float","symmetric":true,` + weights + `}}}}`
}

var fp8Layouts = map[string]fp8Layout{
	"fp8 by tensor": {`{"quant_method":"fp8","activation_scheme":"static","ignored_layers":["model.layers.0.mlp.down_proj"]}`, "_scale", "F32", 0, 0},
	"fp8 by block": {
		`{"quant_method":"fp8","fmt":"e4m3","weight_block_size":[128,128],"modules_to_not_convert":["layers.0.mlp.down_proj"]}`,
		"_scale_inv", "BF16", 128, 128,
	},
	"compressed by tensor":  {compressedTensors(`"strategy":"tensor","block_structure":null`), "_scale", "BF16", 0, 0},
	"compressed by channel": {compressedTensors(`"strategy":"channel","group_size":null`), "_scale", "BF16", 1, 0},
	"compressed by block":   {compressedTensors(`"strategy":"block","block_structure":[64,256]`), "_scale", "F32", 64, 256},
	"compressed by group":   {compressedTensors(`"strategy":"group","group_size":128`), "_scale", "F32", 1, 128},
}

func TestEveryFP8BlockHasItsScale(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 0))
	for name, l := range fp8Layouts {
		t.Run(name, func(t *testing.T) {
			dir := l.checkpoint(t)
			c := open(t, dir)
			config := c.Config()
			if claimed := must(checkpoint.ReadConfig(dir)); !reflect.DeepEqual(claimed, config) || len(config.Types) != 3 {
				t.Errorf("config.json gives %+v and the weights %+v", claimed, config)
			}
			for _, role := range []arch.Role{arch.Key, arch.Output, arch.Up, arch.Down} {
				whole := config.Whole(arch.Tensor{Role: role, Layer: 1})
				for _, region := range []arch.Region{whole, randomRegion(r, whole), randomRegion(r, whole)} {
					if !bytes.Equal(read(t, c, region), l.blocks(region, whole.Cols.To)) {
						t.Errorf("%+v differs", region)
					}
				}
			}
		})
	}
}

func (l fp8Layout) blocks(region arch.Region, width int) (want []byte) {
	blocks := arch.F8_E4M3.Blocks(region.Cols)
	for row := region.Rows.From; row < region.Rows.To; row++ {
		for col := 32 * blocks.From; col < 32*blocks.To; col++ {
			if col%32 == 0 {
				want = binary.LittleEndian.AppendUint32(want, math.Float32bits(l.scale(row, col)))
			}
			if want = append(want, 0); col < width {
				want[len(want)-1] = fp8Value(row, col)
			}
		}
	}
	return want
}

func TestOtherQuantizationsAreRefusedByName(t *testing.T) {
	for settings, want := range map[string]string{
		`{"quant_method":"bitsandbytes","ignore":1}`:                              `already quantized ("bitsandbytes")`,
		`{"quant_method":"fp8","fmt":"e5m2"}`:                                     `"fp8" in "e5m2"`,
		`{"quant_method":"fp8","weight_block_size":[1,32]}`:                       "a multiple of 128",
		`{"quant_method":"fp8","weight_block_size":[0,128]}`:                      "block size",
		compressedTensors(`"type":"int"`):                                         `8 bits and the type "int"`,
		compressedTensors(`"num_bits":4`):                                         `4 bits and the type "float"`,
		strings.Replace(compressedTensors(`"a":1`), `{},`, `{"format":"x"},`, 1):  `in "x"`,
		`{"quant_method":"compressed-tensors","transform_config":{"rotation":1}}`: "with transforms",
	} {
		dir := modeltest.TinyConfig(t, modeltest.Shape{})
		replace(t, dir, "config.json", "{", fmt.Sprintf(`{"quantization_config":%s,`, settings))
		_, err := checkpoint.ReadConfig(dir)
		wantError(t, err, want)
	}
}

func TestFP8NeedsScalesThatFit(t *testing.T) {
	const up = "model.layers.1.mlp.up_proj.weight"
	for want, edit := range map[string]func(all map[string]*fileTensor){
		"has no weight_scale":     func(all map[string]*fileTensor) { delete(all, up+"_scale") },
		`has the type "U8"`:       func(all map[string]*fileTensor) { all[up+"_scale"].DType = "U8" },
		`has the type "F8_E5M2"`:  func(all map[string]*fileTensor) { all[up].DType = "F8_E5M2" },
		"is not one scale for":    func(all map[string]*fileTensor) { all[up+"_scale"].Shape = []int{150, 2} },
		"do not match its shape":  func(all map[string]*fileTensor) { all[up].data = all[up].data[1:] },
		"weight_scale holds +Inf": func(all map[string]*fileTensor) { copy(all[up+"_scale"].data, "\x80\x7f") },
	} {
		dir := fp8Layouts["compressed by channel"].checkpoint(t)
		rewrite(t, dir, edit)
		c, err := checkpoint.Open(dir)
		if err == nil {
			_, _, err = c.Read(t.Context(), c.Config().Whole(arch.Tensor{Role: arch.Up, Layer: 1}), nil)
			c.Close()
		}
		wantError(t, err, want)
	}
}

// FuzzOpenFolder goes on from the header to the tensors that the decoder asks for.
func FuzzOpenFolder(f *testing.F) {
	dir := modeltest.Tiny(f, modeltest.Shape{Layers: 1, Heads: 1, HeadDim: 2, Hidden: 2, MLP: 2, Vocab: 260})
	replace(f, dir, "config.json", "{", `{"quantization_config":{"quant_method":"fp8","weight_block_size":[1,128]},`)
	rewrite(f, dir, func(all map[string]*fileTensor) {
		const up = "model.layers.0.mlp.up_proj.weight"
		all[up].DType, all[up].data = "F8_E4M3", make([]byte, 4)
		all[up+"_scale"] = &fileTensor{DType: "F16", Shape: []int{2, 1}, data: make([]byte, 4)}
	})
	f.Add(must(os.ReadFile(filepath.Join(dir, "config.json"))), must(os.ReadFile(filepath.Join(dir, weights))))
	f.Fuzz(func(t *testing.T, config, content []byte) {
		write(t, dir, "config.json", string(config))
		write(t, dir, weights, string(content))
		c, err := checkpoint.Open(dir)
		if err != nil {
			wantError(t, err, dir)
			return
		}
		defer c.Close()
		for _, tensor := range c.Config().Tensors() {
			if _, _, err := c.Read(t.Context(), c.Config().Whole(tensor), nil); err != nil {
				wantError(t, err, "quantize the model again")
			}
		}
	})
}
