package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hublink"
	"qalsh/bus/journal"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/audit"
)

func TestAPaidCallIsHeldArchivedAndSettledAtTheHub(t *testing.T) {
	w := newWorld(t)
	if ports := listeningPorts(w.device.PID()); len(ports) > 0 || len(listeningPorts(w.fleet.Nodes[0].PID())) == 0 {
		t.Errorf("the device listens on %v", ports)
	}
	result := w.alice.exec("paid", "touch", "mark")
	w.want(result, events.Exited, price, events.AnchorDone)
	if missing := receipt.Trust(result.Anchor, receipt.WitnessKey(fleet.WitnessName(w.hub.Keys), w.hub.Keys.Sign)); len(missing) > 0 {
		t.Errorf("the hub has not cosigned: %+v", result.Anchor)
	}
	if wallet, _ := w.fleet.Balance(events.AgentAccount("alice")); wallet.Available != credit-price {
		t.Errorf("the result came before the capture: %+v", wallet)
	}
	if !w.alice.exec("paid", "touch", "mark").Replayed {
		t.Error("a repeated id ran again")
	}
	w.want(w.alice.exec("free", "echo", "hello"), events.Exited, 0, events.AnchorDone)
	w.want(w.alice.exec("refused", "uname"), events.Refused, 0, events.AnchorDone)

	const burst = 12
	var calls sync.WaitGroup
	for i := range burst {
		calls.Go(func() {
			result, err := w.alice.resultOf(w.alice.submit(fmt.Sprint("burst-", i), events.Action{Argv: []string{"touch", "mark"}}))
			if err != nil || result.Cost != price || result.Anchor.State != events.AnchorDone {
				t.Errorf("one of many calls got %+v, %v", result, err)
			}
		})
	}
	calls.Wait()
	const spent = price * (1 + burst)
	w.wantBooks(spent)
	if paid := w.paid(); !paid["paid"] || !paid["burst-0"] {
		t.Errorf("the audit says %v", paid)
	}
	if report := w.operate("audit", "--verify", "--json"); !strings.Contains(report, fmt.Sprintf(`"captured_cents":%d,"unpaid":0`, spent)) {
		t.Errorf("the log verifies as %s", report)
	}
	if earned := w.operate("balance", "--device", "web", "--json"); !strings.Contains(earned, fmt.Sprintf(`"available_cents":%d`, spent)) {
		t.Errorf("the device's earnings are %s", earned)
	}
	_, err := w.device.Run("topup", "alice", "5", "--device", "web")
	w.wantError(err, "the fleet's owner tops that up")

	w.check(w.device.SetPolicy(strings.Replace(w.policy(""), "cost_cents: 3", "cost_cents: 90", 1)))
	for i := 0; i < (credit-spent)/90; i++ {
		w.want(w.alice.exec(fmt.Sprint("dear-", i), "touch", "mark"), events.Exited, 90, events.AnchorDone)
	}
	w.wantRefusal(w.alice.exec("broke", "touch", "unpaid"), events.CodeFunds, "qalsh topup")
	w.wantAbsent("unpaid")
}

func TestTheOwnerOperatesAndReadsTheArchive(t *testing.T) {
	w := newWorld(t)
	key, _, err := fleet.LoadOwner(identity.Home(w.fleet.Owner.Dir))
	w.check(err)
	owner := w.wire(key)

	w.alice.start("parked", "mkdir", "made")
	w.check(w.device.Stop())
	w.check(w.device.Start())
	owner.call(events.Call{Order: &events.Order{Decide: &events.Decision{ID: "parked", Allow: true}}})
	w.want(w.alice.wait("parked"), events.Exited, price, events.AnchorDone)
	_, err = owner.submit("own", events.Action{Argv: []string{"echo", "hello"}})
	w.wantError(err, "makes no requests")
	_, err = w.alice.try(events.Call{Order: &events.Order{Members: true}})
	w.wantError(err, "not an operator")

	w.check(w.device.Stop())
	var (
		logged []events.Kind
		rows   []events.Row
	)
	w.check(w.fleet.AsOwner(func(ctx context.Context, link *hublink.Link, _ *fleet.Hub) error {
		listed, err := link.Directory(ctx, fleet.All, false)
		w.check(err)
		sealer, err := fleet.UnwrapLogKey(key, owner.keys.Sign, listed[0].LogKey)
		w.check(err)
		archive := audit.Source{Device: "web", Key: owner.keys.Sign, Commits: func(ctx context.Context, _ bool, each func(*events.Commit) error) error {
			return journal.Decode(link.ReadArchive(ctx, owner.keys.Sign, 0), fleet.DeviceLog, owner.keys.Sign, sealer, each)
		}}
		for _, order := range []events.AuditOrder{{}, {Events: true}} {
			w.check(archive.Answer(ctx, &order, func(reply *events.Reply) error {
				rows = append(rows, reply.Rows...)
				for _, e := range reply.Events {
					logged = append(logged, e.Kind)
				}
				return nil
			}))
		}
		return nil
	}))
	if len(rows) != 1 || !rows[0].Paid {
		t.Errorf("the archive's rows are %+v", rows)
	}
	for _, kind := range []events.Kind{events.Noticed, events.Approved, events.Claimed, events.Settled, events.Covered} {
		if !slices.Contains(logged, kind) {
			t.Errorf("the archive of a stopped device lacks %s: %v", kind, logged)
		}
	}
}

