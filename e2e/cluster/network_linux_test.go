package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// machine is a network namespace. Those of one test share a switch and reach nothing else.
type machine struct {
	t                   testing.TB
	name, namespace, ip string
}

// threeMachines makes the hosts a, b and c.
func threeMachines(t testing.TB) (a, b, c machine) {
	t.Helper()
	if os.Geteuid() != 0 {
		rig.Skip(t, "network namespaces need root")
	}
	for _, program := range []string{"ip", "nft", "tc", "unshare"} {
		rig.Need(t, program)
	}
	prefix := "lockstep-" + rand.Text()[:8] + "-"
	var all []machine
	for i, name := range []string{"switch", "a", "b", "c"} {
		m := machine{t, name, prefix + name, fmt.Sprintf("10.0.0.%d", i)}
		if output, err := exec.Command("ip", "netns", "add", m.namespace).CombinedOutput(); err != nil {
			rig.Skip(t, fmt.Sprintf("cannot make a network namespace: %s", output))
		}
		t.Cleanup(func() { _ = exec.Command("ip", "netns", "delete", m.namespace).Run() })
		all = append(all, m)
	}
	all[0].run("ip link add name switch up type bridge")
	for _, m := range all[1:] {
		all[0].run("ip link add name to-%s up master switch type veth peer name eth0 netns %s", m.name, m.namespace)
		m.run("ip address add %s/24 dev eth0", m.ip)
		m.run("ip link set eth0 up")
		m.run("ip link set lo up")
	}
	return all[1], all[2], all[3]
}

// prefix starts a command line that runs on the machine.
func (m machine) prefix() []string { return []string{"ip", "netns", "exec", m.namespace} }

func (m machine) run(format string, args ...any) {
	m.t.Helper()
	argv := append(m.prefix(), strings.Fields(fmt.Sprintf(format, args...))...)
	if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		m.t.Fatalf("%v: %v: %s", argv, err, output)
	}
}

// Packets that a machine can lose, as rules of nft. They are dropped as they arrive, since a sender would be told.
const (
	allPackets  = "iifname eth0"
	directLinks = "iifname eth0 tcp dport > 4222 tcp sport > 4222"
)

func packetsFrom(m machine) string { return "ip saddr " + m.ip }

// lose drops the packets that match, until heal.
func (m machine) lose(packets string) {
	m.t.Helper()
	m.run("nft add table inet loss ; add chain inet loss arriving { type filter hook input priority 0 ; } ; add rule inet loss arriving %s drop", packets)
}

func (m machine) heal() { m.run("nft flush ruleset") }

// worker starts a worker under the machine's name.
func (m machine) worker(flags string) *rig.Process {
	m.t.Helper()
	named := append(m.prefix(), "unshare", "--uts", "sh", "-c", `echo $0 >/proc/sys/kernel/hostname && exec "$@"`, m.name)
	return startWorker(m.t, flags, named...)
}

// launch starts a coordinator with no workers of its own, and a client on the same machine.
func (m machine) launch(model, flags string) *rig.Server {
	m.t.Helper()
	s := rig.Launch(m.t, model, strings.Join(m.prefix(), " ")+" --local-workers 0 "+flags)
	s.Client = &http.Client{Transport: &http.Transport{DialContext: m.dial}}
	m.t.Cleanup(s.Client.CloseIdleConnections)
	return s
}

func (m machine) dial(_ context.Context, network, address string) (conn net.Conn, err error) {
	namespace, err := os.Open("/run/netns/" + m.namespace)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good: the thread ends with this goroutine, so nothing else runs in the namespace
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = net.Dial(network, address)
		}
	}()
	<-done
	return conn, err
}

func (m machine) natsURL() string { return "nats://" + m.ip + ":4222" }

// natsNode starts the machine's node of a NATS cluster of all three.
func (m machine) natsNode() natsServer {
	m.t.Helper()
	return startNATS(m.t, withToken+fmt.Sprintf(`listen: %[1]s:4222
		cluster { name: test, listen: %[1]s:6222, routes: [nats://10.0.0.1:6222, nats://10.0.0.2:6222, nats://10.0.0.3:6222] }`, m.ip), m.prefix()...)
}
