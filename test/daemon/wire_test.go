package daemon

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qalsh/bus/channel"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

// wire is a paired agent that sends what the Go client never would.
type wire struct {
	*world
	self         *identity.Secret
	deviceKey    identity.Key
	conversation *channel.Conversation
	replies      chan []byte
	calls        uint64
}

func (w *world) dial() *wire {
	w.Helper()
	home := identity.Home(w.home.Dir)
	self, err := home.Load(identity.Agent, "agent")
	w.check(err)
	pin, err := home.Pin("agent", deviceName)
	w.check(err)
	bare := &wire{world: w, self: self, deviceKey: pin.Keys.Sign, replies: make(chan []byte, 16)}
	bare.conversation, err = channel.Dial(w.Context(), channel.DialConfig{
		Address: pin.Address, Self: self, Device: pin.Keys, Receive: func(message []byte) { bare.replies <- message },
	})
	w.check(err)
	w.Cleanup(bare.conversation.Close)
	return bare
}

func (w *wire) sendBytes(message []byte) *events.Reply {
	w.Helper()
	w.check(w.conversation.Send(message))
	select {
	case message = <-w.replies:
	case <-time.After(time.Minute):
		w.Fatal("no reply")
	}
	reply, err := codec.Decode[events.Reply](message)
	w.check(err)
	return reply
}

func (w *wire) call(call events.Call) *events.Reply {
	w.Helper()
	w.calls++
	call.N = w.calls
	return w.sendBytes(codec.Encode(&call))
}

func (w *wire) request(action events.Action) *events.Request {
	return events.NewRequest(w.self, w.deviceKey, events.NewID(), events.Now(), 100, action)
}

func (w *wire) submit(request *events.Request, voucher *events.Signed[events.Voucher]) *events.Reply {
	w.Helper()
	return w.call(events.Call{Submit: &events.Submit{Request: *request, Voucher: voucher}})
}

func (w *wire) wantReceiptFor(reply *events.Reply, code events.Code) {
	w.Helper()
	if reply.Answer == nil || reply.Answer.Receipt.Transcript.Refusal == nil || reply.Answer.Receipt.Transcript.Refusal.Code != code {
		w.Fatalf("got %+v, want an anchored refusal for %s", reply, code)
	}
}

func (w *wire) wantFault(reply *events.Reply, naming string) {
	w.Helper()
	if reply.Fault == nil || reply.Fault.Kind != events.FaultInvalid || !strings.Contains(reply.Fault.Message, naming) {
		w.Fatalf("got %+v, want a fault that names %q", reply.Fault, naming)
	}
}

const touchOnly = "sandbox: off\nallowed_commands: [[touch]]\n"

func TestARequestMustBeFreshSignedAndForThisDevice(t *testing.T) {
	w := newWorld(t, touchOnly).dial()
	touch := argv("touch", "mark")
	stamped := func(skew time.Duration, action events.Action) *events.Reply {
		return w.submit(events.NewRequest(w.self, w.deviceKey, events.NewID(), events.Now().Add(skew), 0, action), nil)
	}
	w.wantReceiptFor(stamped(-6*time.Minute, touch), events.CodeClock)
	w.wantReceiptFor(stamped(6*time.Minute, touch), events.CodeClock)
	w.wantReceiptFor(w.submit(events.NewRequest(w.self, identity.RandomKey(), "elsewhere", events.Now(), 0, touch), nil), events.CodeWrongDevice)
	w.wantFault(w.submit(events.NewRequest(identity.NewSecret(), w.deviceKey, "stranger", events.Now(), 0, touch), nil), "not signed")
	swapped := w.request(argv("touch", "signed"))
	swapped.Action = touch
	w.wantFault(w.submit(swapped, nil), "not the one")

	w.setPolicy(touchOnly + "allowed_callers: [somebody]\n")
	w.wantReceiptFor(w.submit(w.request(touch), nil), events.CodeCaller)
	w.wantAbsent("mark")

	w.setPolicy(touchOnly)
	if reply := stamped(-4*time.Minute, touch); reply.Answer == nil || reply.Answer.Receipt.Transcript.Status != events.Exited {
		t.Errorf("a request within the skew got %+v", reply)
	}
}