func TestAnAgentNeedsAGrantAndThePolicysWord(t *testing.T) {
	w := newWorld(t)
	bob := w.enrol("bob", "")
	w.wantRefusal(bob.exec("early", "touch", "mark"), events.CodeNoGrant, "qalsh grant bob web")
	w.check(w.device.SetPolicy(w.policy("allowed_callers: [bob]\n")))
	w.wantRefusal(w.alice.exec("unlisted", "touch", "mark"), events.CodeCaller, "alice")
	w.wantAbsent("mark")

	w.check(w.fleet.Grant("bob", "web", time.Hour))
	w.eventually("the grant arrives", func() bool { return bob.call(events.Call{Menu: true}).Menu.Closed == "" })
	bob.start("running", "sleep", "25")
	bob.start("parked", "mkdir", "made")
	w.check(w.fleet.Grant("bob", "web", time.Second))
	w.want(bob.wait("running"), events.Cancelled, price, events.AnchorDone)
	w.wantRefusal(bob.wait("parked"), events.CodeNoGrant, "expired")
	w.wantRefusal(bob.exec("late", "touch", "mark"), events.CodeNoGrant, "expired")
	w.wantAbsent("mark")
}

func TestRevokingAndRotatingStopWhatIsUnderWay(t *testing.T) {
	w := newWorld(t)
	w.alice.start("running", "sleep", "25")
	w.alice.start("parked", "mkdir", "made")
	_, err := w.device.Run("revoke", "web", "alice")
	w.wantError(err, "qalsh revoke --all alice")
	_, err = w.fleet.Token(fleet.Terms{Role: identity.Agent, Name: "alice"})
	w.check(err)
	w.eventually("both end", func() bool { return len(w.paid()) == 2 })
	w.wantBooks(price)
	if _, err := w.alice.try(events.Call{Menu: true}); !errors.Is(err, channel.ErrNotAdmitted) {
		t.Errorf("the former key got %v", err)
	}

	// A device that was offline learns of a revocation before it acts on an approval.
	bob := w.enrol("bob", fleet.All)
	bob.start("waiting", "mkdir", "made")
	w.check(w.device.Stop())
	w.check(w.fleet.Decree("bob", func(d *fleet.Decree) { d.Revoke = true }))
	w.operate("approve", "--allow", "waiting")
	w.check(w.device.Start())
	w.eventually("it ends", func() bool { return len(w.paid()) == 3 })
	if audit := w.operate("audit", "--json"); strings.Count(audit, "has revoked this agent") < 2 {
		t.Errorf("the audit is %s", audit)
	}
	w.wantAbsent("made")
}

