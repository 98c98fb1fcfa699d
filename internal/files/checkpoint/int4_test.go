package checkpoint_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// int4Layout is one way to store four-bit integers. A group of zero is a whole row.
type int4Layout struct {
	settings, method string
	group            int
	isSymmetric      bool
	zeroOffset       int
}

func packedTensors(weights string) string {
	return strings.Replace(compressedTensors(`"num_bits":4,"type":"int",`+weights), "float-quantized", "pack-quantized", 1)
}

var int4Layouts = map[string]int4Layout{
	"compressed by group":   {packedTensors(`"strategy":"group","group_size":128,"actorder":"weight"`), "compressed", 128, true, 0},
	"compressed by channel": {packedTensors(`"strategy":"channel","group_size":null`), "compressed", 0, true, 0},
	"compressed with zeros": {packedTensors(`"symmetric":false,"group_size":32`), "compressed", 32, false, 0},
	"awq":                   {`{"quant_method":"awq","w_bit":4,"q_group_size":64,"version":"GEMM","modules_to_not_convert":["0.mlp.down_proj"]}`, "awq", 64, false, 0},
	"gptq":                  {`{"quant_method":"gptq","bits":4,"group_size":128,"dynamic":{"-:.*0\\.mlp\\.down":{}}}`, "gptq", 128, false, -1},
	"gptq v2 by row": {
		`{"quant_method":"gptq","group_size":-1,"desc_act":true,"checkpoint_format":"gptq_v2","dynamic":{"-:.*0\\.mlp\\.down":{}}}`, "gptq", 0, false, 0,
	},
}

func int4Code(row, col int) int { return (row*7 + col*3 + row*col/5) % 16 }

func int4Scale(row, group int) float32 { return float32(1 + (row*5+group)%100) } // exact in BF16

func (l int4Layout) zero(row, group int) int {
	if l.isSymmetric {
		return 8
	}
	return (row*3 + group*5) % 16
}

// grid makes a tensor of words. Code n of the word at (i, j) is code(i, j, n).
func grid(lines, items int, code func(i, j, n int) int) *fileTensor {
	tensor := &fileTensor{DType: "I32", Shape: []int{lines, items}}
	for at := range lines * items {
		var word uint32
		for n := range 8 {
			word |= uint32(code(at/items, at%items, n)&15) << (4 * n)
		}
		tensor.data = binary.LittleEndian.AppendUint32(tensor.data, word)
	}
	return tensor
}

func scaleGrid(lines, items int, scale func(i, j int) float32) *fileTensor {
	tensor := &fileTensor{DType: "BF16", Shape: []int{lines, items}}
	for at := range lines * items {
		tensor.data = binary.LittleEndian.AppendUint16(tensor.data, uint16(math.Float32bits(scale(at/items, at%items))>>16))
	}
	return tensor
}

func (l int4Layout) tensors(rows, cols int) map[string]*fileTensor {
	size := cmp.Or(l.group, cols)
	groups := (cols + size - 1) / size
	if l.method == "compressed" {
		all := map[string]*fileTensor{
			"weight_packed": grid(rows, cols/8, func(row, j, n int) int { return int4Code(row, 8*j+n) }),
			"weight_scale":  scaleGrid(rows, groups, int4Scale),
		}
		if !l.isSymmetric {
			all["weight_zero_point"] = grid(rows/8, groups, func(i, group, n int) int { return l.zero(8*i+n, group) })
		}
		return all
	}
	order, all := [8]int{0, 1, 2, 3, 4, 5, 6, 7}, map[string]*fileTensor{}
	if l.method == "awq" {
		order = [8]int{0, 2, 4, 6, 1, 3, 5, 7}
		all["qweight"] = grid(cols, rows/8, func(col, j, n int) int { return int4Code(8*j+order[n], col) })
	} else {
		all["qweight"] = grid(cols/8, rows, func(i, row, n int) int { return int4Code(row, 8*i+n) })
		all["g_idx"] = grid(1, cols, func(_, col, n int) int { return col / size >> (4 * n) })
		all["g_idx"].Shape = []int{cols}
	}
	all["qzeros"] = grid(groups, rows/8, func(group, j, n int) int { return l.zero(8*j+order[n], group) + l.zeroOffset })
	all["scales"] = scaleGrid(groups, rows, func(group, row int) float32 { return int4Scale(row, group) })
	return all
}

// checkpoint has every projection but the first layer's down_proj in four bits. The rows of most end within a group.
func (l int4Layout) checkpoint(t testing.TB) string {
	dir := modeltest.Tiny(t, modeltest.Shape{Layers: 2, Heads: 3, HeadDim: 32, Hidden: 160, MLP: 288, Untied: true})
	replace(t, dir, "config.json", "{", `{"quantization_config":`+l.settings+",")
	rewrite(t, dir, func(tensors map[string]*fileTensor) {
		for name, w := range tensors {
			if strings.HasSuffix(name, "_proj.weight") && !strings.Contains(name, "0.mlp.down") {
				delete(tensors, name)
				for suffix, tensor := range l.tensors(w.Shape[0], w.Shape[1]) {
					tensors[strings.TrimSuffix(name, "weight")+suffix] = tensor
				}
			}
		}
	})
	return dir
}

