package checkpoint

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
)

func FuzzParseHeader(f *testing.F) {
	for _, header := range []string{
		`{"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}`,
		`{"a":{"dtype":"BF16","shape":[],"data_offsets":[0,2]},"b":{"dtype":"U8","shape":[6],"data_offsets":[2,8]}}`,
		`{"a":{"dtype":"F16","shape":[4611686018427387905,4],"data_offsets":[0,8]}}`,
		`{"a":{"dtype":"F16","shape":[-2,-2],"data_offsets":[0,8]}}`,
		`{"a\n":{"dtype":"F32","shape":[0],"data_offsets":[9223372036854775807,9223372036854775807]}}`,
	} {
		f.Add(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"12345678"...))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, err := parseHeader(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			if strings.ContainsAny(err.Error(), "\r\n") {
				t.Fatalf("the error %q is not one line", err)
			}
			return
		}
		for name, e := range entries {
			size := big.NewInt(int64(e.elementBytes()))
			for _, n := range e.Shape {
				size.Mul(size, big.NewInt(n))
			}
			if data := file[e.Offsets[0]:e.Offsets[1]:len(file)]; e.elementBytes() > 0 && size.Cmp(big.NewInt(int64(len(data)))) != 0 {
				t.Fatalf("accepted %q with the shape %v in %d bytes", name, e.Shape, len(data))
			}
		}
	})
}

func TestTransposeMovesWholeElements(t *testing.T) {
	for size, want := range map[int]string{2: "abij..cdkl..efmn..ghop..", 4: "abcdijkl..efghmnop.."} {
		dst := bytes.Repeat([]byte("."), len(want))
		if transpose(dst, 2*size+2, []byte("abcdefghijklmnop"), 8, size); string(dst) != want {
			t.Errorf("size %d: got %s, want %s", size, dst, want)
		}
	}
}

func TestDummyValuesAreExactInEveryType(t *testing.T) {
	half := func(bits uint32) float32 {
		exponent, fraction := int(bits>>10&31), float64(bits&1023)
		if exponent > 0 {
			fraction += 1024
		}
		return float32(math.Ldexp(fraction, max(exponent, 1)-25) * (1 - 2*float64(bits>>15)))
	}
	for _, tensor := range []arch.Tensor{{Role: arch.Embedding}, {Role: arch.MLPNorm}, {Role: arch.Query}, {Role: arch.Output}, {Role: arch.Up, Bias: true}} {
		for _, width := range []int{1, 576, 28672, maxSize} {
			for i := range 256 {
				value := level(tensor, width, i)
				if half(encodeExact(value, arch.F16)) != value || math.Float32frombits(encodeExact(value, arch.BF16)<<16) != value {
					t.Fatalf("%+v, width %d: %v is not exact", tensor, width, value)
				}
			}
		}
	}
}