func TestADevicePairsItsOwnGuestsThroughTheHub(t *testing.T) {
	w := newWorld(t)
	guest := w.guest("carol", "--credit", "10")
	w.want(guest.exec("guest", "touch", "mark"), events.Exited, price, events.AnchorDone)
	if book := guest.call(events.Call{Wallet: &events.Wallet{}}).Statement; book.Available != 10-price {
		t.Errorf("the guest's wallet on the device is %+v", book)
	}
	w.wantBooks(0)
	_, err := w.device.Run("invite", "web", "--agent", "dave", "--address", "127.0.0.1:1")
	w.wantError(err, "opens no port")

	// Neither the name nor the signing key of a fleet's agent can be paired.
	impostor := identity.NewSecret()
	_, err = w.pair(w.operate("invite", "web", "--agent", "alice"), impostor, impostor.Public())
	w.wantError(err, "another agent in the fleet")
	borrowed := impostor.Public()
	borrowed.Sign = w.alice.self.SignKey()
	_, err = w.pair(w.operate("invite", "web", "--agent", "dave"), impostor, borrowed)
	w.wantError(err, "another's in the fleet")

	// If the owner later gives the name out, neither acts under it.
	namesake := w.enrol("carol", "")
	w.check(w.fleet.Grant("carol", fleet.All, time.Hour))
	for _, caller := range []*wire{guest, namesake} {
		w.wantRefusal(caller.exec("clash", "touch", "clash"), events.CodeNameClash, "qalsh revoke web carol")
	}
	_, err = namesake.try(events.Call{Wallet: &events.Wallet{}})
	w.wantError(err, "its wallet is at the hub")
	w.wantAbsent("clash")

	w.operate("revoke", "web", "carol")
	w.want(namesake.exec("alone", "touch", "mark"), events.Exited, price, events.AnchorDone)
	_, err = w.device.Run("topup", "carol", "5", "--device", "web")
	w.wantError(err, "the fleet's owner tops that up")
	w.eventually("the hub shuts the guest out", func() bool {
		link, err := hublink.Dial(w.Context(), &w.hub, guest.self)
		if err == nil {
			link.Close()
		}
		return errors.Is(err, hublink.ErrNotAdmitted)
	})

	// An agent of the fleet that also pairs still pays at the hub, and the device's revocation outranks its grant.
	_, err = w.pair(w.operate("invite", "web", "--agent", "alice", "--operator"), w.alice.self, w.alice.self.Public())
	w.check(err)
	w.alice.call(events.Call{Order: &events.Order{Members: true}})
	w.want(w.alice.exec("both", "touch", "mark"), events.Exited, price, events.AnchorDone)
	if wallet, _ := w.fleet.Balance(events.AgentAccount("alice")); wallet.Available != credit-price {
		t.Errorf("her wallet at the hub is %+v", wallet)
	}
	w.operate("revoke", "web", "alice")
	_, err = w.alice.try(events.Call{Menu: true})
	w.wantError(err, channel.ErrNotAdmitted.Error())
}

func TestADeviceOutlastsItsHubAndItsOwnCrash(t *testing.T) {
	w := newWorld(t)
	w.alice.start("cut", "sleep", "25")
	w.device.Kill()
	w.fleet.Nodes[0].Kill()

	w.check(w.device.Launch())
	w.awaitLog("cannot connect to the hub")
	if strings.Count(w.device.Log(), "ready") != 1 {
		t.Errorf("it is ready without a hub:\n%s", w.device.Log())
	}
	token := w.operate("invite", "web", "--agent", "carol")
	w.check(w.fleet.Start())
	w.check(w.device.AwaitReady())
	w.want(w.alice.wait("cut"), events.Unknown, 0, events.AnchorDone)
	w.wantBooks(0)
	self := identity.NewSecret()
	w.eventually("the invite pairs", func() bool {
		_, err := w.pair(token, self, self.Public())
		return err == nil
	})

	// A job that ends while the hub is away is paid for when it is back, after a crash too.
	w.alice.start("away", "sleep", "1")
	w.fleet.Nodes[0].Kill()
	w.eventually("the job ends", func() bool { return len(w.paid()) == 2 })
	w.device.Kill()
	w.check(w.fleet.Start())
	w.check(w.device.Start())
	w.wantBooks(price)
	w.eventually("the audit says so", func() bool { return w.paid()["away"] })
}

func TestALostOrRolledBackLogComesBackFromTheHub(t *testing.T) {
	w := newWorld(t)
	folder := identity.Home(w.device.Dir).Dir(identity.Device, "web")
	store, older := filepath.Join(folder, "store"), filepath.Join(t.TempDir(), "store")
	w.check(w.device.Stop())
	_, err := w.device.Run("restore", "--from-hub", "web")
	w.wantError(err, "is sound")
	w.check(os.CopyFS(older, os.DirFS(store)))
	w.check(w.device.Start())
	w.want(w.alice.exec("once", "touch", "mark"), events.Exited, price, events.AnchorDone)
	w.check(os.Remove(filepath.Join(w.work, "mark")))

	for name, damage := range map[string]func() error{
		"lost, but for its cache": func() error { return os.RemoveAll(store) },
		"lost":                    func() error { return errors.Join(os.RemoveAll(store), os.RemoveAll(filepath.Join(folder, "cache"))) },
		"rolled back": func() error {
			return errors.Join(os.RemoveAll(store), os.RemoveAll(filepath.Join(folder, "cache")), os.CopyFS(store, os.DirFS(older)))
		},
	} {
		t.Log("the store is", name)
		w.check(w.device.Stop())
		w.check(damage())
		_, err := w.device.Run("device-serve", "web")
		w.wantError(err, "qalsh restore --from-hub web")
		w.operate("restore", "--from-hub", "web")
		w.check(w.device.Start())
		if !w.alice.exec("once", "touch", "mark").Replayed {
			t.Error("the restored log lacks a request")
		}
		w.wantAbsent("mark")
	}
	w.want(w.alice.exec("next", "touch", "mark"), events.Exited, price, events.AnchorDone)
	w.wantBooks(2 * price)
}

