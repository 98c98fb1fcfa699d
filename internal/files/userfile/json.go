package userfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// maxJSONBytes is several times the largest tokenizer.json that is published.
const maxJSONBytes = 256 << 20

// ReadJSON decodes a model's file into each target in turn. A missing file's error matches fs.ErrNotExist.
func ReadJSON(path string, targets ...any) error {
	text, err := ReadText(path, maxJSONBytes)
	if err != nil {
		return err
	}
	if problem := Impostor(text); problem != "" {
		return fmt.Errorf("%s %s", path, problem)
	}
	for _, target := range targets {
		if err := json.Unmarshal(text, target); err != nil {
			return fmt.Errorf("%s: %s: correct the file or download it again", path, ExplainJSON(text, err))
		}
	}
	return nil
}

// ExplainJSON words an error of json.Unmarshal for the person who wrote the text.
func ExplainJSON(text []byte, err error) string {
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
