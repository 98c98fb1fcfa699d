package stores

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/kvcache"
	"github.com/lockstep/lockstep/transport"
)

// backend is a store that is ready for use.
type backend struct {
	url, env, nats string
	server         *rig.Process  // nil if it has none
	start          func()        // starts the server again, at the same address
	setJetStream   func(on bool) // on a running NATS
}

// flags are those of `serve`, to which more can be added.
func (b *backend) flags() string { return b.env + " --kv-store " + b.url + " " + b.natsFlag() }

func (b *backend) natsFlag() string {
	if b.nats == "" {
		return ""
	}
	return "--nats " + b.nats + " "
}

func (b *backend) open(t *testing.T) kvcache.Store {
	s, closeStore, err := kvcache.OpenStore(b.url, func() (transport.Config, error) { return transport.Config{URL: b.nats}, nil })
	check(t, err)
	t.Cleanup(closeStore)
	return s
}

var backends = map[string]func(testing.TB) *backend{
	"memory": func(testing.TB) *backend { return &backend{url: "memory://"} },
	"file":   func(t testing.TB) *backend { return &backend{url: "file://" + t.TempDir()} },
	"embedded-jetstream": func(t testing.TB) *backend {
		return &backend{url: "jetstream://test?size=1G", env: fmt.Sprintf("HOME=%s XDG_CACHE_HOME=%[1]s", t.TempDir())}
	},
	"jetstream": startNATS,
	"valkey":    func(t testing.TB) *backend { return startValkey(t, freePort(t)) },
	"mooncake":  startMooncake,
}

// each runs a test for each kind of store named.
func each(t *testing.T, kinds string, test func(*testing.T, *backend)) {
	for _, kind := range strings.Fields(kinds) {
		t.Run(kind, func(t *testing.T) {
			if body := func() { test(t, backends[kind](t)) }; kind == "mooncake" {
				t.Parallel() // it mostly waits
				rig.Need(t, mooncakeGateway)
				isolated(t, body)
			} else {
				body()
			}
		})
	}
}

func freePort(t testing.TB) string { return fmt.Sprint(rig.FreePort(t)) }

func writeFile(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func startValkey(t testing.TB, port string, flags ...string) *backend {
	program, b := rig.Need(t, "valkey-server"), &backend{url: "redis://127.0.0.1:" + port}
	b.start = func() {
		b.server = rig.Start(t, append([]string{program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir()}, flags...)...)
		b.server.Await("Ready to accept connections")
	}
	b.start()
	return b
}

func startNATS(t testing.TB) *backend {
	self, err := os.Executable()
	check(t, err)
	address := "127.0.0.1:" + freePort(t)
	text := map[bool]string{false: "listen: " + address, true: fmt.Sprintf("listen: %s\njetstream { store_dir: %q }", address, t.TempDir())}
	config := writeFile(t, "nats.conf", text[true])
	b := &backend{url: "jetstream://test?size=1G", nats: "nats://" + address}
	b.setJetStream = func(on bool) {
		check(t, os.WriteFile(config, []byte(text[on]), 0o600))
		rig.Signal(t, b.server.PID, syscall.SIGHUP)
	}
	b.start = func() {
		b.server = rig.Start(t, natsVariable+"="+config, self)
		b.server.Await("Server is ready")
	}
	b.start()
	return b
}

const mooncakeGateway = "mc_store_rest_server"

// startMooncake's server is the gateway, which also lends the memory.
func startMooncake(t testing.TB) *backend {
	if !hasOnlyLoopback(t) {
		t.Skip("Mooncake's gateway listens on every interface, with no password: it needs a network namespace with only loopback")
	}
	gateway, masterPort, port := rig.Need(t, mooncakeGateway), freePort(t), freePort(t)
	rig.Start(t, rig.Need(t, "mooncake_master"), "--rpc_address=127.0.0.1", "--rpc_port="+masterPort, "--metrics_port="+freePort(t))
	config := writeFile(t, "mooncake.json", `{"local_hostname":"127.0.0.1","metadata_server":"P2PHANDSHAKE","protocol":"tcp",
		"master_server_address":"127.0.0.1:`+masterPort+`","global_segment_size":536870912,"local_buffer_size":67108864}`)
	b := &backend{url: "mooncake://127.0.0.1:" + port}
	b.start = func() {
		b.server = rig.Start(t, gateway, "--config", config, "--port", port)
		rig.Eventually(t, rig.Patience, "the gateway listens", func() bool {
			conn, err := net.Dial("tcp", "127.0.0.1:"+port)
			if b.server.Ended() {
				t.Fatal("the gateway ended")
			}
			return err == nil && conn.Close() == nil
		})
	}
	b.start()
	return b
}
