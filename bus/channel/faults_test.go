package channel

import (
	"bytes"
	"crypto/rand"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/events"
)

func TestAnyChangeOnTheWayClosesTheConversation(t *testing.T) {
	for name, test := range map[string]struct {
		edit      func([]byte) [][]byte
		delivered int
	}{
		"dropped":  {func([]byte) [][]byte { return nil }, 0}, // the next heartbeat shows the gap
		"replayed": {func(p []byte) [][]byte { return [][]byte{p, p} }, 1},
		"flipped":  {func(p []byte) [][]byte { p[7] ^= 1; return [][]byte{p} }, 0},
		"garbage":  {func(p []byte) [][]byte { return [][]byte{[]byte("x"), p} }, 0},
	} {
		for _, lane := range []bus.Lane{bus.Up, bus.Down} {
			t.Run(name+"/"+string(lane), func(t *testing.T) {
				t.Parallel()
				d := newDevice(t)
				received := make(chan []byte, 8)
				receive := func(message []byte) { received <- message }
				d.serve = func(Peer, *Conversation) (func([]byte), bool) { return receive, true }
				config := d.start().agent()
				config.Receive = receive
				wire := newTamperer(t, &config)
				sender, receiver := dial(t, config).Conversation, <-d.accepted
				if lane == bus.Down {
					sender, receiver = receiver, sender
				}
				wire.set(func() { wire.lane, wire.edit = lane, test.edit })
				must(t, sender.Send([]byte("once")))
				sender.credit()
				wantEnd(t, receiver, "lost, repeated or altered")
				wantEnd(t, sender, "")
				if len(received) != test.delivered {
					t.Fatalf("%d messages were delivered", len(received))
				}
			})
		}
	}
}

func TestAnAlteredAnswerIsNotTheDevices(t *testing.T) {
	d := newDevice(t).start()
	for _, at := range []int{1, answerBytes - tagBytes - 1, answerBytes - 1} { // encapsulation, ephemeral key, tag
		config := d.agent()
		wire := newTamperer(t, &config)
		wire.set(func() { wire.lane, wire.edit = bus.Down, func(p []byte) [][]byte { p[at] ^= 1; return [][]byte{p} } })
		_, err := Dial(t.Context(), config)
		wantError(t, err, ErrKeyMismatch, "does not prove")
	}
}

func TestEachChunkHasItsOwnKey(t *testing.T) {
	c := dial(t, newDevice(t).start().agent())
	keys := map[[32]byte]bool{}
	for range 3 {
		c.echo(nil)
		c.sealing.Lock()
		keys[c.out.cipher.UnsafeKey()] = true
		c.sealing.Unlock()
	}
	if len(keys) != 3 {
		t.Fatal("a key was used twice")
	}
}

func TestBothSidesNoticeAProxyThatStopsForwarding(t *testing.T) {
	t.Parallel()
	d := newDevice(t).start()
	config := d.agent()
	wire := newTamperer(t, &config)
	cut, served := dial(t, config), <-d.accepted
	idle := dial(t, d.agent())
	wire.set(func() { wire.frozen = true })
	must(t, cut.Send(make([]byte, WindowBytes/2)))
	wantError(t, cut.Send(make([]byte, WindowBytes)), ErrClosed, "silent")
	wantEnd(t, served, "silent")
	time.Sleep(Heartbeat / 2)
	idle.echo([]byte("heartbeats kept this one open"))
}

func TestAStuckReaderHoldsUpNobodyElse(t *testing.T) {
	d := newDevice(t).start()
	gate, sizes := make(chan struct{}), make(chan int, 2)
	config := d.agent()
	config.Receive = func(message []byte) {
		<-gate
		sizes <- len(message)
	}
	dial(t, config)
	served, sent := <-d.accepted, make(chan error, 1)
	must(t, served.Send(nil))
	go func() { sent <- served.Send(make([]byte, 2*WindowBytes)) }()

	dial(t, d.agent()).echo(randomBytes(events.MaxCallBytes))
	if len(sent) > 0 {
		t.Fatal("more than a window was sent to a reader that takes nothing")
	}
	close(gate)
	must(t, await(t, sent))
	if first, second := await(t, sizes), await(t, sizes); first != 0 || second != 2*WindowBytes {
		t.Fatalf("received %d and %d bytes", first, second)
	}
}

