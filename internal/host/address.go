package host

import "net"

// IsLoopback reports whether a HOST:PORT can be reached from this host only.
func IsLoopback(address string) bool {
	name, _, _ := net.SplitHostPort(address)
	return net.ParseIP(name).IsLoopback()
}
