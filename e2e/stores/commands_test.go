package stores

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

func TestStatsVerifyAndClear(t *testing.T) {
	each(t, "file jetstream valkey", func(t *testing.T, b *backend) {
		s := rig.Serve(t, model(t), b.flags()+rig.NoSpeculation)
		s.InTurn(request(1, 100))
		s.Stop()
		store, args := b.open(t), " "+b.natsFlag()+b.url
		for depth, damage := range []func([]byte) []byte{
			func(entry []byte) []byte { return entry[:len(entry)/2] },
			func(entry []byte) []byte { return append(bytes.Clone(entry[:len(entry)-1]), ^entry[len(entry)-1]) },
		} {
			key, entry := pageAt(t, b, uint32(depth))
			check(t, store.Delete(t.Context(), key))
			check(t, store.Put(t.Context(), key, damage(entry)))
		}
		check(t, store.Put(t.Context(), "p2-"+strings.Repeat("0", 64), []byte("of a later version")))
		check(t, store.Put(t.Context(), "not-ours", []byte("kept")))

		run(t, "", "cache stats"+args, 0, ": 7 pages")
		run(t, "", "cache verify"+args, 2, "4 sound, 2 damaged, 1 of another version", "its checksum is wrong", "its length is not")
		run(t, "", "cache verify"+args, 0, "4 sound, 0 damaged")
		run(t, "", "cache clear"+args, 0, "deleted 5 pages")
		run(t, "", "cache stats"+args, 0, ": 0 pages")
		if got, err := store.Get(t.Context(), "not-ours"); string(got) != "kept" {
			t.Errorf("another program's entry is now %q, %v", got, err)
		}
	})
}

func TestCommandsOnTheEmbeddedJetStream(t *testing.T) {
	b := backends["embedded-jetstream"](t)
	s := rig.Serve(t, model(t), b.flags()+"--token secret")
	s.InTurn(request(1, 100))
	awaitWritten(s, 6)
	run(t, b.env, "cache stats "+b.url, 1, "another server has JetStream's folder", "--nats")
	run(t, "", "cache stats --token secret --nats "+strings.Fields(s.Status().JoinCommand)[3]+" "+b.url, 0, ": 6 pages")
	s.Stop()
	run(t, b.env, "cache clear --kv-store "+b.url, 0, "deleted 6 pages")
}

func TestCommandsRefuseByName(t *testing.T) {
	dir, closed := t.TempDir(), "127.0.0.1:"+freePort(t)
	entry := filepath.Join(dir, "p1-"+strings.Repeat("0", 64)+".lockstep")
	check(t, os.WriteFile(entry, nil, 0o600))
	for args, want := range map[string]string{
		"cache stats":                                         "name a store",
		"cache empty":                                         "unknown command",
		"cache stats " + dir:                                  "file:///DIR",
		"cache verify memory://":                              "memory:// is inside the server",
		"cache stats redis://" + closed:                       "connection refused",
		"cache stats file://" + entry:                         "not a directory",
		"cache stats file://" + dir + "/typo":                 "no such folder",
		"cache clear file://" + dir + " mooncake://" + closed: "mooncake://" + closed + " cannot list its keys",
		"serve no/such-model --kv-store reddis://" + closed:   "there is no reddis store",
	} {
		run(t, "HF_HUB_OFFLINE=1", args, 1, want)
	}
	if _, err := os.Stat(entry); err != nil {
		t.Errorf("a command that was refused deleted something: %v", err)
	}
}
