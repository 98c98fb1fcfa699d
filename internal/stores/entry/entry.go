// Package entry is the stored form of a page, of a checkpoint's piece or of a journal's segment: its key, and a header with a checksum.
package entry

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/stores/store"
)

// An entry is a header and a payload. Numbers are little-endian.
//
//	0   "LSKV"
//	4   uint32 version
//	8   uint32 CRC-32C of all that follows, and then of the key
//	12  uint32 depth: a page's index in its prompt
//	16  uint64 bytes of payload
//	24  the 32 bytes that the key spells
//	56  8 zero bytes, which align the payload
const (
	entryMagic   = "LSKV"
	entryVersion = 1
	HeaderBytes  = 64
)

// A key is a kind, the version and a hash, so that two versions on one store never take each other's entries for damaged.
const (
	PagePrefix       = "p1-"
	JournalPrefix    = store.JournalPrefix + "1-"
	CheckpointPrefix = store.CheckpointPrefix + "1-"
	hashDigits       = 64
)

var (
	ownKey     = regexp.MustCompile(`^[pjc]\d+-[0-9a-f]{64}$`) // of any version
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// ErrDamaged marks an entry that is truncated, altered or not Lockstep's.
var ErrDamaged = errors.New("damaged")

// OnlyOwn drops from a listing what Lockstep has not written.
func OnlyOwn(items []store.Item) []store.Item {
	return slices.DeleteFunc(items, func(item store.Item) bool { return !ownKey.MatchString(item.Key) })
}

// PageKey is the name of a page in a store.
func PageKey(key [32]byte) string { return PagePrefix + hex.EncodeToString(key[:]) }

// ManifestKey is the name of the entry that says that all pieces of a checkpoint were written.
func ManifestKey(key [32]byte) string { return CheckpointPrefix + hex.EncodeToString(key[:]) }

// Manifest is the payload of that entry: the number of pieces and the size of each, as uint64.
func Manifest(pieces, pieceBytes int) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(pieces)), uint64(pieceBytes))
}

// PieceKey is the name of one piece of a checkpoint.
func PieceKey(key [32]byte, index int) string {
	return ManifestKey(sha256.Sum256(binary.LittleEndian.AppendUint32(append(key[:], 'p'), uint32(index))))
}

// IsCurrent reports whether a key has the version that this build writes.
func IsCurrent(key string) bool {
	return strings.HasPrefix(key, PagePrefix) || strings.HasPrefix(key, JournalPrefix) || strings.HasPrefix(key, CheckpointPrefix)
}

func keyHash(key string) []byte {
	hash, _ := hex.DecodeString(key[len(key)-hashDigits:]) // keys are our own
	return hash
}

func checksum(entry []byte, key string) uint32 {
	return crc32.Update(crc32.Checksum(entry[12:], castagnoli), castagnoli, []byte(key))
}

// Seal returns a new entry that holds a copy of the payload.
func Seal(key string, depth int, payload []byte) []byte {
	var header [HeaderBytes]byte
	copy(header[:], entryMagic)
	binary.LittleEndian.PutUint32(header[4:], entryVersion)
	binary.LittleEndian.PutUint32(header[12:], uint32(depth))
	binary.LittleEndian.PutUint64(header[16:], uint64(len(payload)))
	copy(header[24:], keyHash(key))
	entry := bytes.Join([][]byte{header[:], payload}, nil) // unlike make, it does not clear the memory first
	binary.LittleEndian.PutUint32(entry[8:], checksum(entry, key))
	return entry
}

// AnyLength lets Verify accept a payload of any length.
const AnyLength = -1

// Verify returns an error that wraps ErrDamaged unless Seal made the entry, for this key and a payload of this length.
func Verify(key string, entry []byte, payloadBytes int) error {
	var why string
	switch {
	case len(entry) < HeaderBytes || string(entry[:4]) != entryMagic:
		why = "it has no header of Lockstep's"
	case binary.LittleEndian.Uint32(entry[4:]) != entryVersion:
		why = "its version is not that of its key"
	case binary.LittleEndian.Uint64(entry[16:]) != uint64(len(entry)-HeaderBytes):
		why = "its length is not that in its header"
	case !bytes.Equal(entry[24:56], keyHash(key)):
		why = "it was written for another key"
	case binary.LittleEndian.Uint32(entry[8:]) != checksum(entry, key):
		why = "its checksum is wrong"
	case payloadBytes != AnyLength && payloadBytes != len(entry)-HeaderBytes:
		why = "it is not of the size of this model's pages"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrDamaged, why)
}

// Payload is what follows the header of a verified entry.
func Payload(entry []byte) []byte { return entry[HeaderBytes:len(entry):len(entry)] }

// Depth is a page's index in its prompt.
func Depth(entry []byte) int { return int(binary.LittleEndian.Uint32(entry[12:])) }