func TestAPeerThatBreaksTheRulesIsDropped(t *testing.T) {
	d := newDevice(t)
	d.serve = func(_ Peer, c *Conversation) (func([]byte), bool) { return func([]byte) { <-c.Done() }, true }
	d.start()
	flood := make([]chunk, deviceTerms.windowChunks()+2)
	for name, chunks := range map[string][]chunk{
		"too long":          {{count: events.MaxCallBytes, data: []byte("x")}},
		"more than it said": {{count: 1, data: []byte("x")}, {data: []byte("yz")}},
		"unearned credit":   {{kind: kindCredit, count: 1}},
		"unknown kind":      {{kind: 99}},
		"beyond the window": flood,
	} {
		t.Run(name, func(t *testing.T) {
			c, served := dial(t, d.agent()), <-d.accepted
			for _, next := range chunks {
				_ = c.put(next)
			}
			wantEnd(t, served, "rules")
			wantEnd(t, c.Conversation, "")
		})
	}
}

// bare logs in, and returns what the device then says to that key.
func bare(t *testing.T, config DialConfig) (*nats.Conn, chan *nats.Msg) {
	wire, err := net.Dial("tcp", config.Address)
	must(t, err)
	conn, _, err := logIn(wire, config.Self, config.Device.Sign)
	must(t, err)
	t.Cleanup(conn.Close)
	answers := deviceTerms.newInbox()
	_, err = conn.ChanSubscribe(bus.NewRoute(config.Device.Sign, config.Self.LoginKey(), bus.Any).Subject(bus.Down), answers)
	must(t, err)
	return conn, answers
}

func TestAHelloServesOnlyOnItsOwnRoute(t *testing.T) {
	d := newDevice(t).start()
	victim, other := d.agent(), d.agent()
	opening, err := newOpening(victim.Self, victim.Self, victim.Device, rand.Text())
	must(t, err)
	conn, answers := bare(t, other)
	route := bus.NewRoute(other.Device.Sign, other.Self.LoginKey(), opening.route.ID)
	wildcard := route
	wildcard.ID = bus.Any
	must(t, conn.Publish(wildcard.Subject(bus.Hello), opening.hello))
	must(t, conn.Publish(route.Subject(bus.Hello), nil))
	must(t, conn.Publish(route.Subject(bus.Hello), randomBytes(100)))
	must(t, conn.PublishRequest(route.Subject(bus.Hello), opening.route.Subject(bus.Down), opening.hello))
	if answer := await(t, answers); answer.Subject != route.Subject(bus.Down) || !bytes.Equal(answer.Data, []byte{unreadable}) {
		t.Fatalf("answered %x on %s", answer.Data, answer.Subject)
	}
	dial(t, victim).echo([]byte("unharmed"))
}

func TestHalfOpenConversationsAreBoundedForEachKeyAndExpire(t *testing.T) {
	t.Parallel()
	d := newDevice(t).start()
	greedy := d.agent()
	conn, answers := bare(t, greedy)
	var openings []*opening
	for range MaxConversationsPerKey + 1 {
		opening, err := newOpening(greedy.Self, greedy.Self, greedy.Device, rand.Text())
		must(t, err)
		openings = append(openings, opening)
	}
	for _, opening := range openings {
		must(t, conn.Publish(opening.route.Subject(bus.Hello), opening.hello))
	}
	last := openings[MaxConversationsPerKey]
	answer := await(t, answers)
	for answer.Subject != last.route.Subject(bus.Down) {
		answer = await(t, answers)
	}
	_, _, err := last.finish(answer.Data)
	wantError(t, err, ErrUnreachable, "too many conversations")
	halfOpen := await(t, d.accepted)
	dial(t, d.agent()).echo([]byte("another key has room"))

	wantEnd(t, halfOpen, "silent")
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		c, err := Dial(t.Context(), greedy)
		if err == nil {
			c.Close()
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