func (l int4Layout) blocks(region arch.Region) (want []byte) {
	cols := arch.INT4_G32.Blocks(region.Cols).Times(32)
	for row := region.Rows.From; row < region.Rows.To; row++ {
		for col := cols.From; col < cols.To; col += 2 {
			if group := col / cmp.Or(l.group, math.MaxInt); col%32 == 0 {
				want = binary.LittleEndian.AppendUint32(want, math.Float32bits(int4Scale(row, group))|uint32(l.zero(row, group)))
			}
			want = append(want, byte(int4Code(row, col)|int4Code(row, col+1)<<4))
		}
	}
	return want
}

func TestAnyRegionOfFourBitWeightsHasItsCodesScalesAndZeroPoints(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 0))
	for name, l := range int4Layouts {
		t.Run(name, func(t *testing.T) {
			dir := l.checkpoint(t)
			c := open(t, dir)
			config := c.Config()
			if claimed := must(checkpoint.ReadConfig(dir)); !reflect.DeepEqual(claimed, config) || len(config.Types) != 3 {
				t.Errorf("config.json gives %+v and the weights %+v", claimed, config)
			}
			if isLong := l.group%128 == 0; isLong != (config.DType == arch.INT4_G128) {
				t.Errorf("groups of %d are held as %s", l.group, config.DType)
			}
			for _, role := range []arch.Role{arch.Key, arch.Output, arch.Up, arch.Down} {
				whole := config.Whole(arch.Tensor{Role: role, Layer: 1})
				for _, region := range []arch.Region{whole, randomRegion(r, whole), randomRegion(r, whole), randomRegion(r, whole)} {
					if !bytes.Equal(read(t, c, region), l.blocks(region)) {
						t.Errorf("%+v differs", region)
					}
				}
			}
		})
	}
}

func TestFourBitSettingsThatCannotBeServedAreRefusedByName(t *testing.T) {
	for settings, want := range map[string]string{
		`{"quant_method":"gptq","desc_act":true}`:              "reordered by activation, desc_act",
		`{"quant_method":"gptq","bits":3}`:                     "weights of 3 bits",
		`{"quant_method":"gptq","group_size":16}`:              "groups of 16",
		`{"quant_method":"gptq","checkpoint_format":"marlin"}`: `in "marlin"`,
		`{"quant_method":"awq","version":"gemv"}`:              `in "gemv"`,
		packedTensors(`"actorder":"group"`):                    "reordered by activation, actorder",
		packedTensors(`"actorder":true`):                       "reordered by activation, actorder",
		packedTensors(`"strategy":"tensor"`):                   `the strategy "tensor"`,
		compressedTensors(`"num_bits":4,"type":"int"`):         `in "float-quantized"`,
		packedTensors(`"a":1},"input_activations":{"a":8`):     "quantized activations",
	} {
		dir := modeltest.TinyConfig(t, modeltest.Shape{})
		replace(t, dir, "config.json", "{", fmt.Sprintf(`{"quantization_config":%s,`, settings))
		_, err := checkpoint.ReadConfig(dir)
		wantError(t, err, want)
	}
}

func TestFourBitTensorsMustFitTogether(t *testing.T) {
	const up = "model.layers.1.mlp.up_proj."
	for want, edit := range map[string]func(all map[string]*fileTensor){
		"reordered by activation (" + up + "g_idx)": func(all map[string]*fileTensor) { all[up+"g_idx"].data[0] = 1 },
		"needs scales in F16 or BF16":               func(all map[string]*fileTensor) { delete(all, up+"scales") },
		"scales and zero points of":                 func(all map[string]*fileTensor) { delete(all, up+"qzeros") },
		"do not fit 288 by 160":                     func(all map[string]*fileTensor) { all[up+"scales"].Shape = []int{288, 2} },
		"is not a matrix of I32":                    func(all map[string]*fileTensor) { all[up+"qweight"].DType = "F32" },
		"scales holds +Inf":                         func(all map[string]*fileTensor) { copy(all[up+"scales"].data, "\x80\x7f") },
		"not as the quantization_config": func(all map[string]*fileTensor) {
			all[up+"weight_packed"] = grid(1, 1, func(_, _, n int) int { return n })
		},
	} {
		dir := int4Layouts["gptq"].checkpoint(t)
		rewrite(t, dir, edit)
		c, err := checkpoint.Open(dir)
		if err == nil {
			_, _, err = c.Read(t.Context(), c.Config().Whole(arch.Tensor{Role: arch.Up, Layer: 1}), nil)
			c.Close()
		}
		wantError(t, err, want)
	}
}
