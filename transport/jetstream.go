package transport

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/lockstep/lockstep/internal/host"
)

// EnableJetStream turns JetStream on, if it is not on already. Its data is in lockstep/jetstream/CLUSTER
// under the user's cache folder, which one server can use at a time.
func (s *Server) EnableJetStream(cluster string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folderLock != nil {
		return nil
	}
	if cluster = cmp.Or(cluster, "default"); !clusterName.MatchString(cluster) {
		return fmt.Errorf("--cluster %q: use 1 to 64 letters, digits, _ and -", cluster)
	}
	if !s.nats.Running() {
		return server.ErrServerNotRunning
	}
	base, err := host.CacheDir()
	if err != nil {
		return fmt.Errorf("JetStream has no folder: %w", err)
	}
	dir := filepath.Join(base, "jetstream", cluster)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("JetStream has no folder: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("JetStream's folder: %w", err)
	} else if !locked {
		return fmt.Errorf("another server has JetStream's folder %s: reach that server with --nats, or choose another --cluster", dir)
	}
	if err := s.nats.EnableJetStream(&server.JetStreamConfig{StoreDir: dir}); err != nil {
		_ = lock.Unlock()
		return fmt.Errorf("JetStream in %s: %w", dir, err)
	}
	s.folderLock = lock
	return nil
}

func (s *Server) releaseFolder() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folderLock != nil {
		_ = s.folderLock.Unlock() // as the end of the process would
	}
}
