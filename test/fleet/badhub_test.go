package fleet

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/hubnode"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/test/rig"
)

// badHub is a real relay with services that a test can make fail or lie. It admits every key.
type badHub struct {
	site
	self, owner *identity.Secret
	node        *hubnode.Node
	services    *channel.Listener
	alice       *wire

	mu      sync.Mutex
	roll    fleet.Roll
	notices []fleet.Notice
	archive events.Position
	leaves  int64
	calls   []fleet.Call
	ignore  func(*fleet.Call) bool
	joined  *channel.Conversation
}

func newBadHub(t *testing.T) *badHub {
	t.Parallel()
	h := &badHub{site: site{T: t, work: t.TempDir()}, self: identity.NewSecret(), owner: identity.NewSecret()}
	home := rig.Home{Binary: binary, Dir: t.TempDir()}
	var err error
	h.node, err = hubnode.Start(hubnode.Config{
		Secret: h.self, StoreDir: t.TempDir(), Listen: "127.0.0.1:0",
		Admit: func(context.Context, identity.Key) (bus.Access, error) {
			access := bus.Access{Everywhere: true}
			if device, err := identity.Home(home.Dir).Load(identity.Device, "web"); err == nil {
				access.Device = device.SignKey()
			}
			return access, nil
		},
	})
	h.check(err)
	t.Cleanup(h.node.Close)
	h.hub = fleet.Hub{Relay: h.node.Relay(), Keys: h.self.Public(), Owner: h.owner.Public()}
	h.lead()

	_, err = home.Run("init-device", "web", "--hub", h.token(identity.Device, "web").Text())
	h.check(err)
	h.device = &rig.Device{Home: home, Name: "web", Address: "none", PolicyPath: filepath.Join(home.Dir, "devices", "web.yaml")}
	h.check(h.device.SetPolicy(h.policy("")))
	h.alice = h.wire(identity.NewSecret())
	token := h.token(identity.Agent, "alice")
	h.decree(func(d *fleet.Decree) { d.Token = token.Delegation.Body.Token.Sign })
	h.publish(fleet.Notice{Card: fleet.NewCard(*token.Delegation, identity.FromSeed(token.Seed), h.alice.self, "alice", nil, events.Now())})
	h.decree(func(d *fleet.Decree) { d.Grant = &fleet.Grant{Devices: fleet.All, Until: d.At.Add(time.Hour)} })
	h.check(h.device.Start())
	t.Cleanup(h.stopAndVerify)
	return h
}

func (h *badHub) token(role identity.Role, name string) *fleet.Token {
	return fleet.NewToken(h.hub, h.owner, fleet.Terms{Role: role, Name: name, Uses: 1, TTL: time.Hour}, events.Now())
}

func (h *badHub) decree(complete func(*fleet.Decree)) {
	decree := h.roll.Next("alice", events.Now())
	complete(&decree)
	h.publish(fleet.Notice{Decree: new(events.Sign(h.owner, decree))})
}

func (h *badHub) publish(notice fleet.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.roll.Apply(&notice, h.owner.SignKey()) // a forged one goes out all the same
	if h.notices = append(h.notices, notice); h.joined != nil {
		_ = h.joined.Send(codec.Encode(&fleet.Reply{}))
	}
}

func (h *badHub) lead() {
	var err error
	h.services, err = channel.ServeHub(h.node.Calls(), h.self, func(_ channel.Peer, c *channel.Conversation) (func([]byte), bool) {
		return func(message []byte) {
			h.mu.Lock()
			defer h.mu.Unlock()
			call, _ := codec.Decode[fleet.Call](message)
			if h.calls = append(h.calls, *call); h.ignore == nil || !h.ignore(call) {
				_ = c.Send(codec.Encode(h.answer(call, c)))
			}
		}, true
	})
	h.check(err)
	h.Cleanup(h.services.Close)
}

