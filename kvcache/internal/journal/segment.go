package journal

import (
	"encoding/binary"
)

// segment is a batch of a journal's records. As an entry's payload it is the writer, the stamp (both uint64),
// and then each record after its length (uint32). An empty payload only holds a place.
type segment struct {
	writer  uint64 // random for each Journal
	stamp   uint64 // the writer's time in nanoseconds, which rises with each of its segments
	records []byte
}

const segmentHeaderBytes = 16

func appendRecord(records, record []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(records, uint32(len(record))), record...)
}

func (s segment) encode() []byte {
	payload := make([]byte, 0, segmentHeaderBytes+len(s.records))
	return append(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(payload, s.writer), s.stamp), s.records...)
}

func decodeSegment(payload []byte) (_ segment, ok bool) {
	if len(payload) < segmentHeaderBytes {
		return segment{}, false
	}
	return segment{binary.LittleEndian.Uint64(payload), binary.LittleEndian.Uint64(payload[8:]), payload[segmentHeaderBytes:]}, true
}

func (s segment) each(visit func(record []byte)) {
	for rest := s.records; len(rest) >= 4; {
		end := 4 + uint64(binary.LittleEndian.Uint32(rest))
		if end > uint64(len(rest)) {
			return
		}
		visit(rest[4:end:end])
		rest = rest[end:]
	}
}

// newest returns the end of a list that is within what a journal keeps.
func newest(segments []segment) []segment {
	first, bytes := len(segments), 0
	for first > 0 && len(segments)-first < KeptSegments && bytes < keptBytes {
		first--
		bytes += len(segments[first].records)
	}
	return segments[first:]
}
