package channel

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

func randomBytes(n int) []byte {
	out := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(out)
	return out
}

// ways returns an agent's three ways to the device.
func (d *device) ways() map[string]DialConfig {
	tcp := d.agent()
	socket, inside := tcp, tcp
	socket.Socket, inside.Server = d.socket, d.server
	return map[string]DialConfig{"tcp": tcp, "socket": socket, "in process": inside}
}

func TestMessagesArriveWhole(t *testing.T) {
	const fits = ChunkBytes - overheadBytes
	for name, config := range newDevice(t).start().ways() {
		t.Run(name, func(t *testing.T) {
			c := dial(t, config)
			for _, size := range []int{0, 1, fits, fits + 1, 2 * fits, events.MaxCallBytes} {
				c.echo(randomBytes(size))
			}
			wantError(t, c.Send(make([]byte, events.MaxCallBytes+1)), ErrTooLarge, "2097152")
			c.echo([]byte("still open"))
		})
	}
}

func TestBulkChunksGrowOnceTheLinkKeepsUp(t *testing.T) {
	config := newDevice(t).start().agent()
	tap := newTamperer(t, &config)
	c, bulk := dial(t, config), randomBytes(BulkChunkBytes+1)
	largestChunk := func() (size int) {
		must(t, c.SendBulk(bulk))
		if !bytes.Equal(await(t, c.received), bulk) {
			t.Fatal("the bulk message changed")
		}
		tap.set(func() { size = slices.Max(tap.sizes) })
		return size
	}
	if size := largestChunk(); size != ChunkBytes {
		t.Fatalf("an untried link got a chunk of %d bytes", size)
	}
	for sent := 0; largestChunk() != BulkChunkBytes; sent++ {
		if sent == 100 {
			t.Fatal("the chunks never grew")
		}
	}
}

