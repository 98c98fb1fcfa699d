package workload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

const maxFileBytes = 16 << 30

// record is a line of JSONL or an element of a JSON array, in any of the formats.
type record struct {
	line int

	Prompt        *string           `json:"prompt"`
	Messages      []json.RawMessage `json:"messages"`
	Conversations []struct {
		From, Value string
	} `json:"conversations"`
	MaxTokens *count `json:"max_tokens"`

	Timestamp    *float64 `json:"timestamp"`
	InputLength  *count   `json:"input_length"`
	TextInput    *string  `json:"text_input"`
	OutputLength *count   `json:"output_length"`
	HashIDs      []int64  `json:"hash_ids"`
	SessionID    any      `json:"session_id"`
	Delay        float64  `json:"delay"`
}

// Load reads a *Trace or a *Dataset, whichever the file's first record shows it to be.
func Load(path string) (Workload, error) {
	data, err := userfile.ReadText(path, maxFileBytes)
	if _, isUnreadable := errors.AsType[*fs.PathError](err); isUnreadable {
		return nil, fmt.Errorf("cannot read the workload: %w", err)
	} else if err != nil {
		return nil, err
	}
	load, err := parse(filepath.Base(path), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return load, nil
}

func parse(name string, data []byte) (Workload, error) {
	records, err := split(data)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return nil, errors.New(`no requests in the file; write one JSON object a line, such as {"prompt": "Hello"}`)
	}
	if records[0].InputLength != nil || records[0].TextInput != nil {
		return newTrace(name, records)
	}
	return newDataset(name, records)
}

// split decodes a JSON array of objects, or objects that follow one another, and notes the line on which each starts.
func split(data []byte) ([]record, error) {
	lines := lineCounter{data: data, line: 1}
	decoder := json.NewDecoder(bytes.NewReader(data))
	array := bytes.HasPrefix(bytes.TrimSpace(data), []byte("["))
	if array {
		_, _ = decoder.Token() // the bracket just seen
	}
	var records []record
	for decoder.More() {
		r := record{line: lines.next(int(decoder.InputOffset()))}
		if err := decoder.Decode(&r); err != nil {
			return nil, fmt.Errorf("line %d: %s", r.line, describe(err))
		}
		records = append(records, r)
	}
	if array {
		if _, err := decoder.Token(); err != nil {
			return nil, fmt.Errorf("line %d: the array is not closed; the file may be cut short", lines.at(len(data)))
		}
	}
	if offset := int(decoder.InputOffset()); len(bytes.TrimSpace(data[offset:])) > 0 {
		return nil, fmt.Errorf("line %d: stray text after the last record", lines.next(offset))
	}
	return records, nil
}

func describe(err error) string {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Sprintf(`a JSON %s where an object such as {"prompt": "Hello"} belongs`, mismatch.Value)
		}
		return fmt.Sprintf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "the JSON is cut short"
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return "not valid JSON: " + err.Error()
	}
	return err.Error()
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

// MaxTokens bounds the length of a prompt or an answer, so that a wrong number cannot exhaust memory.
const MaxTokens = 1 << 24

// count is a number of tokens. Data frames write 30 as 30.0.
type count int

func (c *count) UnmarshalJSON(text []byte) error {
	var n float64
	if err := json.Unmarshal(text, &n); err != nil {
		return err
	}
	if n < 0 || n > MaxTokens || n != float64(int(n)) {
		return fmt.Errorf("a length of %s; it must be a whole number from 0 to %d", text, MaxTokens)
	}
	*c = count(n)
	return nil
}

// outputLimit is the record's own limit, or zero. A recorded answer of no tokens still costs a prefill and one token.
func (r *record) outputLimit() int {
	for _, limit := range []*count{r.MaxTokens, r.OutputLength} {
		if limit != nil {
			return max(1, int(*limit))
		}
	}
	return 0
}
