package httpx

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"
)

// Identity is all of an answer that neither the request nor the model decides. Every id in the answer follows from it.
type Identity struct {
	Nonce [16]byte
	// Created is in Unix seconds.
	Created int64
	// Name is the client's name for the request, if it has given one.
	Name string
}

func newIdentity() Identity {
	identity := Identity{Created: time.Now().Unix()}
	_, _ = rand.Read(identity.Nonce[:]) // It never fails.
	return identity
}

// ID is the name, or else Unique.
func (i Identity) ID() string {
	if i.Name != "" {
		return i.Name
	}
	return i.Unique()
}

// Unique returns 32 hexadecimal digits that nobody can guess.
func (i Identity) Unique() string { return hex.EncodeToString(i.Nonce[:]) }

// Part returns other such digits for one part of a choice, such as its second call.
func (i Identity) Part(kind string, choice, index int) string {
	sum := sha256.Sum256(fmt.Append(i.Nonce[:], kind, choice, index))
	return hex.EncodeToString(sum[:len(i.Nonce)])
}
