package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

var ggufNames = map[arch.Role]string{
	arch.Embedding: "token_embd", arch.Positions: "position_embd", arch.FinalNorm: "output_norm", arch.Head: "output",
	arch.AttentionNorm: "attn_norm", arch.Query: "attn_q", arch.Key: "attn_k", arch.Value: "attn_v", arch.Output: "attn_output",
	arch.QueryNorm: "attn_q_norm", arch.KeyNorm: "attn_k_norm",
	arch.MLPNorm: "ffn_norm", arch.Gate: "ffn_gate", arch.Up: "ffn_up", arch.Down: "ffn_down",
	arch.Router: "ffn_gate_inp", arch.ExpertGate: "ffn_gate_exps", arch.ExpertUp: "ffn_up_exps", arch.ExpertDown: "ffn_down_exps",
	arch.Fusion: "nextn.eh_proj", arch.TokenNorm: "nextn.enorm", arch.StateNorm: "nextn.hnorm",
	arch.SharedRouter: "ffn_gate_inp_shexp", arch.SharedGate: "ffn_gate_shexp", arch.SharedUp: "ffn_up_shexp", arch.SharedDown: "ffn_down_shexp",
	arch.AttentionGate: "attn_q", arch.DeltaQuery: "attn_qkv", arch.DeltaKey: "attn_qkv", arch.DeltaValue: "attn_qkv", arch.DeltaGate: "attn_gate",
	arch.DeltaDecay: "ssm_alpha", arch.DeltaStrength: "ssm_beta", arch.DecayRate: "ssm_a", arch.DecayBias: "ssm_dt",
	arch.QueryTaps: "ssm_conv1d", arch.KeyTaps: "ssm_conv1d", arch.ValueTaps: "ssm_conv1d", arch.DeltaNorm: "ssm_norm", arch.DeltaOutput: "ssm_out",
	arch.Sinks: "attn_sinks", arch.MixerPostNorm: "post_attention_norm", arch.FeedForwardPostNorm: "post_ffw_norm", arch.LayerScale: "layer_output_scale",
	arch.MLPPostNorm: "post_ffw_norm_1", arch.ExpertsPostNorm: "post_ffw_norm_2", arch.ExpertsNorm: "pre_ffw_norm_2",
	arch.RouterNorm: "ffn_gate_inp", arch.ExpertScales: "ffn_down_exps",
	arch.InputEmbedding: "per_layer_token_embd", arch.InputProjection: "per_layer_model_proj", arch.InputNorm: "per_layer_proj_norm",
	arch.InputGate: "inp_gate", arch.InputOutput: "proj", arch.InputPostNorm: "post_norm",
}

// ggufFusions lists the tensors that hold several roles, where a file has them, and the other names of single ones.
var ggufFusions = []struct {
	name string
	fusion
}{
	{"attn_qkv", fusion{parts: [][]arch.Role{{arch.Query, arch.AttentionGate}, {arch.Key}, {arch.Value}}}},
	{"attn_q", gatedQueries},
	{"ffn_gate_up_exps", stacked(arch.ExpertGate, arch.ExpertUp)},
	{"post_attention_norm", stacked(arch.MLPNorm)},
	{"attn_qkv", deltaHeads},
	{"attn_qkv_gate", stacked(arch.DeltaQuery, arch.DeltaKey, arch.DeltaValue, arch.DeltaGate)},
	{"ssm_in", nextDeltaHeads},
	{"ssm_conv1d", deltaTaps},
	{"ssm_beta_alpha", stacked(arch.DeltaStrength, arch.DeltaDecay)},
	{"ssm_ba", nextDeltaGates},
}

// GGUFName is the name of the tensor that holds t in a GGUF file. One holds a matrix of all of a layer's experts.
func GGUFName(t arch.Tensor) string {
	return ggufName(cmp.Or(ggufNames[t.Role], ggufPoolingNames[t.Role]), t)
}

func ggufName(name string, t arch.Tensor) string {
	if t.Role.InLayer() && t.Role != embeddingNorm {
		name = "blk." + strconv.Itoa(t.Layer) + "." + name
	}
	switch {
	case t.Bias || t.Role == arch.DecayBias:
		return name + ".bias"
	case t.Role == arch.DecayRate:
		return name
	case t.Role == arch.RouterNorm || t.Role == arch.ExpertScales:
		return name + ".scale"
	}
	return name + ".weight"
}

// ggufTypes are those that can be read.
var ggufTypes = append(arch.GGMLTypes(), narrowQ5)

// ggufModel is a GGUF model while it is being opened.
type ggufModel struct {
	*Checkpoint
	keys   *ggufKeys
	stored map[string]stored
	used   map[string]bool
	narrow map[string]bool // the tensors of Q5_1 that the file has as narrowQ5
}

