package respell

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

const maxFileBytes = 1 << 20

// readFile reads vLLM's --config: a YAML mapping from long flags to their values.
func (t *translation) readFile(path string) (settings []setting) {
	mappings, err := readMappings(path)
	if err != nil {
		t.refuse(setting{}, err)
	}
	for pair := range slices.Chunk(mappings, 2) {
		key, value := pair[0], pair[1]
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		s, err := t.identify("--" + strings.TrimLeft(key.Value, "-"))
		s.source = fromFile
		s.place = fmt.Sprintf("%s:%d", path, key.Line)
		if err != nil {
			t.refuse(s, fmt.Errorf("%s: %w", s.place, err))
			continue
		}
		if value.ShortTag() == "!!null" {
			continue
		}
		if s, err = t.withValue(s, value); err != nil {
			t.refuse(s, s.blame(err))
			continue
		}
		settings = append(settings, s)
	}
	return settings
}

// readMappings returns the keys and values, in turn, of every document in a YAML file.
func readMappings(path string) (nodes []*yaml.Node, err error) {
	text, err := userfile.ReadText(path, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	const fix = "write one flag a line, as in `port: 8080`"
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s is not valid YAML (%s): %s", path, strings.TrimPrefix(err.Error(), "yaml: "), fix)
		}
		root := document.Content[0]
		if root.Kind != yaml.MappingNode && root.ShortTag() != "!!null" {
			return nil, fmt.Errorf("%s:%d is not a flag and its value: %s", path, root.Line, fix)
		}
		nodes = append(nodes, root.Content...)
	}
}

func (t *translation) withValue(s setting, node *yaml.Node) (setting, error) {
	items := []*yaml.Node{node}
	switch {
	case s.name == "config":
		return s, errors.New("cannot be in a file: give it twice on the command line instead")
	case s.takes == noValue:
		return t.toggle(s, node.Value)
	case node.Kind == yaml.SequenceNode && s.path == nil:
		items = node.Content
	}
	for _, item := range items {
		text, err := textOf(item)
		if err != nil {
			return s, err
		}
		s.values = append(s.values, text)
	}
	switch kind := t.typeOf(s.name); {
	case len(s.values) < 2 || s.rule != nil || repeats(kind):
	case kind == "float64Slice":
		s.values = []string{strings.Join(s.values, ",")}
	default:
		return s, errors.New("takes one value, not a list")
	}
	return s, nil
}

// textOf is a value as it would be on the command line.
func textOf(node *yaml.Node) (string, error) {
	if node.Kind == yaml.ScalarNode {
		return node.Value, nil
	}
	var value any
	if err := node.Decode(&value); err != nil {
		return "", fmt.Errorf("has a value that cannot be read: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	if text, isText := value.(string); isText {
		return text, nil
	}
	text, err := json.Marshal(value)
	if err != nil {
		return "", errors.New("has a value that JSON cannot hold: use strings as keys, and finite numbers")
	}
	return string(text), nil
}
