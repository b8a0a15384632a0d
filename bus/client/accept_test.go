package client

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

func unpaired(t *testing.T) *world {
	t.Parallel()
	return &world{t: t, home: newHome(t), scripted: newScripted(t)}
}

func TestAcceptPairsOnce(t *testing.T) {
	w := unpaired(t)
	c, ctx := w.open(), t.Context()
	_, err := c.Exec(ctx, "devbox", "true")
	wantError(t, err, identity.ErrNotPinned, "qalsh accept")

	invite := w.invite()
	equal(t, "pinned", must(c.Accept(ctx, invite.Token(), false)).Keys, w.secret.Public())
	id := do(t, c, argv("true"), events.Exited).ID
	_, err = c.Accept(ctx, invite.Token(), false)
	wantError(t, err, ErrNotAdmitted, "has been used")

	check(t, w.open().Forget("devbox"))
	_, err = c.Exec(ctx, "devbox", "true")
	wantError(t, err, identity.ErrNotPinned, "")
	must(c.Receipt(id))
	wantError(t, c.Forget("devbox"), identity.ErrNotPinned, "")
}

func TestAcceptSaysWhatIsWrongWithAnInvite(t *testing.T) {
	w := unpaired(t)
	for says, change := range map[string]func(*identity.Invite){
		"expired at":            func(i *identity.Invite) { i.Expires = time.Now().Add(-time.Minute).Unix() },
		"was withdrawn":         func(i *identity.Invite) { i.Seed = identity.RandomKey() },
		"is not HOST:PORT":      func(i *identity.Invite) { i.Address = "\x1b[2J:1" },
		"does not have the key": func(i *identity.Invite) { i.Keys = identity.NewSecret().Public() },
	} {
		invite := w.invite()
		change(&invite)
		c := w.open()
		_, err := c.Accept(t.Context(), invite.Token(), false)
		wantError(t, err, nil, says)
		equal(t, "pins", len(must(c.Devices())), 0)
	}
}

func TestAcceptSurvivesALostAnswer(t *testing.T) {
	w := unpaired(t)
	w.set(script{intercept: func(p *peer, call *events.Call) bool {
		if call.Pair != nil {
			p.pair(call.Pair)
			p.conversation.Close()
		}
		return call.Pair != nil
	}})
	c := w.open()
	must(c.Accept(t.Context(), w.invite().Token(), false))
	do(t, c, argv("true"), events.Exited)
}

func TestAChangedKeyOrARestoredLogNeedsReplace(t *testing.T) {
	w := newWorld(t)
	c, ctx := w.open(), t.Context()
	do(t, c, argv("one"), events.Exited)
	do(t, c, argv("two"), events.Exited)
	w.resetLog()
	must(c.Accept(ctx, w.invite().Token(), false))
	_, err := c.Do(ctx, argv("three"))
	wantError(t, err, ErrDiverged, "")
	must(c.Accept(ctx, w.invite().Token(), true))
	do(t, c, argv("four"), events.Exited)
	_, err = c.VerifyReceipts()
	wantError(t, err, ErrDiverged, "contradicts") // the receipts remain the evidence

	rebuilt := newScripted(t)
	token := rebuilt.invite().Token()
	_, err = c.Accept(ctx, token, false)
	wantError(t, err, ErrKeyChanged, "--replace")
	must(w.open().Accept(ctx, token, true))
	do(t, c, argv("five"), events.Exited)
	equal(t, "ran on the new device", rebuilt.history(), "five")
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	home := identity.Home(t.TempDir() + "/home")
	_, err := Open(Options{Home: home})
	wantError(t, err, ErrNoAgent, "init-agent")
	must(InitAgent(home, "zed"))
	check(t, os.WriteFile(SettingsPath(home, "ann"), []byte("hosts: [db, web]"), 0o600))
	must(InitAgent(home, "ann"))
	if _, err := InitAgent(home, "ann"); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a taken name: %v", err)
	}
	equal(t, "the first agent", must(DefaultAgent(home)), "zed")

	c := must(Open(Options{Home: home}))
	defer c.Close()
	for _, step := range [][2]string{{"web", "web"}, {"db", ""}, {"local", "local"}} {
		for _, agent := range []string{"zed", "ann"} {
			check(t, home.SavePin(agent, &identity.Pin{Device: step[0]}))
		}
		primary, err := c.Primary()
		if primary != step[1] || errors.Is(err, ErrNoPrimary) != (primary == "") {
			t.Errorf("after pinning %s: %q, %v", step[0], primary, err)
		}
	}
	wantError(t, Use(home, "", "nowhere"), identity.ErrNotPinned, "")
	wantError(t, Use(home, "nobody", ""), nil, "no agent named")
	check(t, Use(home, "", "db"))
	equal(t, "the one that was set", must(c.Primary()), "db")
	check(t, c.Forget("db"))
	equal(t, "after forgetting it", must(c.Primary()), "local")

	check(t, Use(home, "ann", ""))
	ann := must(Open(Options{Home: home}))
	defer ann.Close()
	equal(t, "the new default", ann.Agent(), "ann")
	_, err = ann.Primary()
	wantError(t, err, ErrNoPrimary, "db, web")
}
