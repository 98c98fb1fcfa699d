package kvcache_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"

	"github.com/lockstep/lockstep/kvcache"
)

// A lookup returns the leading run of pages that some tier has.
func Example() {
	cache, err := kvcache.Open(kvcache.Config{URLs: []string{"memory://?size=16M"}})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	keys := []kvcache.Key{sha256.Sum256([]byte("a")), sha256.Sum256([]byte("ab")), sha256.Sum256([]byte("abc"))}
	cache.Put(keys[0], []byte("page one"), 0)
	cache.Put(keys[1], []byte("page two"), 1)

	fmt.Printf("%q\n", cache.Prefix(context.Background(), keys, len("page one")))
	// Output: ["page one" "page two"]
}
