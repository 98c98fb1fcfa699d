package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lockstep/lockstep/internal/files/badfile"
)

// maxJSONBytes is the safetensors format's own limit on a header. No config or index comes near it.
const maxJSONBytes = 100_000_000

// readJSON decodes a file into each target in turn. A missing file's error matches fs.ErrNotExist.
func readJSON(path string, targets ...any) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// Editors on Windows add a byte order mark, and PowerShell writes UTF-16.
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxJSONBytes), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return err
	}
	if problem := badfile.Impostor(text); problem != "" {
		return fmt.Errorf("%s %s", path, problem)
	}
	for _, target := range targets {
		if err := json.Unmarshal(text, target); err != nil {
			return fmt.Errorf("%s: %s: correct the file or download it again", path, explainJSON(text, err))
		}
	}
	return nil
}

func explainJSON(text []byte, err error) string {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(text[:min(int(syntax.Offset), len(text))], []byte("\n"))
		return fmt.Sprintf("not valid JSON at line %d (%v)", line, err)
	}
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err.Error()
	}
	field, want := wrong.Field, "a whole number"
	if field == "" {
		field = "the content"
	}
	switch wrong.Type.Kind() {
	case reflect.Float32, reflect.Float64:
		want = "a number"
	case reflect.Bool:
		want = "true or false"
	case reflect.String:
		want = "a string"
	case reflect.Slice:
		want = "a list"
	case reflect.Struct, reflect.Map:
		want = "an object"
	}
	return fmt.Sprintf("%s must be %s, not this %s", field, want, wrong.Value)
}
