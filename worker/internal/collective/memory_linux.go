package collective

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// With these seals no process can change the memory's size, which would make a later access raise SIGBUS.
const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

func listenNearby(name socketName) (*net.UnixListener, error) {
	return net.ListenUnix("unix", name.address())
}

// offerMemory makes the memory, and passes it to the rank that listens at name.
func offerMemory(name socketName, proof pass, size int) (*rings, error) {
	conn, err := net.DialUnix("unix", nil, name.address())
	if err != nil {
		return nil, fmt.Errorf("the other rank is on another host or in another network namespace: %w", err)
	}
	defer conn.Close()
	if err := checkUser(conn); err != nil {
		return nil, err
	}
	fd, err := createMemory(size)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if _, _, err := conn.WriteMsgUnix(proof[:], unix.UnixRights(fd), nil); err != nil {
		return nil, err
	}
	return mapRings(conn, fd, size, false)
}

// acceptMemory takes the memory from the first connection that is of this user and shows the proof.
func acceptMemory(listener *net.UnixListener, deadline time.Time, proof pass, size int) (*rings, error) {
	_ = listener.SetDeadline(deadline) // This fails only on a closed listener, and then so does Accept.
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return nil, err
		}
		fd, err := receiveMemory(conn, deadline, proof)
		if err != nil {
			_ = conn.Close()
			continue
		}
		shared, err := mapRings(conn, fd, size, true)
		_ = unix.Close(fd)
		_ = conn.Close()
		return shared, err
	}
}

// receiveMemory reads nothing from another user, who therefore cannot hold it up.
func receiveMemory(conn *net.UnixConn, deadline time.Time, proof pass) (int, error) {
	if err := errors.Join(checkUser(conn), conn.SetDeadline(deadline)); err != nil {
		return 0, err
	}
	var shown pass
	control := make([]byte, unix.CmsgSpace(4))
	_, controlBytes, _, _, err := conn.ReadMsgUnix(shown[:], control)
	if err != nil {
		return 0, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0]) // A message of another kind leaves it empty.
	}
	if len(fds) == 1 && hmac.Equal(shown[:], proof[:]) {
		return fds[0], nil
	}
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
	return 0, errors.New("what connected is not that rank")
}

// checkUser refuses a connection to a process of another user.
func checkUser(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(controlErr, err); err != nil {
		return err
	}
	if int(peer.Uid) != os.Geteuid() {
		return fmt.Errorf("the other rank runs as user %d, and this one as user %d", peer.Uid, os.Geteuid())
	}
	return nil
}

// createMemory returns a file that takes no room in /dev/shm. All its pages are allocated now, so that a lack of
// memory is an error here instead of a signal in a step.
func createMemory(size int) (int, error) {
	fd, err := unix.MemfdCreate("lockstep-link", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return 0, os.NewSyscallError("memfd_create", err)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(fd, 0, 0, int64(size))
	}
	if err == nil {
		err = unix.Fchmod(fd, 0o600)
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, sizeSeals)
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, fmt.Errorf("cannot allocate %d bytes of shared memory: %w", size, err)
	}
	return fd, nil
}

// mapRings maps a file that is sealed at the given size. The caller still closes conn and fd.
func mapRings(conn *net.UnixConn, fd, size int, isFirst bool) (*rings, error) {
	var info unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&sizeSeals != sizeSeals || unix.Fstat(fd, &info) != nil || info.Size != int64(size) {
		return nil, fmt.Errorf("the shared memory is not sealed at %d bytes", size)
	}
	bell, err := detach(conn)
	if err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		bell.close()
		return nil, os.NewSyscallError("mmap", err)
	}
	return newRings(memory, bell, isFirst), nil
}
