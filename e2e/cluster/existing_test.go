package cluster

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// serveThrough runs one local and one joined rank on an existing NATS, the second by the command that the first gives.
func serveThrough(t testing.TB, flags string) *rig.Server {
	t.Helper()
	s := rig.Launch(t, tiny(t), "-tp 2 --threads 1 --local-workers 1 "+flags)
	join(t, s, "")
	s.AwaitReady()
	answersRight(t, s)
	return s
}

func startServe(t testing.TB, flags string) *rig.Process {
	return rig.Start(t, append([]string{rig.Binary, "serve", tiny(t), "--port", "0"}, strings.Fields(flags)...)...)
}

func TestCredentialsFile(t *testing.T) {
	operator, account := must(nkeys.CreateOperator()), must(nkeys.CreateAccount())
	credentials := func(issuer nkeys.KeyPair) string {
		user := must(nkeys.CreateUser())
		claims := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(issuer))
		return writeFile(t, "user.creds", must(jwt.FormatUserConfig(claims, must(user.Seed()))))
	}
	nats := startNATS(t, onLoopback+fmt.Sprintf("operator: %q\nresolver: MEMORY\nresolver_preload { %s: %q }",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)),
		must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))))
	flags := "--nats " + nats.url()
	serveThrough(t, flags+" --nats-creds "+credentials(account))

	refused(t, startServe(t, flags), "refused the token or credentials", "--nats-creds")
	refused(t, startWorker(t, flags+" --nats-creds "+credentials(must(nkeys.CreateAccount()))), "refused the token or credentials")
	refused(t, startWorker(t, flags+" --nats-creds missing.creds"), "--nats-creds", "missing.creds")
}

// selfSigned writes a certificate for loopback that is its own authority.
func selfSigned(t testing.TB) (certFile, keyFile string) {
	_, key, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return writeFile(t, "cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		writeFile(t, "key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}))
}

func TestMutualTLS(t *testing.T) {
	cert, key := selfSigned(t)
	nats := startNATS(t, onLoopback+withToken+fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %[1]q, verify: true, timeout: 10 }", cert, key))
	flags := "--nats tls://" + nats.address
	serveThrough(t, flags+" --nats-ca "+cert+" --nats-cert "+cert+" --nats-key "+key)

	refused(t, startWorker(t, flags), "certificate", "--nats-ca")
	refused(t, startWorker(t, flags+" --nats-ca "+cert), "--nats-cert")
}

func TestPasswordInTheURLIsNeverShown(t *testing.T) {
	nats := startNATS(t, onLoopback+"authorization { user: ada, password: hunter2 }")
	url := "nats://ada:hunter2@" + nats.address
	s := rig.Launch(t, tiny(t), "-tp 2 --threads 1 --local-workers 1 --nats "+url)
	worker := join(t, s, "--nats "+url)
	s.AwaitReady()
	_, status := s.Get("/debug/status")
	if shown := s.Output() + worker.Output() + status; strings.Contains(shown, "hunter2") || strings.Contains(shown, token) {
		t.Errorf("a secret is shown: %s", shown)
	}
}

func TestTwoClustersShareANATSAndANameHasOneCoordinator(t *testing.T) {
	flags := "--nats " + startNATS(t, onLoopback+withToken).url() + " --cluster "
	red := serveThrough(t, flags+"red")
	tr := tinyTraffic(t, red)
	otherModel := modeltest.Tiny(t, modeltest.Shape{Layers: 2})
	blue := rig.Launch(t, otherModel, flags+"blue --local-workers 0")
	join(t, blue, "")
	blue.AwaitReady()
	rig.Same(t, blue.InTurn(oneShortRequest), reference(t, otherModel, "", oneShortRequest))

	refused(t, startServe(t, flags+"red"), `the cluster "red"`, fmt.Sprintf("already has a coordinator (pid %d", red.PID), "another --cluster")
	tr.awaitAnswers()
	for _, s := range []*rig.Server{red, blue} {
		if status := s.Status(); len(status.Spares)+len(status.Refusals) != 0 || status.Totals.Stalls+status.Totals.DroppedFrames != 0 {
			t.Errorf("a cluster saw something of the other: %+v", status)
		}
	}
}

func TestOutageOfNATSIsBlamedOnNoWorker(t *testing.T) {
	t.Parallel()
	restartAndFreezeNATS(t)
}

func restartAndFreezeNATS(t testing.TB) {
	nats := startNATS(t, onLoopback+withToken)
	s := serveThrough(t, "--nats "+nats.url())
	pids := rankPIDs(s)
	pause := func() { rig.Signal(t, nats.PID, syscall.SIGSTOP) }
	restart := func() {
		// A restart between two steps loses nothing and is no stall, so a step is first caught in flight.
		pause()
		time.Sleep(300 * time.Millisecond)
		nats.Kill()
		nats = startNATS(t, "listen: "+nats.address+"\n"+withToken)
	}
	tr := tinyTraffic(t, s)
	for name, outage := range map[string]func(){"restart": restart, "freeze": pause} {
		stall, took := provoke(s, outage)
		rig.Signal(t, nats.PID, syscall.SIGCONT)
		blames(t, stall, fault.NoRank, 0, fault.NATSDown)
		reportTime(t, name+"-named", took, frozenNamedWithin)
		reportTime(t, name+"-pause", tr.awaitAnswers(), resumedWithin)
		s.AwaitReady()
	}
	stallCount(t, s, 2)
	if !slices.Equal(rankPIDs(s), pids) {
		t.Errorf("the ranks were %v and are %v", pids, rankPIDs(s))
	}
}

func TestWorkerStartsFirstAndOutlivesItsCoordinators(t *testing.T) {
	t.Parallel()
	free := fmt.Sprint("127.0.0.1:", rig.FreePort(t))
	for name, c := range map[string]struct{ url, flags, waiting string }{
		"embedded NATS": {"nats://" + free, "--nats-listen " + free, "waiting for NATS"},
		"existing NATS": {startNATS(t, onLoopback+withToken).url(), "", "waiting for a coordinator"},
	} {
		t.Run(name, func(t *testing.T) {
			worker, model := startWorker(t, "--nats "+c.url), tiny(t)
			worker.Await(c.waiting)
			var epoch uint64
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
				s := rig.Serve(t, model, "--local-workers 0 "+cmp.Or(c.flags, "--nats "+c.url))
				answersRight(t, s)
				s.NoStall()
				if before := epoch; s.Status().Groups[0].Epoch <= before {
					t.Errorf("the epoch after a restart is not above %d", before)
				}
				epoch = s.Status().Groups[0].Epoch
				rig.Signal(t, s.PID, signal)
				s.Wait()
			}
			logCount(t, worker, "INFO loaded", 1)
			if rig.Signal(t, worker.PID, syscall.SIGTERM); worker.Wait() != 0 {
				t.Error("the worker does not stop in good order")
			}
		})
	}
}