func TestOneTokenEnrolsManyDevicesAndEachAllOrNothing(t *testing.T) {
	w := newHub(t)
	token, err := w.fleet.Token(fleet.Terms{Role: identity.Device, Uses: 2, Labels: []string{"role=web"}})
	w.check(err)
	first, second := w.fleet.Home("first"), w.fleet.Home("second")
	wantNoDevice := func(name, naming string, flags ...string) {
		t.Helper()
		_, err := second.Run(append([]string{"init-device", name, "--hub", token.Text()}, flags...)...)
		w.wantError(err, naming)
		if left, _ := filepath.Glob(filepath.Join(second.Dir, "devices", name+"*")); len(left) > 0 {
			t.Fatalf("a failed enrolment left %v", left)
		}
	}
	enrol := func(home string, args ...string) (made struct {
		Key    identity.Key
		Labels []string
	},
	) {
		t.Helper()
		output, err := w.fleet.Home(home).Run(append([]string{"init-device", "--json", "--hub", token.Text()}, args...)...)
		w.check(errors.Join(err, json.Unmarshal([]byte(output), &made)))
		return made
	}

	made := enrol("first", "a")
	if again := enrol("first", "a"); again.Key != made.Key || !slices.Equal(made.Labels, []string{"role=web"}) {
		t.Errorf("enrolled %+v, and then %+v", made, again)
	}
	wantNoDevice("a", "another device's")
	wantNoDevice("b", "fixes its labels", "--label", "role=db")
	wantNoDevice("b", "preset", "--preset", "nonesuch")

	// An answer that is lost leaves only the key, with which the token's last use can be repeated.
	w.fleet.Nodes[0].Kill()
	wantNoDevice("b", "run the same command again")
	w.check(w.fleet.Start())
	pending, err := identity.Home(second.Dir).Load("pending-device", "b")
	w.check(err)
	_, err = hublink.Enrol(t.Context(), token, identity.Device, pending, "b", nil)
	w.check(err)
	if enrol("second", "b").Key != pending.SignKey() {
		t.Error("the second attempt had another key")
	}
	wantNoDevice("c", "has been used")

	w.check(filepath.WalkDir(first.Dir, func(path string, _ os.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), token.Seed.String()) {
			t.Errorf("%s holds the token's secret", path)
		}
		return err
	}))
	_, err = first.Run("device-serve", "a", "--listen", "127.0.0.1:0")
	w.wantError(err, "opens no port")
}

func TestOneProcessServesManyDevices(t *testing.T) {
	w := newWorld(t)
	const many = 4
	token, err := w.fleet.Token(fleet.Terms{Role: identity.Device, Uses: many, Labels: []string{"role=web"}})
	w.check(err)
	home := w.fleet.Home("many")
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	for i := range many {
		name := fmt.Sprint("node", i)
		card, err := device.Enrol(ctx, identity.Home(home.Dir), name, device.InitOptions{}, token, nil)
		w.check(err)
		w.check(identity.WriteFile(filepath.Join(home.Dir, "devices", name+".yaml"), []byte(w.policy(""))))
		serving.Go(func() {
			if err := device.Serve(ctx, identity.Home(home.Dir), name, device.ServeOptions{Lazy: true, Log: slog.New(slog.DiscardHandler)}); err != nil {
				t.Error(err)
			}
		})
		caller := *w.alice
		caller.keys = card.Enrolment.Body.Keys
		w.eventually(name+" serves", func() bool {
			_, err := caller.try(events.Call{Menu: true})
			return err == nil
		})
		w.want(caller.exec("same-id", "touch", name), events.Exited, price, events.AnchorDone)
	}
	if wallet, _ := w.fleet.Balance(events.AgentAccount("alice")); wallet.Available != credit-many*price {
		t.Errorf("one wallet pays them all, and it is %+v", wallet)
	}
}

// listeningPorts returns the addresses, as the kernel writes them, of a process's listening TCP sockets.
func listeningPorts(pid int) (addresses []string) {
	const listening = "0A"
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		for line := range strings.Lines(string(v4) + string(v6)) {
			if fields := strings.Fields(line); fields[3] == listening && target == "socket:["+fields[9]+"]" {
				addresses = append(addresses, fields[1])
			}
		}
	}
	return addresses
}
