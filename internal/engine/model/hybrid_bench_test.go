package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
)

// fourLayers has the first layers of a shape in tools/shapes, with about the types of the recipe Q4_K_M.
func fourLayers(shape string) arch.Config {
	c := must(checkpoint.ReadConfig("../../../tools/shapes/" + shape))
	c.Layers, c.RecurrentLayers, c.DType, c.Delta.TiledOutput = 4, []int{0, 1, 2}, arch.Q4_K, true
	c.SetType(arch.Tensor{Role: arch.Head}, arch.Q6_K)
	for layer := range c.Layers {
		for _, role := range []arch.Role{arch.Router, arch.SharedRouter} {
			c.SetType(arch.Tensor{Role: role, Layer: layer}, arch.F32)
		}
		for _, role := range []arch.Role{arch.DeltaQuery, arch.Value, arch.Down, arch.ExpertDown, arch.SharedDown} {
			if layer >= 2 {
				c.SetType(arch.Tensor{Role: role, Layer: layer}, arch.Q6_K)
			}
		}
	}
	return c
}

// decodeBytes is what a step of one token must read, to set against package cpu's BenchmarkRoofline.
func decodeBytes(s arch.Spec) float64 {
	c := &s.Config
	c.Experts = c.ActiveExperts
	embedding := arch.MatrixBytes(c.TypeOf(arch.Tensor{Role: arch.Embedding}), c.Vocab, first(c.Hidden))
	return float64(s.WeightBytes() - embedding + c.WholeStateBytes())
}

// BenchmarkHybrid times a prefill, and steps of one token, of a token with three drafts that are all accepted, and of 16 sequences.
func BenchmarkHybrid(b *testing.B) {
	const sequences, prompt, context = 16, 512, 1024
	for _, shape := range []string{"qwen3.5-35b-a3b", "qwen3.5-9b"} {
		b.Run(shape, func(b *testing.B) {
			c := fourLayers(shape)
			spec := arch.Spec{Config: c, Layout: layout.Single(), Pages: sequences * context / arch.PageTokens, States: sequences, StateDrafts: 3}
			m := load(b, spec, checkpoint.Dummy(c), host.DefaultThreads())
			for _, s := range []struct{ sequences, tokens int }{{1, prompt}, {1, 1}, {1, 4}, {sequences, 1}} {
				b.Run(fmt.Sprintf("%dx%d", s.sequences, s.tokens), func(b *testing.B) {
					best, watch := time.Hour, &stopwatch{}
					for step := 0; b.Loop(); step++ {
						batch := &Batch{}
						for i := range s.sequences {
							chunk := Chunk{
								Tokens: randomTokens(c, uint64(step*sequences+i), s.tokens), Start: step * s.tokens % prompt,
								Pages: pageRun(i*context/arch.PageTokens, context), State: int32(i), Logits: 1,
							}
							if s.tokens < prompt {
								chunk.Drafts, chunk.Logits = s.tokens-1, s.tokens
							}
							batch.Chunks = append(batch.Chunks, chunk)
						}
						best = min(best, watch.step(b, m, batch, s.sequences*batch.Chunks[0].Logits))
					}
					watch.report(b)
					b.ReportMetric(best.Seconds()*1e3, "best-ms")
					if s.sequences*s.tokens == 1 {
						b.ReportMetric(float64(b.N)*decodeBytes(spec)/float64(b.Elapsed()), "GB/s")
					}
				})
			}
		})
	}
}
