package daemon

import (
	"bytes"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
)

// proxy stands between the agent and the device. It records all that passes, and can cut or stall it.
type proxy struct {
	stalled atomic.Bool
	mu      sync.Mutex
	seen    bytes.Buffer
	open    []net.Conn
}

func (w *world) interpose() *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	p, device := &proxy{}, w.device.Address
	w.Cleanup(func() { listener.Close(); p.cut() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", device); err == nil {
				p.mu.Lock()
				p.open = append(p.open, near, far)
				p.mu.Unlock()
				go p.forward(near, far)
				go p.forward(far, near)
			}
		}
	}()
	home := identity.Home(w.home.Dir)
	pin, err := home.Pin("agent", deviceName)
	w.check(err)
	pin.Address = listener.Addr().String()
	w.check(home.SavePin("agent", pin))
	w.agent, err = w.home.Client("agent")
	w.check(err)
	w.Cleanup(func() { w.agent.Close() })
	return p
}

func (p *proxy) forward(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		p.mu.Lock()
		p.seen.Write(buffer[:n])
		p.mu.Unlock()
		if !p.stalled.Load() {
			_, _ = to.Write(buffer[:n]) // the other direction notices a closed peer
		}
	}
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.open {
		conn.Close()
	}
}

func TestTheBusAndTheStoreHoldNoArgvOrOutputInTheClear(t *testing.T) {
	w := newWorld(t, anything)
	tap := w.interpose()
	w.write("notes", "output-canary\n")
	w.want(w.do("", argv("grep", "-v", "argv-canary", "notes")), events.Exited, "output-canary\n")

	tap.mu.Lock()
	defer tap.mu.Unlock()
	if !strings.Contains(tap.seen.String(), "PUB qalsh.") {
		t.Fatal("the tap saw no NATS traffic")
	}
	if strings.Contains(tap.seen.String(), "canary") {
		t.Error("the bus carried the command or its output in the clear")
	}
	w.wantNowhere("canary", w.device.Dir)
}

func TestACutLinkLosesNoResultAndRunsNothingTwice(t *testing.T) {
	w := newWorld(t, anything)
	link := w.interpose()
	call := w.start("", blocker("run"))
	pid := w.awaitBlocker("run")
	link.cut()
	w.write("run.go", "")

	w.want(w.finish(call), events.Exited, "done\n")
	if w.read("run") != pid+"\n" {
		t.Errorf("it ran as %q", w.read("run"))
	}
	w.wantSpent(1, 0)
}

func TestASilentLinkFailsAndThenRecovers(t *testing.T) {
	w := newWorld(t, anything)
	link := w.interpose()
	w.want(w.do("", argv("true")), events.Exited, "")

	link.stalled.Store(true)
	_, err := w.agent.Do(t.Context(), client.Request{Action: events.Action{Argv: []string{"true"}, Timeout: events.MillisOf(time.Second)}})
	if failure, ok := errors.AsType[*client.Error](err); !ok || !failure.MayHaveRun {
		t.Fatalf("got %v, want an error that says that it may have run", err)
	}
	link.stalled.Store(false)
	w.want(w.do("", argv("echo", "back")), events.Exited, "back\n")
}

func TestACallerThatVanishesHasStillPaid(t *testing.T) {
	w := newWorld(t, anything)
	caller := w.home.Command("sh", "--id", "gone", deviceName, blocker("run").Line)
	w.check(caller.Start())
	w.awaitBlocker("run")
	w.check(caller.Process.Kill())
	_ = caller.Wait() // it reports the kill
	w.write("run.go", "")

	w.eventually("the run is logged", func() bool { return w.operate("audit", "--json") != "" })
	if row := w.operate("audit", "--json"); !strings.Contains(row, `"paid":true`) || !strings.Contains(row, `"cost_cents":1`) {
		t.Errorf("the row is %s", row)
	}
	w.wantSpent(1, 0)
}

func TestADeviceThatIsDownRunsNothingAndSaysSo(t *testing.T) {
	w := newWorld(t, anything)
	w.check(w.device.Stop())
	_, err := w.agent.Exec(t.Context(), deviceName, "true")
	if failure, ok := errors.AsType[*client.Error](err); !ok || failure.MayHaveRun || !errors.Is(err, client.ErrUnreachable) {
		t.Fatalf("got %v", err)
	}
}
