//go:build !linux

package collective

import (
	"errors"
	"net"
	"time"
)

var errNotLinux = errors.New("ranks share memory only on Linux")

func listenNearby(socketName) (*net.UnixListener, error) { return nil, errNotLinux }

func offerMemory(socketName, pass, int) (*rings, error) { return nil, errNotLinux }

func acceptMemory(*net.UnixListener, time.Time, pass, int) (*rings, error) { return nil, errNotLinux }
