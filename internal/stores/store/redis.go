package store

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const redisPrefix = "lockstep:"

// redis is one Valkey or Redis server.
type redis struct{ *lazy[valkey.Client] }

func newRedis(s Spec) redis {
	options := valkey.ClientOption{
		InitAddress: []string{s.url.Host}, Dialer: net.Dialer{Timeout: s.Timeout}, ConnWriteTimeout: 2 * s.Timeout,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true, // the breaker decides when to try again
		// A call has a connection to itself, so that a small reply never waits behind pages.
		DisableAutoPipelining: true, BlockingPoolCleanup: time.Minute, ReadBufferEachConn: 32 << 10, WriteBufferEachConn: 32 << 10,
	}
	options.SelectDB, _ = strconv.Atoi(strings.TrimPrefix(s.url.Path, "/")) // none is 0
	if password, given := s.url.User.Password(); given {
		options.Username, options.Password = s.url.User.Username(), password
	} else {
		options.Password = s.url.User.Username() // as redis-cli reads redis://PASSWORD@HOST
	}
	if s.url.Scheme == "rediss" {
		options.TLSConfig = &tls.Config{ServerName: s.url.Hostname(), MinVersion: tls.VersionTLS12}
	}
	return redis{newLazy(func() (valkey.Client, error) {
		client, err := valkey.NewClient(options)
		if err != nil && client != nil {
			client.Close()
		}
		return client, err
	})}
}

func (r redis) Get(ctx context.Context, key string) ([]byte, error) {
	c, err := r.get(ctx)
	if err != nil {
		return nil, err
	}
	value, err := c.Do(ctx, c.B().Get().Key(redisPrefix+key).Build()).AsBytes()
	if valkey.IsValkeyNil(err) {
		return nil, ErrMiss
	} else if refusal, ok := valkey.IsValkeyErr(err); ok && strings.HasPrefix(refusal.Error(), "WRONGTYPE") {
		return foreign, nil
	}
	return value, err
}

func (r redis) Put(ctx context.Context, key string, value []byte) error {
	c, err := r.get(ctx)
	if err != nil {
		return err
	}
	if err := c.Do(ctx, c.B().Set().Key(redisPrefix+key).Value(valkey.BinaryString(value)).Nx().Build()).Error(); !valkey.IsValkeyNil(err) {
		return err
	}
	return nil
}

func (r redis) Delete(ctx context.Context, key string) error {
	c, err := r.get(ctx)
	if err != nil {
		return err
	}
	return c.Do(ctx, c.B().Del().Key(redisPrefix+key).Build()).Error()
}

func (r redis) List(ctx context.Context) (items []Item, _ error) {
	c, err := r.get(ctx)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{} // a scan can repeat a key
	for cursor := uint64(0); ; {
		batch, err := c.Do(ctx, c.B().Scan().Cursor(cursor).Match(redisPrefix+"*").Count(500).Build()).AsScanEntry()
		if err != nil {
			return nil, err
		}
		var keys []string
		for _, name := range batch.Elements {
			if key := strings.TrimPrefix(name, redisPrefix); validKey.MatchString(key) && !seen[key] {
				keys, seen[key] = append(keys, key), true
			}
		}
		described, err := describe(ctx, c, keys)
		if err != nil {
			return nil, err
		}
		if items, cursor = append(items, described...), batch.Cursor; cursor == 0 {
			return items, nil
		}
	}
}

// describe uses commands that, unlike STRLEN, do not count as a use of the key.
func describe(ctx context.Context, c valkey.Client, keys []string) (items []Item, _ error) {
	var commands valkey.Commands
	for _, key := range keys {
		commands = append(commands, c.B().MemoryUsage().Key(redisPrefix+key).Build(), c.B().ObjectIdletime().Key(redisPrefix+key).Build())
	}
	now, replies := time.Now(), c.DoMulti(ctx, commands...)
	for i, key := range keys {
		bytes, err := replies[2*i].AsInt64()
		if valkey.IsValkeyNil(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		item := Item{Key: key, Bytes: bytes}
		if idle, err := replies[2*i+1].AsInt64(); err == nil { // a server that evicts by frequency has none
			item.Used = now.Add(-time.Duration(idle) * time.Second)
		}
		items = append(items, item)
	}
	return items, nil
}
