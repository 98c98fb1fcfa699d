package workload

import (
	"encoding/json"
	"errors"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// record is one entry of a file, in any of the formats.
type record struct {
	// number counts from zero, and tells records on one line apart.
	line, number int
	// turns has one turn with no prompt if the record gives only an inputLen. It is empty for a conversation without a question.
	turns    []Turn
	inputLen int
	hashIDs  []uint64

	session string
	arrival *arrival
	// unsent lists the keys that were not understood, or that another key outranks.
	unsent []string
}

// arrival is a timestamp. Its unit is zero if the format does not say.
type arrival struct {
	value  float64
	unit   time.Duration
	isDate bool
}

func readRecord(r row, ignored []string) (record, error) {
	f := newFields(r.values, ignored)
	rec := record{line: r.line, arrival: readArrival(f)}
	var session json.RawMessage
	f.take(&session, sessionKeys...)
	rec.session = strings.Trim(string(session), `"`)

	var body map[string]json.RawMessage
	isWhole := f.take(&body, bodyKeys...)
	maps.Copy(f.unread, newFields(body, ignored).unread)
	common := readCommon(f)
	// The messages of a recorded request are its context, and not turns to replay.
	rec.turns = readPrompt(f, promptForm{isOneRequest: isWhole || rec.arrival != nil, isInSession: rec.session != "", ignored: ignored})
	if rec.turns == nil {
		rec.readLengths(f)
	}
	// All that is left of a recorded request is fields of it.
	for key := range body {
		if value := f.unread[key]; value != nil && !isLabel(key) && key != "model" && key != "n" {
			common.Fields[key] = value
			delete(f.unread, key)
		}
	}
	for i := range rec.turns {
		rec.turns[i].inherit(common, i == 0)
	}
	rec.unsent = f.leftOver()
	return rec, f.err
}

// readCommon reads what a record says of its requests besides their prompts.
func readCommon(f *fields) Turn {
	var extra map[string]json.RawMessage
	f.take(&extra, extraKeys...)
	turn := Turn{Fields: map[string]any{}}
	for key, value := range extra {
		if slices.Contains(outputLenKeys, key) || slices.Contains(ownFields, key) {
			f.unread[key] = value
		} else {
			turn.Fields[key] = value
		}
	}
	for _, key := range numberKeys {
		if value, found := f.number(key); found {
			turn.Fields[key] = value
		}
	}
	for _, key := range fieldKeys {
		var value json.RawMessage
		if f.take(&value, key) {
			turn.Fields[key] = value
		}
	}
	// A recorded answer of no tokens still costs a prefill and one token.
	if limit := f.count(outputLenKeys...); limit >= 0 {
		turn.MaxTokens = max(1, limit)
	}
	var delay float64
	if f.take(&delay, "delay"); delay < 0 || delay > float64(maxTraceSpan.Milliseconds()) {
		f.fail(`"delay" must be from 0 to a year, in milliseconds`)
	}
	turn.Delay = time.Duration(delay * float64(time.Millisecond))
	return turn
}

// ownFields are the tester's to set, even where a record has them among its extra fields.
var ownFields = strings.Fields("model prompt messages input n stream stream_options")

// inherit fills in what a turn does not say itself.
func (t *Turn) inherit(common Turn, isFirst bool) {
	if t.MaxTokens == 0 {
		t.MaxTokens = common.MaxTokens
	}
	if isFirst {
		t.Delay += common.Delay
	}
	fields := maps.Clone(common.Fields)
	maps.Copy(fields, t.Fields)
	t.Fields = nil
	if len(fields) > 0 {
		t.Fields = fields
	}
}

func (r *record) readLengths(f *fields) {
	switch r.inputLen = f.count(inputLenKeys...); r.inputLen {
	case -1:
		f.fail(`no "prompt", "text", "messages", "conversations", "turns" or "input_length" field`)
	case 0:
		f.fail(`a request needs an "input_length" of 1 or more, or text`)
	}
	var ids []json.RawMessage
	f.take(&ids, "hash_ids")
	for _, text := range ids {
		id, err := strconv.ParseFloat(strings.Trim(string(text), `"`), 64)
		if err == nil && id >= 0 && id < 1<<53 {
			r.hashIDs = append(r.hashIDs, uint64(id))
			continue
		}
		digest := fnv.New64a()
		digest.Write(text)
		r.hashIDs = append(r.hashIDs, digest.Sum64())
	}
	r.turns = []Turn{{}}
}

var dateLayouts = []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05", time.DateTime}

func readArrival(f *fields) *arrival {
	var a arrival
	if f.first(secondsKeys...) != "" {
		a.unit = time.Second
	} else if f.first(timeKeys...) == "timestamp_ms" {
		a.unit = time.Millisecond
	}
	var raw json.RawMessage
	if !f.take(&raw, timeKeys...) {
		return nil
	}
	text := strings.Trim(string(raw), `" `)
	var err error
	if a.value, err = strconv.ParseFloat(text, 64); err == nil && a.value-a.value == 0 {
		return &a
	}
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, text); err == nil {
			return &arrival{value: float64(date.UnixMicro()), unit: time.Microsecond, isDate: true}
		}
	}
	f.err = errors.New("a timestamp of " + strconv.Quote(text[:min(len(text), 40)]) + "; write it as 1500.5 or as 2026-01-31 12:00:00.5")
	return nil
}