// ggufNeed is how much of a model its files must have.
type ggufNeed int

const (
	wholeModel ggufNeed = iota
	// With headersOnly, the files may end after their headers.
	headersOnly
	mtpOnly
)

// openGGUF takes the path of a model's first part.
func openGGUF(path string, need ggufNeed) (*Checkpoint, error) {
	parts, err := gguf.OpenParts(path)
	if err != nil {
		return nil, err
	}
	m := ggufModel{Checkpoint: newCheckpoint(arch.Config{}), stored: map[string]stored{}, used: map[string]bool{}, narrow: map[string]bool{}}
	for _, part := range parts {
		_, statErr := m.files.add(part.File)
		err = cmp.Or(err, statErr)
	}
	if err == nil {
		err = m.open(parts, need)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m.Checkpoint, nil
}

// readGGUFConfig leaves out the divisors of RoPE, which are not in the headers.
func readGGUFConfig(path string) (arch.Config, error) {
	c, err := openGGUF(path, headersOnly)
	if err != nil {
		return arch.Config{}, err
	}
	return c.config, c.Close()
}

// open reports what is not supported before what is missing, since a new download would not mend that.
func (m *ggufModel) open(parts []*gguf.File, need ggufNeed) (err error) {
	first := parts[0]
	if m.keys, err = newGGUFKeys(first.Header); err == nil {
		m.config, err = m.keys.config()
	}
	if err := first.Explain(err); err != nil {
		return err
	}
	ends := make([]int64, len(parts))
	for i, part := range parts {
		if ends[i], err = m.addTensors(part); err != nil {
			return fmt.Errorf("%s %w", part.Name(), err)
		}
	}
	m.mtp = m.findMTP()
	if need != mtpOnly {
		err = first.Explain(m.placeAll())
	}
	if err != nil || need == headersOnly {
		return err
	}
	for i, part := range parts {
		if part.Size < ends[i] {
			return fmt.Errorf("%s %w", part.Name(), userfile.Truncated(part.Size, ends[i]))
		}
	}
	return first.Explain(m.readDivisors())
}

// addTensors gives the size that the file must have. An error continues a sentence that starts with its name.
func (m *ggufModel) addTensors(part *gguf.File) (end int64, _ error) {
	if err := checkGGUFTypes(part.Tensors); err != nil {
		return 0, err
	}
	for _, t := range slices.SortedFunc(slices.Values(part.Tensors), func(a, b gguf.Tensor) int { return cmp.Compare(a.Offset, b.Offset) }) {
		dtype, elements := arch.DType(t.Type.String()), int64(1)
		for _, n := range t.Shape {
			elements *= n
		}
		blockBytes := dtype.BlockBytes()
		if dtype == narrowQ5 {
			dtype, blockBytes, m.narrow[t.Name] = arch.Q5_1, narrowQ5Bytes, true
		}
		block := int64(dtype.BlockWeights())
		switch _, twice := m.stored[t.Name]; {
		case twice:
			return 0, userfile.Damaged(fmt.Sprintf("the model has the tensor %q twice", t.Name))
		case len(t.Shape) == 0 || t.Shape[len(t.Shape)-1]%block != 0:
			return 0, userfile.Damaged(fmt.Sprintf("the rows of %q, of the shape %v, are not whole blocks of %s", t.Name, t.Shape, dtype))
		case t.Offset < end:
			return 0, userfile.Damaged(fmt.Sprintf("%q starts before the tensor before it ends", t.Name))
		}
		end = t.Offset + elements/block*int64(blockBytes)
		m.stored[t.Name] = stored{entry: entry{dtype, t.Shape, [2]int64{t.Offset, end}}, name: t.Name, file: part.File}
	}
	return end, nil
}

func checkGGUFTypes(tensors []gguf.Tensor) error {
	others := map[string]bool{}
	for _, t := range tensors {
		if name := t.Type.String(); !slices.Contains(ggufTypes, arch.DType(name)) && len(others) < 8 {
			others[name] = true
		}
	}
	if len(others) == 0 {
		return nil
	}
	var supported []string
	for _, dtype := range ggufTypes {
		supported = append(supported, string(dtype))
	}
	return fmt.Errorf("has tensors of the type %s, which is not supported: use a quantization such as Q4_K_M or Q8_0, made only of %s",
		strings.Join(slices.Sorted(maps.Keys(others)), " and "), strings.Join(supported, ", "))
}

func (m *ggufModel) has(t arch.Tensor) bool {
	name, _ := m.find(t)
	return m.stored[name].file != nil
}

// find names the stored tensor that holds t, and says what else that holds.
func (m *ggufModel) find(t arch.Tensor) (string, fusion) {
	for _, f := range ggufFusions {
		if name := ggufName(f.name, t); f.has(t.Role) && m.stored[name].file != nil && (t.Role != arch.MLPNorm || !m.config.PostNorms) {
			return name, f.fusion
		}
	}
	if m.keys.fusedMLP && (t.Role == arch.Gate || t.Role == arch.Up) {
		return ggufName(ggufNames[arch.Up], t), stacked(arch.Gate, arch.Up)
	}
	return GGUFName(movedNorm(m.config, t)), stacked(t.Role)
}

// isDrafters reports whether a tensor is in one of the blocks after the decoder's, which predict further tokens.
func (m *ggufModel) isDrafters(name string) bool {
	var block int
	_, err := fmt.Sscanf(name, "blk.%d.", &block)
	return err == nil && m.config.Layers <= block && block < m.config.Layers+m.keys.draftBlocks
}

func (m *ggufModel) placeAll() error {
	c := &m.config
	c.TiedEmbedding = !m.has(arch.Tensor{Role: arch.Head})
	c.QKVBias, c.OutputBias = m.has(arch.Tensor{Role: arch.Query, Bias: true}), m.has(arch.Tensor{Role: arch.Output, Bias: true})
	c.MLPBias = m.has(arch.Tensor{Role: arch.Up, Bias: true})
	if c.ScaledLayers {
		m.findGemma4Tensors()
	}
	if c.Encoder {
		if err := m.findEncoderTensors(); err != nil {
			return err
		}
	}
	embedding, ok := m.stored[GGUFName(arch.Tensor{Role: arch.Embedding})]
	if !ok {
		return errors.New("it has no token embedding: give a model's file, not one with a vocabulary alone")
	}
	if c.Vocab = int(embedding.Shape[0]); c.Vocab < 1 || c.Vocab > maxSize {
		return fmt.Errorf("its token embedding has %d rows: %s", c.Vocab, reconvert)
	}
	for _, t := range firstExpertTensors(*c) {
		p, err := m.place(t)
		if err != nil {
			return err
		}
		m.tensors[t] = p
	}
	for _, name := range slices.Sorted(maps.Keys(m.stored)) {
		if !m.used[name] && !m.isDrafters(name) && !m.isBypassed(name) && !slices.Contains(m.divisorNames(), name) {
			return fmt.Errorf("the tensor %q has no place in a %s of %d layers: this variant of the architecture is not supported",
				name, c.Architecture, c.Layers)
		}
	}
	return m.recordTypes()
}

func (m *ggufModel) place(t arch.Tensor) (placement, error) {
	c := m.config
	name, fused := m.find(c.Untie(t))
	s, ok := m.stored[name]
	if !ok {
		return placement{}, fmt.Errorf("it lacks the tensor %q: %s", name, reconvert)
	}
	m.used[name] = true
	whole := c.Whole(t)
	p := placement{file: s.file, dtype: s.DType, offset: s.Offsets[0], rowBytes: s.DType.RowBytes(whole.Cols)}
	if p.narrow = m.narrow[name]; p.narrow {
		p.rowBytes = p.dtype.Blocks(whole.Cols).Len() * narrowQ5Bytes
	}
	order := fused.order(c, c.Untie(t), c.Delta.TiledOutput && !fused.byKeyHead)
	if order.stored > whole.Rows.Len() || !slices.IsSorted(order.starts) {
		p.order = order
	}
	want := []int64{int64(order.stored), int64(whole.Cols.Len())}
	switch {
	case t.IsVector() && s.DType.Quantized():
		return p, fmt.Errorf("the vector %q has the type %s, not F32, F16 or BF16: %s", name, s.DType, reconvert)
	case t.IsVector() && t.Role.OfExpert():
		want = []int64{int64(c.Experts), want[0]}
	case t.IsVector():
		want = want[:1]
	case want[0] == 1 && len(s.Shape) == 1: // a file can leave out a dimension of 1
		want = want[1:]
	case t.Role.OfExpert():
		want = slices.Insert(want, 0, int64(c.Experts))
	}
	if !fitsShape(c, t, s.Shape, want) {
		return p, fmt.Errorf("%q has the shape %v, but the file's keys call for %v: %s", name, s.Shape, want, reconvert)
	}
	if t.Role == arch.RouterNorm {
		p.convert = routerNormConversion(c)
	}
	if m.keys.interleaved && (t.Role == arch.Query || t.Role == arch.Key) {
		p.interleavedHead = c.HeadDim
	}
	return p, nil
}
