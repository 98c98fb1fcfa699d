package served

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// templateSource reads the value of --chat-template. A file wins over a well-known template of the same name.
func templateSource(value, leading string) (string, error) {
	if strings.Contains(value, "{") {
		return value, nil
	}
	source, isNamed := chat.Named(value, leading)
	if info, err := os.Stat(value); isNamed && (err != nil || info.IsDir()) {
		return source, nil
	}
	source, err := chat.ReadFile(value)
	if err != nil {
		return "", fmt.Errorf("--chat-template is neither a template nor a readable file (%w), nor one of %s", err, strings.Join(chat.Names(), ", "))
	}
	return source, nil
}

// leadingText spells the tokens, such as BOS, that the tokenizer puts before every text.
func leadingText(t *tokenizer.Tokenizer) string {
	plain, whole := t.Encode("a", false), t.Encode("a", true)
	if len(plain) == 0 {
		return ""
	}
	var text strings.Builder
	for _, id := range whole[:max(0, slices.Index(whole, plain[0]))] {
		text.Write(t.Bytes(id))
	}
	return text.String()
}
