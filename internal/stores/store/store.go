// Package store has Lockstep's own implementations of kvcache.Store, and the URLs that name them.
package store

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"time"
)

// ErrMiss says that a store has no such entry.
var ErrMiss = errors.New("no such entry")

// Entries has the methods of kvcache.Store, which documents them.
type Entries interface {
	Get(ctx context.Context, key string) ([]byte, error)
	Put(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
}

// Store holds connections or memory until it is closed.
type Store interface {
	Entries
	Close()
}

// Lister is a store that can tell what Lockstep has put in it.
type Lister interface {
	List(ctx context.Context) ([]Item, error)
}

// Item is an entry in a listing.
type Item struct {
	Key   string
	Bytes int64
	Used  time.Time // zero if the store cannot tell
}

// ProbeKey is never written. Reading it shows whether a store answers.
const ProbeKey = "probe"

// JournalPrefix starts the keys of entries that pages must not push out.
const JournalPrefix = "j"

// JournalShare is the part of a store's size, as a divisor, that is theirs.
const JournalShare = 8

// IsJournal reports whether a key starts with JournalPrefix.
func IsJournal(key string) bool { return strings.HasPrefix(key, JournalPrefix) }

// CheckpointPrefix starts the keys of a checkpoint's entries.
const CheckpointPrefix = "c"

// CheckpointShare is the part of a full store's size, as a divisor, that checkpoints keep.
const CheckpointShare = 2

// IsCheckpoint reports whether a key starts with CheckpointPrefix.
func IsCheckpoint(key string) bool { return strings.HasPrefix(key, CheckpointPrefix) }

// MaxValueBytes is far above any page. It keeps a foreign entry from filling memory.
const MaxValueBytes = 256 << 20

var validKey = regexp.MustCompile(`^[a-z0-9-]{1,128}$`)

// foreign is what Get returns for something under a key that no Put can have left there.
// Its reader finds it damaged and deletes it, where an error would be held against the store.
var foreign = []byte{}
