package cpu

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// blockReference is what tools/block_reference.py has from the gguf package and from torch.
type blockReference struct {
	Weights int
	Rows    map[string]struct {
		Stored []byte
		SHA256 string // of the dequantized weights
	}
	Codebooks map[string]string // has the SHA-256 of each codebook's integers
	Rounding  struct{ Floats, Codes []byte }
}

func readBlockReference(t testing.TB) (r blockReference) {
	text, err := os.ReadFile("testdata/blocks.json")
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestStoredBlocksAreHeldExactlyWhereverTheyAreCut(t *testing.T) {
	r := readBlockReference(t)
	for form := Q8; form < FP8; form++ {
		f := &forms[form]
		t.Run(f.name, func(t *testing.T) {
			if found := FormOf(arch.DType(f.name)); found != form {
				t.Errorf("the name finds form %d", found)
			}
			row, want := r.Rows[f.name], make([]float32, r.Weights)
			Widen(want, form, row.Stored)
			if got := fmt.Sprintf("%x", sha256.Sum256(cast[byte](want))); got != row.SHA256 {
				t.Fatalf("the weights hash to %s, want %s", got, row.SHA256)
			}
			for from := range superblock + 1 {
				for _, to := range []int{from + 1, 2*superblock - 1, 2 * superblock, 2*superblock + 1} {
					cols := layout.Span{From: from, To: to}.Times(Block)
					m, got := fencedArena(t, ShardBytes(form, 40, cols)).Shard(form, 40, cols), make([]float32, cols.Len())
					m.SetStored(39, fenced(t, row.Stored[from/f.storedBlocks*f.storedBytes:ceilDiv(to, f.storedBlocks)*f.storedBytes]))
					m.Row(got, 39)
					wantSameBits(t, fmt.Sprintf("blocks %d to %d", from, to), got, want[cols.From:cols.To])
				}
			}
		})
	}
}

func TestEveryEntryOfACodebookIsThatOfTheGGUFPackage(t *testing.T) {
	for name, want := range readBlockReference(t).Codebooks {
		integers := forms[FormOf(arch.DType(name))].compact.Coding.Tables().Integers
		if got := fmt.Sprintf("%x", sha256.Sum256(cast[byte](integers))); got != want {
			t.Errorf("the codebook of %s hashes to %s, want %s", name, got, want)
		}
	}
}

func TestFormsTakeAboutTheSizeOfTheirFiles(t *testing.T) {
	const rows, cols = 64, 2048
	for form := Q8; form < formCount; form++ {
		f, file := &forms[form], rows*cols
		// IQ1_M's factors of three bits are held in four.
		limit := cmp.Or(map[Form]float64{IQ1M: 1.036}[form], 1.032)
		if !f.e4m3 {
			file = rows * cols / Block / f.storedBlocks * f.storedBytes
		}
		if ratio := float64(MatrixBytes(form, rows, cols)) / float64(file); ratio > limit {
			t.Errorf("%s takes %.3f times the size of its file", f.name, ratio)
		}
	}
}

func TestFP8RoundsAsTorchDoes(t *testing.T) {
	r := readBlockReference(t).Rounding
	floats := cast[float32](r.Floats)
	for i, x := range floats {
		if got := toE4M3(x); got != r.Codes[i] {
			t.Errorf("%x became the code %#x, want %#x", x, got, r.Codes[i])
		}
	}
	forEachISA(t, func(t *testing.T) {
		for _, scale := range []float32{1, 0x1p-20, 0x1p40} {
			var row, want []float32
			for i, x := range floats {
				if len(row)%Block == 0 { // this fixes the block's scale
					row, want = append(row, largestE4M3*scale), append(want, largestE4M3*scale)
				}
				if abs(x) <= largestE4M3 && (x == 0 || abs(x) > tiny) {
					row, want = append(row, x*scale), append(want, shrunkE4M3(r.Codes[i])/e4m3Shrink*scale)
				}
			}
			padding := make([]float32, Padded(len(row))-len(row)+Block) // and a block of zeros
			row, want = slices.Concat(row, padding), slices.Concat(want, padding)
			newMatrix(t, FP8, [][]float32{row}).Row(row, 0)
			wantSameBits(t, fmt.Sprintf("scale %x", scale), row, want)
		}
	})
}

func TestFP8ClampsNoWeight(t *testing.T) {
	forEachISA(t, func(t *testing.T) {
		for _, largest := range []float32{math.Nextafter32(largestE4M3, 500), 470, 511, 1e30, 1e-30} {
			row := make([]float32, Block)
			row[7] = -largest
			if newMatrix(t, FP8, [][]float32{row}).Row(row, 0); !(abs(row[7]+largest) <= largest/16) {
				t.Errorf("%v became %v", -largest, row[7])
			}
		}
	})
}

// BenchmarkLoad is how fast one thread fills a matrix, from stored blocks or from floats.
func BenchmarkLoad(b *testing.B) {
	const rows, cols = 2048, 2048
	r, floats := readBlockReference(b), newRandom(1).values(cols)
	for form := range formCount {
		f, m := &forms[form], newArena(b, MatrixBytes(form, rows, cols)).Matrix(form, rows, cols)
		load := func(name string, set func(row int)) {
			b.Run(f.name+"/"+name, func(b *testing.B) {
				bestRate(b, rows*cols, "Gweights/s", func() {
					for row := range rows {
						set(row)
					}
				})
			})
		}
		if stored := slices.Repeat(r.Rows[f.name].Stored, ceilDiv(cols, r.Weights)); f.storedBytes > 0 {
			load("stored", func(row int) { m.SetStored(row, stored) })
		}
		if f.pack != nil || f.round != nil {
			load("rounded", func(row int) { m.SetRow(row, floats) })
		}
	}
}
