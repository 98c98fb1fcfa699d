package stores

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	natsVariable   = "LOCKSTEP_TEST_NATS_CONFIG" // makes the test binary a nats-server
	insideVariable = "LOCKSTEP_TEST_ISOLATED"    // set by isolated, to the binary under test
)

func TestMain(m *testing.M) {
	if config := os.Getenv(natsVariable); config != "" {
		fmt.Fprintln(os.Stderr, runNATS(config))
		os.Exit(1)
	}
	if rig.Binary = os.Getenv(insideVariable); rig.Binary != "" {
		os.Exit(m.Run())
	}
	rig.Main(m)
}

func runNATS(config string) error {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

// isolated runs a test's body in a second test binary, which has mounts and processes of its own, and no network but loopback.
func isolated(t *testing.T, body func()) {
	if os.Getenv(insideVariable) != "" {
		body()
		return
	}
	unshare := []string{rig.Need(t, "unshare"), "--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"}
	ip := rig.Need(t, "ip")
	if output, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		rig.Skip(t, fmt.Sprintf("cannot make namespaces: %s", output))
	}
	self, err := os.Executable()
	check(t, err)
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command(unshare[0], append(unshare[1:], "sh", "-c", `"$0" link set lo up && "$@"`, ip, self, "-test.v", "-test.timeout=5m", "-test.run", pattern)...)
	cmd.Env = append(os.Environ(), insideVariable+"="+rig.Binary)
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Errorf("in its namespaces: %v\n%s", err, output)
	}
}

func hasOnlyLoopback(t testing.TB) bool {
	interfaces, err := net.Interfaces()
	check(t, err)
	return !slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 })
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// model has pages that cost far more to compute than to move, so that they are restored.
func model(t testing.TB) string {
	return modeltest.Tiny(t, modeltest.Shape{Layers: 2, Heads: 2, KVHeads: 2, Hidden: 256, MLP: 2048})
}

func request(seed, tokens int) rig.Request {
	return rig.Request{"prompt": rig.Tokens(seed, tokens), "max_tokens": 8, "ignore_eos": true, "seed": seed}
}

func reference(t testing.TB, model string, requests ...rig.Request) []rig.Answer {
	s := rig.Serve(t, model, rig.Reference)
	defer s.Kill()
	return s.InTurn(requests...)
}

func tier(s *rig.Server) report.Tier { return s.Status().Tiers[0] }

func awaitWritten(s *rig.Server, pages int64) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, "the pages are written", func() bool { return tier(s).Written >= pages })
}

func awaitBreaker(s *rig.Server, closed bool) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, fmt.Sprint("the breaker is closed: ", closed), func() bool { return (tier(s).Breaker == "closed") == closed })
}

// run runs a command line of the binary, which must exit with this code and write all of the texts.
func run(t *testing.T, env, args string, wantCode int, texts ...string) {
	t.Helper()
	p := rig.Start(t, slices.Concat(strings.Fields(env), []string{rig.Binary}, strings.Fields(args))...)
	if code := p.Wait(); code != wantCode {
		t.Errorf("lockstep %s: exit code %d, want %d", args, code, wantCode)
	}
	for _, text := range texts {
		if !strings.Contains(p.Output(), text) {
			t.Errorf("lockstep %s does not say %q", args, text)
		}
	}
}
