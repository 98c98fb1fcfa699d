package tokenizer_test

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/limittest"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestEncodeHoldsNoMoreThanItSays(t *testing.T) {
	for _, name := range []string{modeltest.SmolLMName, "qwen2", "llama2 class"} {
		tok := loadRecorded(t, name)
		for _, piece := range []string{"a", " ", "\x01", "\xffa", "\u0301\u0316", "\u0958"} {
			text := strings.Repeat(piece, (256<<10)/len(piece))
			peak := limittest.Peak(func() { tok.Encode(text, true) })
			if stated := tok.MemoryToEncode(text); peak > stated {
				t.Errorf("%s: many of %q took %d bytes, where %d were stated", name, piece, peak, stated)
			}
		}
	}
}

func TestEightMillionOfOneLetterTakeLittleMemory(t *testing.T) {
	tok, text := loadRecorded(t, modeltest.SmolLMName), strings.Repeat("a", 8_000_000)
	var ids []int32
	peak := limittest.Peak(func() { ids = tok.Encode(text, false) })
	t.Logf("%d tokens took %d MiB", len(ids), peak>>20)
	if peak > 14*len(text) {
		t.Errorf("it took %d MiB", peak>>20)
	}
	if tok.Decode(ids, false) != text {
		t.Error("the tokens spell another text")
	}
}
