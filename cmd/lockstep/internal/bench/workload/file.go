package workload

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/files/userfile"
)

const maxFileBytes = 16 << 30

// Options say how a file is read. Zero is the default of each.
type Options struct {
	MaxTurns int
	// LengthScale multiplies the lengths of a trace, a block's too, so that the share of reuse is kept.
	LengthScale float64
	BlockSize   int
	TimeUnit    time.Duration
	IgnoredKeys []string
}

// File is prompts, conversations or a trace. It is in order of arrival if it has timestamps, and else in its own order.
type File struct {
	Traits
	// Notes say what of the file is not sent, and what was guessed.
	Notes []string

	options  Options
	name     string
	sessions [][]record
	skipped  int
}

// Traits say what some record of a file has.
type Traits struct {
	IsTimed bool
	// HasText is set for real text, messages or ids, and HasLengths for prompts that have to be generated.
	HasText, HasLengths bool
	HasMessages, HasIDs bool
	HasBlocks           bool
}

// Load reads a file of JSON, JSON lines, CSV or plain text.
func Load(path string, options Options) (*File, error) {
	if extension := strings.ToLower(filepath.Ext(path)); extension == ".parquet" || extension == ".arrow" {
		return nil, fmt.Errorf("%s: convert it to JSON lines, as pandas does with to_json(orient='records', lines=True)", path)
	}
	data, err := userfile.ReadText(path, maxFileBytes)
	if _, isUnreadable := errors.AsType[*fs.PathError](err); isUnreadable {
		return nil, fmt.Errorf("cannot read the workload: %w", err)
	} else if err != nil {
		return nil, err
	}
	file, err := parse(filepath.Base(path), data, options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func parse(name string, data []byte, options Options) (*File, error) {
	rows, err := readRows(name, data)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New(`no requests in the file; write one JSON object a line, such as {"prompt": "Hello"}`)
	}
	options.LengthScale = cmp.Or(options.LengthScale, 1)
	f := &File{name: name, options: options}
	records, err := f.readRecords(rows)
	if err != nil {
		return nil, err
	}
	if f.options.BlockSize, err = blockSize(records, options.BlockSize); err != nil {
		return nil, err
	}
	if f.IsTimed {
		usual, note := timeUnit(records, f.options.BlockSize)
		if note != "" && options.TimeUnit == 0 {
			f.Notes = append(f.Notes, note)
		}
		if err := setArrivals(records, options.TimeUnit, usual); err != nil {
			return nil, err
		}
	}
	return f, f.groupSessions(records)
}

func (f *File) readRecords(rows []row) (records []record, err error) {
	var unsent []string
	for number, row := range rows {
		r, err := readRecord(row, f.options.IgnoredKeys)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", row.line, err)
		}
		if len(r.turns) == 0 {
			f.skipped++
			continue
		}
		r.number = number
		f.add(r)
		records = append(records, r)
		unsent = append(unsent, r.unsent...)
	}
	if len(records) == 0 {
		return nil, errors.New("no conversation has a message from a human")
	}
	if slices.Sort(unsent); len(unsent) > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("these keys of %s are not sent: %s", f.name, strings.Join(slices.Compact(unsent), ", ")))
	}
	return records, nil
}

func (t *Traits) add(r record) {
	t.IsTimed = t.IsTimed || r.arrival != nil
	t.HasText = t.HasText || r.inputLen == 0
	t.HasLengths = t.HasLengths || r.inputLen > 0
	t.HasMessages = t.HasMessages || r.turns[0].Messages != nil
	t.HasIDs = t.HasIDs || r.turns[0].IDs != nil
	t.HasBlocks = t.HasBlocks || r.hashIDs != nil
}

func (f *File) groupSessions(records []record) error {
	index := map[string]int{}
	for _, r := range records {
		if i, continues := index[r.session]; continues {
			f.sessions[i] = append(f.sessions[i], r)
			continue
		}
		if f.IsTimed && r.arrival == nil {
			return fmt.Errorf(`line %d: no "timestamp", which other lines have; give each arrival one, or pass --ignore-keys timestamp`, r.line)
		}
		if r.session != "" {
			index[r.session] = len(f.sessions)
		}
		f.sessions = append(f.sessions, []record{r})
	}
	slices.SortStableFunc(f.sessions, func(a, b []record) int { return cmp.Compare(a[0].turns[0].At, b[0].turns[0].At) })
	return nil
}

// Conversation implements Workload. Past the end it starts over.
func (f *File) Conversation(seed uint64, i int) (c Conversation) {
	for _, r := range f.sessions[i%len(f.sessions)] {
		for _, turn := range r.turns {
			turn.Spans = r.spans(seed, f.options.BlockSize, f.options.LengthScale)
			if turn.MaxTokens > 0 {
				turn.MaxTokens = scale(turn.MaxTokens, f.options.LengthScale)
			}
			c.Turns = append(c.Turns, turn)
		}
	}
	if limit := f.options.MaxTurns; limit > 0 && len(c.Turns) > limit {
		c.Turns = c.Turns[:limit]
	}
	c.At = c.Turns[0].At
	return c
}

// Len implements Workload.
func (f *File) Len() int { return len(f.sessions) }

// LengthScale is that of the options.
func (f *File) LengthScale() float64 { return f.options.LengthScale }

func (f *File) String() string {
	text := f.name + ", " + f.size()
	if f.options.BlockSize != mooncakeBlockTokens {
		text += fmt.Sprintf(", blocks of %d", f.options.BlockSize)
	}
	if f.options.LengthScale != 1 {
		text += fmt.Sprintf(", lengths × %g", f.options.LengthScale)
	}
	if f.skipped > 0 {
		text += fmt.Sprintf(" (%d with no question left out)", f.skipped)
	}
	return text
}

func (f *File) size() string {
	if f.IsTimed {
		span := f.Conversation(0, f.Len()-1).At
		if span > time.Minute {
			span = span.Round(time.Second)
		}
		return fmt.Sprintf("a trace of %d arrivals over %v", f.Len(), span.Round(time.Millisecond))
	}
	turns := 0
	for i := range f.sessions {
		turns += len(f.Conversation(0, i).Turns)
	}
	if turns > f.Len() {
		return fmt.Sprintf("%d prompts in %d conversations", turns, f.Len())
	}
	return fmt.Sprintf("%d prompts", turns)
}