// answer pays no claim.
func (h *badHub) answer(call *fleet.Call, c *channel.Conversation) *fleet.Reply {
	reply := &fleet.Reply{N: call.N}
	switch {
	case call.Enrol != nil:
		reply.Standing = &fleet.Standing{Card: call.Enrol.Card}
	case call.Notices != nil:
		reply.Notices = &fleet.Notices{List: h.notices[min(int(call.Notices.After), len(h.notices)):], Total: int64(len(h.notices))}
	case call.Join != nil:
		h.joined, reply.Joined = c, &fleet.Joined{Notices: int64(len(h.notices)), Archive: h.archive, Tree: events.Tree{Size: h.leaves}}
	case call.Hold != nil:
		reply.Entry = &events.Entry{Kind: events.EntryHold, Hold: call.Hold.Voucher.Body.Key(), Cents: events.MaxCents}
	case call.Archive != nil:
		for _, stored := range call.Archive.Frames {
			if frame, at, err := events.OpenFrame(stored, fleet.DeviceLog, h.alice.keys.Sign); err == nil && frame.Follows(h.archive) == nil {
				h.archive, h.leaves = at, h.leaves+int64(len(frame.Leaves))
			}
		}
		reply.Archived = &fleet.Archived{
			Archive: h.archive, Tree: events.Tree{Size: h.leaves},
			Cosignature: receipt.Cosign(h.self, fleet.WitnessName(h.hub.Keys), call.Archive.Checkpoint, events.Now()),
			Settlements: slices.Repeat([]fleet.Settlement{{Unpaid: "the hold expired"}}, len(call.Archive.Claims)+len(call.Archive.Voids)),
		}
	}
	return reply
}

func (h *badHub) count(match func(*fleet.Call) bool) (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range h.calls {
		if match(&h.calls[i]) {
			n++
		}
	}
	return n
}

func (h *badHub) set(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func isHold(call *fleet.Call) bool { return call.Hold != nil }

func TestAHubCannotForgeANoticeOrTakeOneBack(t *testing.T) {
	h := newBadHub(t)
	forged := h.roll.Next("alice", events.Now())
	forged.Revoke = true
	h.publish(fleet.Notice{Decree: new(events.Sign(h.self, forged))})
	h.awaitLog("not the owner's word")
	h.want(h.alice.exec("still", "echo", "hello"), events.Exited, 0, events.AnchorDone)

	before := h.notices[:3]
	h.check(h.device.Stop())
	h.decree(func(d *fleet.Decree) { d.Revoke = true })
	h.check(h.device.Start())
	_, err := h.alice.try(events.Call{Menu: true})
	h.wantError(err, channel.ErrNotAdmitted.Error())

	h.check(h.device.Stop())
	h.set(func() { h.notices = before })
	h.check(h.device.Launch())
	h.awaitLog("rolled back")
	_, err = h.alice.try(events.Call{Menu: true})
	h.wantError(err, "offline")
}

func TestAHoldInDoubtRunsNothingAndIsVoided(t *testing.T) {
	h := newBadHub(t)
	h.want(h.alice.exec("free", "echo", "hello"), events.Exited, 0, events.AnchorDone)
	if h.count(isHold) != 0 {
		t.Error("a free request called the ledger")
	}
	h.want(h.alice.exec("unpaid", "touch", "first"), events.Exited, price, events.AnchorDone)
	cosignings := h.count(func(call *fleet.Call) bool { return call.Archive != nil && call.Archive.Checkpoint != "" })
	if h.count(isHold) != 1 || cosignings != 2 || h.paid()["unpaid"] {
		t.Errorf("%d holds and %d cosignings, and the audit says %v", h.count(isHold), cosignings, h.paid())
	}

	h.set(func() { h.ignore = isHold })
	h.wantRefusal(h.alice.do("doubt", events.Action{Argv: []string{"touch", "mark"}, Timeout: 500}), events.CodeHubDown, "nothing ran")
	h.wantAbsent("mark")
	if h.count(func(call *fleet.Call) bool { return call.Archive != nil && len(call.Archive.Voids) == 1 }) != 1 {
		t.Error("the hold was not voided")
	}
}

func TestAResultSaysThatTheArchiveIsDownAndTheDeviceCatchesUp(t *testing.T) {
	h := newBadHub(t)
	h.services.Close()
	h.awaitLog("lost the hub's services")
	// More than one batch can hold.
	words := append([]string{"echo"}, slices.Repeat([]string{strings.Repeat("x", 4000)}, 15)...)
	const calls = 12
	began := time.Now()
	for range calls {
		h.want(h.alice.exec(events.NewID(), words...), events.Exited, 0, events.AnchorFailed)
	}
	if took := time.Since(began); took > calls*time.Second*3/2 {
		t.Errorf("the results waited for the archive, %s in all", took)
	}
	h.lead()
	h.eventually("the archive catches up", func() (done bool) {
		h.set(func() { done = h.leaves == calls })
		return done
	})
	oversized := func(call *fleet.Call) bool {
		return call.Archive != nil && len(slices.Concat(call.Archive.Frames...)) > fleet.MaxBatchBytes
	}
	if h.count(oversized) > 0 {
		t.Error("a batch is over the limit")
	}
	h.want(h.alice.exec("after", "echo", "hello"), events.Exited, 0, events.AnchorDone)
}
