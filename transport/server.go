package transport

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/lockstep/lockstep/internal/natsdial"
)

// Server is an embedded NATS server.
type Server struct {
	nats    *server.Server
	token   string
	refused chan net.Addr

	mu         sync.Mutex
	folderLock *flock.Flock // held once JetStream is on
}

// Serve starts a server on HOST:PORT that admits only clients with the token. Port 0 picks a free one.
func Serve(address, token string) (*Server, error) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("--nats-listen %q: write it as HOST:PORT, such as 0.0.0.0:4222", address)
	}
	if token == "" {
		return nil, errors.New("an embedded NATS server needs a token")
	}
	check := tokenCheck{token, make(chan net.Addr, maxUnreadRefusals)}
	options := &server.Options{
		Host: host, Port: int(port), CustomClientAuthentication: check, NoSigs: true,
		MaxPending: 2 * maxFrameBytes, PingInterval: natsdial.PingInterval, MaxPingsOut: natsdial.MaxUnansweredPings,
	}
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	failures := make(fatalLog, 1)
	s.SetLogger(failures, false, false)
	s.Start() // has tried the port by the time it returns
	select {
	case failure := <-failures:
		s.Shutdown()
		return nil, fmt.Errorf("NATS cannot listen on %s (%s): choose another address with --nats-listen", address, failure)
	default:
	}
	if !s.ReadyForConnections(5 * time.Second) {
		s.Shutdown()
		return nil, fmt.Errorf("NATS did not start on %s within 5 s", address)
	}
	return &Server{nats: s, token: token, refused: check.refused}, nil
}

// Addr is the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.nats.Addr() }

// Refused gives the addresses of clients that were turned away for their token. Past a few unread, they are dropped.
func (s *Server) Refused() <-chan net.Addr { return s.refused }

// Dial connects from this process, without a socket, and so without the pings that find a dead one.
func (s *Server) Dial(cluster string) (*Conn, error) {
	return dial(Config{Cluster: cluster, Token: s.token}, nats.InProcessServer(s.nats), nats.PingInterval(time.Hour))
}

// Close stops the server and waits for it.
func (s *Server) Close() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	s.releaseFolder()
}

const maxUnreadRefusals = 8

// tokenCheck replaces the server's own, which tells only its log of a refusal.
type tokenCheck struct {
	token   string
	refused chan net.Addr
}

func (t tokenCheck) Check(client server.ClientAuthentication) bool {
	if subtle.ConstantTimeCompare([]byte(client.GetOpts().Token), []byte(t.token)) == 1 {
		return true
	}
	select {
	case t.refused <- client.RemoteAddress():
	default:
	}
	return false
}

// fatalLog keeps the first fatal message, with which the stock logger would end the process.
type fatalLog chan string

func (l fatalLog) Fatalf(format string, args ...any) {
	select {
	case l <- fmt.Sprintf(format, args...):
	default:
	}
}

func (fatalLog) Noticef(string, ...any) {}
func (fatalLog) Warnf(string, ...any)   {}
func (fatalLog) Errorf(string, ...any)  {}
func (fatalLog) Debugf(string, ...any)  {}
func (fatalLog) Tracef(string, ...any)  {}
