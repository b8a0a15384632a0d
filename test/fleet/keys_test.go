package fleet

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

// run runs a command in a home that must succeed, and returns its standard output.
func (s *site) run(home rig.Home, args ...string) string {
	s.Helper()
	out, err := home.Run(args...)
	s.check(err)
	return strings.TrimSpace(out)
}

func TestAUsedTokenGivesAHubNothingThatIsGrantedLater(t *testing.T) {
	h := newBadHub(t)
	token, renewed, thief := h.token(identity.Agent, "alice"), h.wire(identity.NewSecret()), h.wire(identity.NewSecret())
	card := func(w *wire) fleet.Notice {
		return fleet.Notice{Card: fleet.NewCard(*token.Delegation, identity.FromSeed(token.Seed), w.self, "alice", nil, events.Now())}
	}
	h.check(h.device.Stop())
	h.decree(func(d *fleet.Decree) { d.Revoke = true })
	h.decree(func(d *fleet.Decree) { d.Token = token.Delegation.Body.Token.Sign })
	h.publish(card(renewed))
	h.set(func() { h.notices[len(h.notices)-1] = card(thief) }) // the owner has seen the true one
	h.decree(func(d *fleet.Decree) { d.Grant = &fleet.Grant{Devices: fleet.All, Until: d.At.Add(time.Hour)} })
	h.check(h.device.Start())

	_, err := thief.try(events.Call{Menu: true})
	h.wantError(err, channel.ErrNotAdmitted.Error())
	h.want(renewed.exec("true-keys", "echo", "hello"), events.Exited, 0, events.AnchorDone)
	h.awaitLog("swapped or left out")
}

func TestARequestFromBeforeARotationIsNotRunAgain(t *testing.T) {
	w := newWorld(t)
	home := w.fleet.Home("agent-alice")
	w.run(home, "exec", "--id", "once", "web", "touch", "mark")
	w.run(home, "exec", "--id", "job", "--async", "web", "echo", "hello")
	w.run(home, "job", "wait", "web", "job")
	w.check(os.Remove(filepath.Join(w.work, "mark")))
	spent := w.run(home, "balance", "--json")

	token, err := w.fleet.Token(fleet.Terms{Role: identity.Agent, Name: "alice"})
	w.check(err)
	w.run(home, "accept", token.Text())
	w.eventually("the device admits the new keys", func() bool {
		jobs, _ := home.Run("job", "list", "web")
		return strings.Contains(jobs, "echo hello")
	})
	if again := w.run(home, "exec", "--json", "--id", "once", "web", "touch", "mark"); !strings.Contains(again, `"replayed":true`) {
		t.Errorf("the repeat gave %s", again)
	}
	_, err = home.Run("exec", "--id", "once", "web", "touch", "other")
	w.wantError(err, "was used for a different request")
	if out := w.run(home, "job", "wait", "web", "job"); out != "hello" {
		t.Errorf("the job gave %q", out)
	}
	w.wantAbsent("mark")
	if now := w.run(home, "balance", "--json"); now != spent {
		t.Errorf("the wallet went from %s to %s", spent, now)
	}
}

func TestVerifyTrustsTheHubThatAHomeHasPinned(t *testing.T) {
	w := newWorld(t)
	agent, file := w.fleet.Home("agent-alice"), filepath.Join(t.TempDir(), "receipt.json")
	w.run(agent, "exec", "--id", "one", "web", "echo", "hello")
	w.check(os.WriteFile(file, []byte(w.run(agent, "receipt", "one")), 0o600))
	stranger := w.fleet.Home("stranger")
	for _, home := range []rig.Home{agent, w.device.Home, stranger} {
		if out := w.run(home, "verify", file); strings.Contains(out, "not trusted") != (home.Dir == stranger.Dir) {
			t.Errorf("%s says: %s", home.Dir, out)
		}
	}
	owner := w.fleet.Owner
	w.run(owner, "hosts")
	if out := w.run(owner, "verify", file); !strings.Contains(out, "pinned in this home") {
		t.Errorf("the owner's home says: %s", out)
	}
}

func TestATokenForItsNameRelabelsADeviceAndUndoesItsRemoval(t *testing.T) {
	w := newWorld(t)
	agent := w.fleet.Home("agent-alice")
	w.run(agent, "exec", "--id", "before", "web", "echo", "hello")
	w.check(w.fleet.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) error { return link.Remove(ctx, "web") }))
	token, err := w.fleet.Token(fleet.Terms{Role: identity.Device, Name: "web", Labels: []string{"role=db"}})
	w.check(err)
	_, err = w.device.Run("init-device", "--hub", token.Text())
	w.wantError(err, "qalsh device-stop web")
	w.check(w.device.Stop())
	_, err = w.device.Run("init-device", "--hub", token.Text(), "--preset", "diagnose")
	w.wantError(err, "leave out the policy's flags")
	w.operate("init-device", "--hub", token.Text())
	w.check(w.device.Start())

	bob := w.enrol("bob", "@role=db")
	w.want(bob.exec("after", "touch", "mark"), events.Exited, price, events.AnchorDone)
	if audit := w.operate("audit"); !strings.Contains(audit, "before") {
		t.Errorf("the log is not the one that it had: %s", audit)
	}
}

func TestNoAgentTakesTheOwnersName(t *testing.T) {
	w := newWorld(t)
	_, err := w.device.Run("invite", "web", "--agent", fleet.OwnerName, "--operator")
	w.wantError(err, "the name of the fleet's owner")
	_, err = w.fleet.Token(fleet.Terms{Role: identity.Agent, Name: fleet.OwnerName})
	w.wantError(err, "the name of the fleet's owner")
}

func TestADevicesOwnAuditGivesTheHubsVerdict(t *testing.T) {
	w := newWorld(t)
	w.alice.exec("one", "echo", "hello")
	w.eventually("the hub confirms the run", func() bool { return strings.Contains(w.operate("audit", "--verify"), "confirms the first 1") })
	w.check(w.device.Stop())
	if report := w.operate("audit", "--verify", "--json"); !strings.Contains(report, "not in touch with the hub") {
		t.Errorf("with no daemon the report is %s", report)
	}
}
