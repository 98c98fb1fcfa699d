package collective

import (
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket is a stream over TCP. It is outside Go's network poller, which would wake a second thread for every part.
type socket struct {
	fd      int
	buffers [2][]byte
}

func (s *socket) write(head, data []byte) (int, error) { return s.move(unix.Writev, head, data) }

func (s *socket) read(head, data []byte) (int, error) { return s.move(unix.Readv, head, data) }

func (s *socket) move(call func(int, [][]byte) (int, error), head, data []byte) (int, error) {
	s.buffers = [2][]byte{head, data}
	n, err := call(s.fd, s.buffers[:])
	switch {
	case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
		return 0, nil
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.ErrUnexpectedEOF
	}
	return n, nil
}

func (s *socket) watch(isReading, isWriting bool) unix.PollFd {
	polled := unix.PollFd{Fd: int32(s.fd)}
	if isReading {
		polled.Events |= unix.POLLIN
	}
	if isWriting {
		polled.Events |= unix.POLLOUT
	}
	return polled
}

func (s *socket) close() { _ = unix.Close(s.fd) }

// detach takes a connection's socket, which stays non-blocking, away from Go's poller. The caller still closes conn.
func detach(conn net.Conn) (*socket, error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	s := new(socket)
	controlErr := raw.Control(func(original uintptr) { s.fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(controlErr, err); err != nil {
		return nil, err
	}
	return s, nil
}
