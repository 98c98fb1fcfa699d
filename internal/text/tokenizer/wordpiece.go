package tokenizer

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// These are BERT's settings, which a GGUF file does not state.
const (
	bertContinuation = "##"
	bertLongestWord  = 100
)

// wordPiece cuts a word into the longest tokens that it starts with, one after another.
type wordPiece struct {
	// starts may begin a word. The others may go on with one, and are keyed without their prefix.
	starts, continuations *vocabTable
	longestPiece          int // in bytes
	longestWord           int // in characters
	// unknown stands for a whole word that is too long or cannot be cut.
	unknown int32
}

func newWordPiece(vocab *vocabTable, prefix, unknown string, longestWord int) (*wordPiece, error) {
	w := &wordPiece{starts: vocab, longestWord: longestWord}
	var ok bool
	if w.unknown, ok = vocab.get(unknown); !ok {
		return nil, fmt.Errorf("the vocabulary lacks the unknown token %.40q, which WordPiece needs", unknown)
	}
	var continuations []vocabEntry
	for _, e := range vocab.entries {
		w.longestPiece = max(w.longestPiece, len(e.key))
		if rest, goesOn := strings.CutPrefix(e.key, prefix); goesOn {
			continuations = append(continuations, vocabEntry{rest, e.value})
		}
	}
	w.continuations = newTable(continuations)
	return w, nil
}

func (w *wordPiece) encode(out []int32, word string, _ *merger) []int32 {
	if len(word) > w.longestWord && utf8.RuneCountInString(word) > w.longestWord {
		return append(out, w.unknown)
	}
	before := len(out)
	for pieces := w.starts; word != ""; pieces = w.continuations {
		id, size := longestPiece(pieces, word[:min(len(word), w.longestPiece)])
		if size == 0 {
			return append(out[:before], w.unknown)
		}
		out, word = append(out, id), word[size:]
	}
	return out
}

// longestPiece need not mind characters, because no piece ends within one.
func longestPiece(pieces *vocabTable, text string) (id int32, size int) {
	for size = len(text); size > 0; size-- {
		if id, ok := pieces.get(text[:size]); ok {
			return id, size
		}
	}
	return noToken, 0
}

// wordPieceCleanups close up punctuation and English contractions. Each applies to what the one before it left.
var wordPieceCleanups = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"}, {" 'm", "'m"},
	{" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

// fromWordPiece puts a space before each piece that starts a word.
func fromWordPiece(prefix string, cleans bool) func(string) string {
	return func(piece string) string {
		text, goesOn := strings.CutPrefix(piece, prefix)
		if !goesOn && piece != "" {
			text = " " + piece
		}
		for i := 0; cleans && i < len(wordPieceCleanups); i++ {
			text = strings.ReplaceAll(text, wordPieceCleanups[i][0], wordPieceCleanups[i][1])
		}
		return text
	}
}
