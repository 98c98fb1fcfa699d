package transport_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lockstep/lockstep/transport"
)

// A frame of 3 MB crosses a server whose messages hold 1 MB.
func Example() {
	server, err := transport.Serve("127.0.0.1:0", "secret")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	conn, err := transport.Dial(transport.Config{URL: "nats://" + server.Addr().String(), Token: "secret"})
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	stop, err := conn.Subscribe("measure", 4<<20, func(m transport.Message) {
		_ = m.Reply(fmt.Appendf(nil, "%d bytes", len(m.Frame)))
	})
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	reply, err := conn.Request(context.Background(), "measure", make([]byte, 3_000_000), time.Minute)
	fmt.Println(string(reply), err)
	// Output: 3000000 bytes <nil>
}