func TestConcurrentSendersKeepTheirOrder(t *testing.T) {
	c := dial(t, newDevice(t).start().agent())
	const senders, each = 4, 200
	var all sync.WaitGroup
	for sender := range senders {
		all.Go(func() {
			for n := range each {
				if err := c.Send(bytes.Repeat([]byte{byte(sender), byte(n)}, 1+n*100)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	var next [senders]int
	for range senders * each {
		got := await(t, c.received)
		sender, n := got[0], next[got[0]]
		if !bytes.Equal(got, bytes.Repeat([]byte{sender, byte(n)}, 1+n*100)) {
			t.Fatalf("sender %d's message %d is out of place", sender, n)
		}
		next[sender]++
	}
	all.Wait()
}

func TestTheLargestReplyCanBeSentFromReceive(t *testing.T) {
	d := newDevice(t)
	reply := randomBytes(events.MaxReplyBytes + 1)
	refused := make(chan error, 1)
	d.serve = func(_ Peer, c *Conversation) (func([]byte), bool) {
		return func([]byte) {
			refused <- c.Send(reply)
			_ = c.Send(reply[1:])
		}, true
	}
	c := dial(t, d.start().agent())
	must(t, c.Send(nil))
	wantError(t, await(t, refused), ErrTooLarge, "")
	if !bytes.Equal(await(t, c.received), reply[1:]) {
		t.Fatal("the reply changed")
	}
}

func TestTheDeviceLearnsBothKeysAndMayRefuse(t *testing.T) {
	d := newDevice(t)
	peers := make(chan Peer, 1)
	d.serve = func(peer Peer, _ *Conversation) (func([]byte), bool) {
		peers <- peer
		return nil, false
	}
	config := d.start().agent()
	config.Login, config.Self = config.Self, identity.NewSecret()
	_, err := Dial(t.Context(), config)
	wantError(t, err, ErrNotAdmitted, "")
	if got, want := <-peers, (Peer{config.Login.LoginKey(), config.Self.Public().Exchange}); got != want {
		t.Fatalf("peer %v, want %v", got, want)
	}
}

func TestDialSaysWhyItFails(t *testing.T) {
	d := newDevice(t).start()
	listen := func(greeting string) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { listener.Close() })
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Write([]byte(greeting))
				conn.Close()
			}
		}()
		return listener.Addr().String()
	}
	for _, test := range []struct {
		change func(*DialConfig)
		kind   error
		words  string
	}{
		{func(c *DialConfig) { c.Self = identity.NewSecret() }, ErrNotAdmitted, ""},
		{func(c *DialConfig) { c.Self, c.Device = identity.NewSecret(), c.Self.Public() }, ErrKeyMismatch, d.secret.SignKey().Fingerprint()},
		{func(c *DialConfig) { c.Device.Exchange = c.Self.Public().Exchange }, ErrKeyMismatch, "cannot read"},
		{func(c *DialConfig) { c.Socket = d.socket + "-none" }, ErrUnreachable, "no such file"},
		{func(c *DialConfig) { c.Address = listen("SSH-2.0-x\r\n") }, ErrUnreachable, "not a qalsh device"},
		{func(c *DialConfig) { c.Address = listen("") }, ErrUnreachable, "hung up"},
	} {
		config := d.agent()
		test.change(&config)
		_, err := Dial(t.Context(), config)
		wantError(t, err, test.kind, test.words)
	}
}

func TestADialWaitsForADeviceThatIsStarting(t *testing.T) {
	d := newDevice(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := Dial(ctx, d.agent())
	wantError(t, err, ErrUnreachable, "deadline")

	dialled := make(chan error)
	go func() {
		c, err := Dial(t.Context(), d.agent())
		if err == nil {
			c.Close()
		}
		dialled <- err
	}()
	d.start()
	must(t, await(t, dialled))
	d.listener.Close()
	_, err = Dial(t.Context(), d.agent())
	wantError(t, err, ErrUnreachable, "stopping")
}

func TestLastWordsArriveBeforeTheEnd(t *testing.T) {
	for _, way := range []string{"tcp", "socket", "in process"} {
		t.Run(way, func(t *testing.T) {
			d := newDevice(t)
			heard := make(chan []byte, 1)
			d.serve = func(Peer, *Conversation) (func([]byte), bool) { return func(message []byte) { heard <- message }, true }
			config := d.start().ways()[way]
			last := randomBytes(100_000)

			c := dial(t, config)
			must(t, c.Send(last))
			c.Close()
			wantError(t, c.Send(nil), ErrClosed, "")
			wantEnd(t, <-d.accepted, "has left")
			if !bytes.Equal(await(t, heard), last) {
				t.Fatal("the caller's last message changed")
			}

			c = dial(t, config)
			must(t, (<-d.accepted).Send(last))
			d.listener.Close()
			d.server.Close()
			wantEnd(t, c.Conversation, "")
			if !bytes.Equal(await(t, c.received), last) {
				t.Fatal("the device's last message changed")
			}
		})
	}
}

func TestARevokedKeyIsCutOff(t *testing.T) {
	d := newDevice(t).start()
	config := d.agent()
	revoked, other := dial(t, config), dial(t, d.agent())
	d.admitted.Delete(config.Self.LoginKey())
	d.server.Disconnect(config.Self.LoginKey())
	wantEnd(t, revoked.Conversation, "lost")
	_, err := Dial(t.Context(), config)
	wantError(t, err, ErrNotAdmitted, "")
	other.echo([]byte("still here"))
}

func TestATapFindsNoPlaintext(t *testing.T) {
	config := newDevice(t).start().agent()
	tap := newTamperer(t, &config)
	secret, exchange := []byte("the password is swordfish"), config.Self.Public().Exchange
	dial(t, config).echo(bytes.Repeat(secret, 4000))
	tap.set(func() {
		if len(tap.seen) < 2*4000*len(secret) || bytes.Contains(tap.seen, secret[:8]) || bytes.Contains(tap.seen, exchange[:]) {
			t.Errorf("the tap's %d bytes are too few, or hold a secret", len(tap.seen))
		}
		if largest := slices.Max(tap.sizes); largest != ChunkBytes {
			t.Errorf("the largest chunk has %d bytes", largest)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, config := range newDevice(b).start().ways() {
		b.Run(name, func(b *testing.B) {
			c, message := dial(b, config), randomBytes(1000)
			b.ReportAllocs()
			for b.Loop() {
				must(b, c.Send(message))
				<-c.received
			}
		})
	}
}

func BenchmarkDial(b *testing.B) {
	config := newDevice(b).start().agent()
	for b.Loop() {
		c, err := Dial(b.Context(), config)
		must(b, err)
		c.Close()
	}
}

func BenchmarkBulk(b *testing.B) {
	d := newDevice(b)
	d.serve = func(Peer, *Conversation) (func([]byte), bool) { return func([]byte) {}, true }
	for name, config := range d.start().ways() {
		b.Run(name, func(b *testing.B) {
			c, message := dial(b, config), randomBytes(events.CopyChunkBytes+64)
			b.SetBytes(int64(len(message)))
			b.ReportAllocs()
			for b.Loop() {
				must(b, c.SendBulk(message))
			}
		})
	}
}
