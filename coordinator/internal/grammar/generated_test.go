package grammar

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// notServed has the schemas of the recording that are refused.
var notServed = map[string]bool{"pydantic: set of tuple": true}

// The recording is made by tools/schema_corpus.py. An example is a value that its generator has parsed.
func TestT9SchemasThatGeneratorsWroteAreServedAndForbidNoExample(t *testing.T) {
	recording, err := os.ReadFile("testdata/generated.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	schemas, ended := 0, 0
	for line := range strings.Lines(string(recording)) {
		var c struct {
			Name            string
			Schema, Example json.RawMessage
		}
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		schemas++
		t.Run(c.Name, func(t *testing.T) {
			g, err := JSONSchema(c.Schema)
			if (err != nil) != notServed[c.Name] {
				t.Errorf("%s: the error is %v", c.Schema, err)
			}
			if err != nil {
				return
			}
			if c.Example != nil && !accepts(g, string(c.Example)) {
				t.Errorf("%s forbids %s", c.Schema, c.Example)
			}
			// The validator knows neither OpenAPI's dialect nor JavaScript's classes of characters.
			if !strings.Contains(c.Name, "OpenAPI") && !strings.Contains(c.Name, "emoji") {
				ended += checkWalks(t, smallVocabulary(), string(c.Schema), g, 5)
			}
		})
	}
	t.Logf("%d of %d schemas are served, and %d random answers ended and are valid", schemas-len(notServed), schemas, ended)
}
