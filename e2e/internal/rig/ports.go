package rig

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"
)

// No system hands these ports out for port 0, so no other test's server takes one before its owner does.
const firstPort, portCount = 20000, 12000

var portsTried atomic.Int64

// FreePort returns a port on loopback that nothing listens on, and another at each call.
func FreePort(t testing.TB) int {
	t.Helper()
	for range portCount {
		// Packages that run at once start far apart.
		port := firstPort + (997*os.Getpid()+int(portsTried.Add(1)))%portCount
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}
