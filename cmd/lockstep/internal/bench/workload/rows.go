package workload

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// row is a record as its file has it.
type row struct {
	line   int
	values map[string]json.RawMessage
}

// readRows takes any file that starts like JSON as JSON, and goes by the extension for the others.
func readRows(name string, data []byte) ([]row, error) {
	start := bytes.TrimSpace(data)
	isJSON := bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("["))
	switch extension := strings.ToLower(filepath.Ext(name)); {
	case !isJSON && (extension == ".csv" || extension == ".tsv"):
		return csvRows(data)
	case !isJSON && extension == ".txt":
		return textRows(data), nil
	}
	return jsonRows(data)
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return quoted
}

// textRows makes a prompt of each line that is not blank.
func textRows(data []byte) (rows []row) {
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		if text := strings.TrimSpace(line); text != "" {
			rows = append(rows, row{i + 1, map[string]json.RawMessage{"prompt": quote(text)}})
		}
	}
	return rows
}

// csvRows reads a table whose first row names its columns. A cell that is not text may hold JSON.
func csvRows(data []byte) (rows []row, err error) {
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	head, _, _ := strings.Cut(strings.TrimSpace(string(data)), "\n")
	reader := csv.NewReader(bytes.NewReader(data))
	reader.FieldsPerRecord = -1
	reader.Comma = slices.MaxFunc([]rune{',', ';', '\t', '|'}, func(a, b rune) int { return strings.Count(head, string(a)) - strings.Count(head, string(b)) })
	var columns []string
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, fmt.Errorf("not valid CSV: %w", err)
		}
		line, _ := reader.FieldPos(0)
		switch {
		case strings.TrimSpace(strings.Join(cells, "")) == "":
		case columns == nil && !slices.ContainsFunc(cells, givesPrompt):
			return nil, fmt.Errorf(`line %d names no column such as "prompt" or "input_length"; the first row must name the columns`, line)
		case columns == nil:
			columns = cells
		case len(cells) != len(columns):
			return nil, fmt.Errorf("line %d has %d cells and the first row has %d; put quotes around text that holds %q", line, len(cells), len(columns), reader.Comma)
		case slices.Equal(cells, columns): // Files that were joined repeat their first row.
		default:
			rows = append(rows, row{line, csvValues(columns, cells)})
		}
	}
}

func csvValues(columns, cells []string) map[string]json.RawMessage {
	values := map[string]json.RawMessage{}
	for i, cell := range cells {
		switch {
		case strings.TrimSpace(cell) == "":
		case isText(columns[i]) || !json.Valid([]byte(cell)):
			values[columns[i]] = quote(cell)
		default:
			values[columns[i]] = json.RawMessage(strings.TrimSpace(cell))
		}
	}
	return values
}

// jsonRows decodes a JSON array of objects, or objects that follow one another, and notes the line on which each starts.
func jsonRows(data []byte) ([]row, error) {
	lines := lineCounter{data: data, line: 1}
	decoder := json.NewDecoder(bytes.NewReader(data))
	array := bytes.HasPrefix(bytes.TrimSpace(data), []byte("["))
	if array {
		_, _ = decoder.Token() // the bracket just seen
	}
	var rows []row
	for decoder.More() {
		r := row{line: lines.next(int(decoder.InputOffset()))}
		if err := decoder.Decode(&r.values); err != nil {
			return nil, fmt.Errorf("line %d: %s", r.line, describe(err))
		}
		rows = append(rows, r)
	}
	if array {
		if _, err := decoder.Token(); err != nil {
			return nil, fmt.Errorf("line %d: the array is not closed; the file may be cut short", lines.at(len(data)))
		}
	}
	if offset := int(decoder.InputOffset()); len(bytes.TrimSpace(data[offset:])) > 0 {
		return nil, fmt.Errorf("line %d: stray text after the last record", lines.next(offset))
	}
	return rows, nil
}

func describe(err error) string {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf(`a JSON %s where an object such as {"prompt": "Hello"} belongs`, mismatch.Value)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "the JSON is cut short"
	}
	return "not valid JSON: " + err.Error()
}

// lineCounter turns rising offsets into line numbers in one pass.
type lineCounter struct {
	data         []byte
	offset, line int
}

func (c *lineCounter) at(offset int) int {
	c.line += bytes.Count(c.data[c.offset:offset], []byte("\n"))
	c.offset = offset
	return c.line
}

// next is the line of the first value at or after offset.
func (c *lineCounter) next(offset int) int {
	return c.at(len(c.data) - len(bytes.TrimLeft(c.data[offset:], ", \t\r\n")))
}