func TestOnlyItsOwnVoucherPaysForARequest(t *testing.T) {
	w := newWorld(t, touchOnly+"cost_cents: 10\n").dial()
	for name, forge := range map[string]func(*events.Voucher) *identity.Secret{
		"another signer":   func(*events.Voucher) *identity.Secret { return identity.NewSecret() },
		"another request":  func(v *events.Voucher) *identity.Secret { v.ID = "other"; return w.self },
		"another payee":    func(v *events.Voucher) *identity.Secret { v.Payee = identity.RandomKey(); return w.self },
		"over the ceiling": func(v *events.Voucher) *identity.Secret { v.Cents = 101; return w.self },
	} {
		t.Log(name)
		request := w.request(argv("touch", "mark"))
		voucher := w.submit(request, nil).Quote.Quote.Body.Voucher(&request.Header.Body)
		signer := forge(&voucher)
		w.wantReceiptFor(w.submit(request, new(events.Sign(signer, voucher))), events.CodeVoucher)
	}
	request := w.request(argv("touch", "mark"))
	short := w.submit(request, nil).Quote.Quote.Body.Voucher(&request.Header.Body)
	short.Cents = 9
	if reply := w.submit(request, new(events.Sign(w.self, short))); reply.Quote == nil {
		t.Errorf("a voucher below the price got %+v", reply)
	}
	w.wantAbsent("mark")
	w.wantSpent(0, 0)
}

func TestBadMessagesAreAnsweredAndTheDaemonGoesOn(t *testing.T) {
	w := newWorld(t, touchOnly)
	for _, garbage := range []string{"\xc1", "\xdb\xff\xff\xff\xff", strings.Repeat("\x91", 10_000), "\x80\x80"} {
		bare := w.dial()
		bare.wantFault(bare.sendBytes([]byte(garbage)), "malformed")
	}
	bare := w.dial()
	bare.wantFault(bare.call(events.Call{}), "kind of call")
	bare.wantFault(bare.submit(bare.request(argv(make([]string, 200_000)...)), nil), "the limit is")
	bare.wantReceiptFor(bare.submit(bare.request(argv("touch", strings.Repeat("x", events.MaxCommandBytes))), nil), events.CodeTooLarge)
	bare.wantReceiptFor(bare.submit(bare.request(events.Action{}), nil), events.CodeMalformed)
	bare.wantReceiptFor(bare.submit(bare.request(argv("touch", "\xff\x1b[2J")), nil), events.CodeMetacharacter)
	w.want(w.do("", argv("touch", "mark")), events.Exited, "")
}

func TestAnAgentCannotActAsAnOperator(t *testing.T) {
	w := newWorld(t, touchOnly).dial()
	for _, order := range []events.Order{
		{Topup: &events.Transfer{Agent: "agent", Cents: 1}}, {Invite: &events.InviteOrder{Agent: "friend"}},
		{Decide: &events.Decision{ID: "x", Allow: true}}, {Audit: &events.AuditOrder{}}, {Parked: true}, {Stop: true},
	} {
		w.wantFault(w.call(events.Call{Order: &order}), "not an operator")
	}
	w.wantFault(w.call(events.Call{Wallet: &events.Wallet{Account: events.DeviceAccount(deviceName)}}), "only an operator")
	w.wantFault(w.call(events.Call{Pair: &events.Pair{Keys: w.self.Public()}}), "invite")
	w.wantSpent(0, 0)
}

func TestAFreeRequestCannotSmuggleBytesIntoTheLogAsAVoucher(t *testing.T) {
	w := newWorld(t, touchOnly+"approval_mode: manual\n").dial()
	const padding = 1 << 20
	unchecked := events.Sign(w.self, events.Voucher{ID: strings.Repeat("x", padding)})
	if reply := w.submit(w.request(argv("touch", "mark")), &unchecked); reply.Job == nil {
		t.Fatalf("got %+v, want it parked", reply)
	}
	if size := w.logBytes(); size > padding {
		t.Errorf("the log grew to %d bytes", size)
	}
}

func TestWaitingCallsCannotFillTheDaemonsMemory(t *testing.T) {
	w := newWorld(t, "sandbox: off\nallow_commands: ['*']\n")
	other := w.pair("other")
	running := w.start("slow", blocker("slow"))
	w.awaitBlocker("slow")

	// Each repeat waits for the first, and holds its padding meanwhile.
	bare := w.dial()
	repeat := &events.Submit{
		Request: *events.NewRequest(bare.self, bare.deviceKey, "slow", events.Now(), 0, blocker("slow")),
		Voucher: &events.Signed[events.Voucher]{Body: events.Voucher{ID: strings.Repeat("x", events.MaxCallBytes-4096)}},
	}
	for n := range uint64(64) {
		w.check(bare.conversation.Send(codec.Encode(&events.Call{N: 1000 + n, Submit: repeat})))
	}
	if reply := bare.call(events.Call{Menu: true}); reply.Fault == nil || reply.Fault.Kind != events.FaultRetry {
		t.Errorf("got %+v, want the last repeat turned away", reply)
	}
	result, err := other.Exec(t.Context(), deviceName, "echo", "served")
	w.check(err)
	w.want(result, events.Exited, "served\n")

	bare.conversation.Close()
	w.write("slow.go", "")
	w.want(w.finish(running), events.Exited, "done\n")
}

// logBytes is the size of the device's store.
func (w *world) logBytes() (size int64) {
	w.check(filepath.Walk(filepath.Join(w.device.Dir, "devices", deviceName, "store"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return err
	}))
	return size
}
