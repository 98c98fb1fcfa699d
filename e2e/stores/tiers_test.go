package stores

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/natsdial"
	"github.com/lockstep/lockstep/internal/stores/survey"
	"github.com/lockstep/lockstep/kvcache"
	"github.com/lockstep/lockstep/kvcache/storetest"
	"github.com/lockstep/lockstep/transport"
)

// The stores that need no outside program are tested in internal/stores/store.
func TestConformance(t *testing.T) {
	each(t, "valkey mooncake", func(t *testing.T, b *backend) { storetest.Run(t, b.open(t)) })
}

// restart makes a server forget the pages that its ranks hold. Memory outlives only the workers.
func restart(s *rig.Server, model string, b *backend, flags string) *rig.Server {
	if b.url != "memory://" {
		s.Stop()
		return rig.Serve(s.T, model, b.flags()+flags)
	}
	before := s.Status().Groups[0]
	rig.Signal(s.T, before.Ranks[0].PID, syscall.SIGKILL)
	rig.Eventually(s.T, rig.Patience, "the group forms again", func() bool { return s.Status().Groups[0].Epoch != before.Epoch })
	s.AwaitReady()
	return s
}

func TestALongPromptSurvivesARestart(t *testing.T) {
	each(t, "memory file embedded-jetstream jetstream valkey mooncake", func(t *testing.T, b *backend) {
		model, long := model(t), request(1, 2000)
		s := rig.Serve(t, model, b.flags())
		cold := s.InTurn(long)
		awaitWritten(s, 125)
		s = restart(s, model, b, "")
		warm := s.InTurn(long)
		if rig.Same(t, warm, cold); cold[0].Cached != 0 || warm[0].Cached != 1984 || tier(s).Hits != 124 {
			t.Errorf("%d cached tokens when cold and %d after the restart; %+v", cold[0].Cached, warm[0].Cached, tier(s))
		}
	})
}

func TestACheckpointSurvivesARestart(t *testing.T) {
	// Each piece has 2 MiB, which is over the max_payload of NATS.
	delta := arch.DeltaShape{KeyHeads: 2, ValueHeads: 32, KeyDim: 128, ValueDim: 128}
	model := modeltest.Tiny(t, modeltest.Shape{Hybrid: true, Hidden: 32, MLP: 32, Heads: 1, Delta: delta})
	each(t, "memory file embedded-jetstream valkey mooncake", func(t *testing.T, b *backend) {
		s := rig.Serve(t, model, b.flags())
		cold := s.InTurn(request(1, 200))
		rig.Eventually(t, rig.Patience, "the checkpoint is saved", func() bool {
			_, metrics := s.Get("/metrics")
			return strings.Contains(metrics, `event="saved"`) && tier(s).Written >= 12
		})
		s = restart(s, model, b, "")
		warm := s.InTurn(request(1, 200))
		if rig.Same(t, warm, cold); warm[0].Cached != 192 {
			t.Errorf("%d cached tokens after the restart; %+v", warm[0].Cached, tier(s))
		}
	})
}

func TestASlowTierRefillsAFastOne(t *testing.T) {
	model, slow, fast, r := model(t), backends["file"](t), backends["file"](t), request(1, 200)
	s := rig.Serve(t, model, slow.flags())
	want := s.InTurn(r)
	s.Stop()
	for _, flags := range []string{fast.flags() + slow.flags(), fast.flags()} {
		s = rig.Serve(t, model, flags)
		got := s.InTurn(r)
		if rig.Same(t, got, want); got[0].Cached != 192 {
			t.Errorf("%s: %d cached tokens", flags, got[0].Cached)
		}
		run(t, "", "status --url "+s.URL, 0, fast.url, "12 of 12 (100%)")
		s.Stop()
	}
}

func TestJournalsOfTwoWritersAtOnce(t *testing.T) {
	each(t, "file jetstream valkey mooncake", func(t *testing.T, b *backend) {
		join := func(apply func([]byte)) *kvcache.Journal {
			url, _, _ := strings.Cut(b.url, "?")
			c, err := kvcache.Open(kvcache.Config{URLs: []string{url + "?size=100M&timeout=30s"}, NATS: func() (transport.Config, error) {
				return transport.Config{URL: b.nats}, nil
			}})
			check(t, err)
			t.Cleanup(c.Close)
			j := c.Journal(kvcache.Key{}, apply)
			<-j.Loaded()
			return j
		}
		const records = 12
		first, second := join(func([]byte) {}), join(func([]byte) {})
		for i := range byte(records) {
			first.Append([]byte{0, i})
			second.Append([]byte{1, i})
			time.Sleep(120 * time.Millisecond) // a segment each, and at the same moment
		}
		applied, next := make(chan []byte, 4*records), [2]byte{}
		join(func(record []byte) { applied <- record })
		for range 2 * records {
			select {
			case record := <-applied:
				if record[1] != next[record[0]] {
					t.Fatalf("record %v after %v", record, next)
				}
				next[record[0]]++
			case <-time.After(rig.Patience):
				t.Fatalf("got no more than %v", next)
			}
		}
	})
}

