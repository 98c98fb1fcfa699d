package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// With this variable the test binary is a nats-server, which saves building one.
const natsConfigVariable = "LOCKSTEP_TEST_NATS_CONFIG"

func runNATS(config string) {
	options, err := server.ProcessConfigFile(config)
	if err == nil {
		var s *server.Server
		if s, err = server.NewServer(options); err == nil {
			s.ConfigureLogger()
			s.Start()
			s.WaitForShutdown()
			os.Exit(0)
		}
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

type natsServer struct {
	*rig.Process
	address string
}

func (n natsServer) url() string { return "nats://" + n.address }

// startNATS runs a server from the text of its configuration file. Prefix is the start of its command line.
func startNATS(t testing.TB, config string, prefix ...string) natsServer {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p := rig.Start(t, slices.Concat([]string{natsConfigVariable + "=" + writeFile(t, "nats.conf", []byte(config))}, prefix, []string{self})...)
	address := p.Await(`Listening for client connections on (\S+)\n`)[1]
	p.Await("Server is ready")
	return natsServer{p, address}
}

const (
	onLoopback = "listen: 127.0.0.1:-1\n"
	withToken  = "authorization { token: " + token + " }\n"
)

func writeFile(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
