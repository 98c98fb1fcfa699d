package cluster

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/transport"
)

// routedNode starts a node of a NATS cluster that has only the routes given: it advertises no address that works.
func routedNode(t *testing.T, routes ...string) (node natsServer, routeAddress string) {
	t.Helper()
	urls := ""
	for _, address := range routes {
		urls += "nats://" + address + "\n"
	}
	unserved := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = unserved.Close() })
	node = startNATS(t, onLoopback+withToken+fmt.Sprintf(
		"cluster { name: test, listen: 127.0.0.1:-1, advertise: %q, pool_size: -1, routes: [\n%s] }", unserved.Addr(), urls))
	return node, node.Await(`Listening for route connections on (\S+)\n`)[1]
}

// lagging relays connections to an address, with a delay in each direction.
func lagging(t *testing.T, address string, lag time.Duration) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(from, to net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 1<<20); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			time.Sleep(lag)
			_, _ = to.Write(buffer[:n]) // the other direction sees a failure too
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", address); err == nil {
				go relay(near, far)
				go relay(far, near)
			}
		}
	}()
	return listener.Addr().String()
}

func awaitRoute(t *testing.T, from, to natsServer) {
	t.Helper()
	near, far := must(transport.Dial(transport.Config{URL: from.url(), Token: token})), must(transport.Dial(transport.Config{URL: to.url(), Token: token}))
	defer near.Close()
	defer far.Close()
	defer must(far.Echo("route"))()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	if !near.AwaitEcho(ctx, "route") {
		t.Fatal("two NATS nodes have no route")
	}
}

// Both ranks reach the coordinator at once, but a node drops a frame until it has heard of the subscriber.
func TestAGroupWaitsForTheRouteBetweenItsRanks(t *testing.T) {
	t.Parallel()
	model, oneToken := modeltest.Tiny(t, modeltest.Shape{Layers: 1}), oneShortRequest.With(rig.Request{"max_tokens": 1})
	want := reference(t, model, "", oneToken)
	a, toA := routedNode(t)
	b, toB := routedNode(t, toA)
	c, _ := routedNode(t, toA, lagging(t, toB, 100*time.Millisecond))
	awaitRoute(t, b, c)
	s := rig.Launch(t, model, "-tp 2 --local-workers 0 --nats "+a.url()+overNATS)
	for _, node := range []natsServer{b, c} {
		startWorker(t, "--nats "+node.url())
	}
	s.AwaitReady()
	rig.Same(t, s.InTurn(oneToken), want)
	s.NoStall()
}