func (b *backend) keys(t *testing.T) []string {
	s, err := survey.New(t.Context(), b.url, func() (natsdial.Config, error) { return natsdial.Config{URL: b.nats}, nil })
	check(t, err)
	defer s.Close()
	return s.Keys()
}

// pageAt finds the entry of a prompt's page, by the depth in its header.
func pageAt(t *testing.T, b *backend, depth uint32) (key string, entry []byte) {
	s, keys := b.open(t), b.keys(t)
	for _, key := range keys {
		entry, err := s.Get(t.Context(), key)
		if check(t, err); strings.HasPrefix(key, "p1-") && binary.LittleEndian.Uint32(entry[12:]) == depth {
			return key, entry
		}
	}
	t.Fatalf("no page %d among %d entries", depth, len(keys))
	return "", nil
}

func TestC3ALostPageEndsThePrefix(t *testing.T) {
	b, model, r := backends["valkey"](t), model(t), request(1, 200)
	s := rig.Serve(t, model, b.flags()+"-tp 2")
	s.InTurn(r)
	s.Stop()
	valkey := b.open(t)
	key, _ := pageAt(t, b, 5)
	check(t, valkey.Delete(t.Context(), key))
	s = rig.Serve(t, model, b.flags()+"-tp 2")
	got := s.InTurn(r)
	if rig.Same(t, got, reference(t, model, r)); got[0].Cached != 5*16 {
		t.Errorf("%d cached tokens", got[0].Cached)
	}
	s.NoStall()
}

func TestC5AFolderKeepsToItsSize(t *testing.T) {
	// A page is 64 KiB, so a run writes 31 MB.
	model, dir := modeltest.Tiny(t, modeltest.Shape{Layers: 4, Heads: 8, KVHeads: 8, Hidden: 32, MLP: 64}), t.TempDir()
	for run := range 2 {
		s := rig.Serve(t, model, "-tp 2 --kv-store file://"+dir+"?size=8MB")
		for i := range 16 {
			s.InTurn(request(100*run+i, 480))
		}
		awaitWritten(s, 480)
		s.Stop()
		files, err := os.ReadDir(dir)
		check(t, err)
		var held int64
		for _, file := range files {
			info, err := file.Info()
			check(t, err)
			held += max(info.Size(), info.Sys().(*syscall.Stat_t).Blocks*512)
		}
		if held > 8e6 || held < 7.5e6 {
			t.Errorf("run %d left %d bytes", run, held)
		}
	}
}

func TestValkeyKeepsToItsSize(t *testing.T) {
	b := backends["valkey"](t)
	for run := range byte(2) {
		c, err := kvcache.Open(kvcache.Config{URLs: []string{b.url + "?size=1M&timeout=30s"}})
		check(t, err)
		for i := range byte(50) {
			c.Put(kvcache.Key{run, i}, make([]byte, 60_000), 0)
		}
		rig.Eventually(t, rig.Patience, "the pages are written", func() bool { return c.Status()[0].Written == 50 })
		c.Close()
	}
	if items := b.keys(t); len(items) > 17 || len(items) < 15 {
		t.Errorf("%d entries of 60 KB in 1 MiB", len(items))
	}
}

func selfSigned(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	return writeFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		writeFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func TestValkeyWithTLSPasswordAndDatabase(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it names the authority with SSL_CERT_FILE")
	}
	cert, key := selfSigned(t)
	plain, secure := freePort(t), freePort(t)
	startValkey(t, plain, "--requirepass", "se/cret", "--tls-port", secure, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no")
	trust, url := "SSL_CERT_FILE="+cert, fmt.Sprintf("rediss://:se%%2Fcret@127.0.0.1:%s/3?timeout=30s", secure)
	s := rig.Serve(t, model(t), trust+" --kv-store "+url)
	s.InTurn(request(1, 40))
	awaitWritten(s, 2)
	_, status := s.Get("/debug/status")
	_, metrics := s.Get("/metrics")
	if s.Stop(); strings.Contains(status+metrics+s.Output(), "cret") {
		t.Error("the password is shown")
	}
	run(t, "", "cache stats redis://default:se%2Fcret@127.0.0.1:"+plain+"/3?timeout=30s", 0, " 2 pages")
	run(t, "", "cache stats redis://:se%2Fcret@127.0.0.1:"+plain+"?timeout=30s", 0, " 0 pages")
	run(t, "", "cache stats redis://:wrong@127.0.0.1:"+plain+"?timeout=30s", 1, "WRONGPASS")
	run(t, "", "cache stats "+url, 1, "certificate")
}
