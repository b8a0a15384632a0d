// Package fleet tests real devices and hubs together, on loopback.
package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/runner"
	"qalsh/test/rig"
)

var binary string

func TestMain(m *testing.M) {
	runner.Main() // one test serves devices in this process
	rig.WithBinary(func(built string) {
		binary = built
		m.Run()
	})
}

const (
	credit = 500
	price  = 3
	// menu has a free command, two paid ones, and one that waits for approval.
	menu = `sandbox: off
cost_cents: 3
max_requests_per_s: 1000
allow_commands:
  - {pattern: "echo *", cost_cents: 0}
  - "touch *"
  - "sleep *"
  - {pattern: "mkdir *", approval_mode: manual}
`
)

// site is one device, web, and the hub that it dials.
type site struct {
	*testing.T
	hub    fleet.Hub
	device *rig.Device
	work   string
}

// world is a site with a real hub of one node, and an agent, alice, that has a grant and credit.
type world struct {
	site
	fleet *rig.Fleet
	alice *wire
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := newHub(t)
	var err error
	w.device, err = w.fleet.Serve("web", w.policy(""), "role=web")
	w.check(err)
	t.Cleanup(w.stopAndVerify)
	w.alice = w.enrol("alice", "@role=web")
	return w
}

func newHub(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	w := &world{site: site{T: t, work: t.TempDir()}}
	var err error
	w.fleet, err = rig.StartFleet(binary, t.TempDir(), 1)
	w.check(err)
	t.Cleanup(func() { w.check(w.fleet.Stop()) })
	_, hub, err := fleet.LoadOwner(identity.Home(w.fleet.Owner.Dir))
	w.check(err)
	w.hub = *hub
	return w
}

func (s *site) policy(more string) string {
	return fmt.Sprintf("workdir: %q\n%s%s", s.work, menu, more)
}

// stopAndVerify ends every test: whatever was done to the device, its log must verify.
func (s *site) stopAndVerify() {
	s.check(s.device.Stop())
	s.operate("audit", "--verify")
}

// enrol returns once the device has heard of the agent.
func (w *world) enrol(name string, devices fleet.Selector) *wire {
	w.Helper()
	home := w.fleet.Home("agent-" + name)
	w.check(w.fleet.Agent(home, name, devices, credit))
	self, err := identity.Home(home.Dir).Load(identity.Agent, name)
	w.check(err)
	agent := w.wire(self)
	w.eventually("the device admits "+name, func() bool {
		reply, err := agent.try(events.Call{Menu: true})
		return err == nil && reply.Menu != nil && (devices == "" || reply.Menu.Closed == "")
	})
	return agent
}

// wantBooks waits for the hub's ledger to show what alice has spent on web, and no hold.
func (w *world) wantBooks(spent int64) {
	w.Helper()
	w.eventually(fmt.Sprint("the ledger shows ", spent, " cents spent"), func() bool {
		wallet, err := w.fleet.Balance(events.AgentAccount("alice"))
		w.check(err)
		earned, err := w.fleet.Balance(events.DeviceAccount("web"))
		w.check(err)
		return wallet.Available == credit-spent && wallet.Held == 0 && earned.Available == spent
	})
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) wantError(err error, naming string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), naming) {
		s.Fatalf("got %v, want an error that names %q", err, naming)
	}
}

// operate runs an operator's command on the device.
func (s *site) operate(args ...string) string {
	s.Helper()
	output, err := s.device.Run(args...)
	s.check(err)
	return output
}

// paid maps each request in the device's audit to whether it was paid for.
func (s *site) paid() map[string]bool {
	s.Helper()
	paid := map[string]bool{}
	for line := range strings.Lines(s.operate("audit", "--json")) {
		var row struct {
			ID   string `json:"req_id"`
			Paid bool   `json:"paid"`
		}
		s.check(json.Unmarshal([]byte(line), &row))
		paid[row.ID] = row.Paid
	}
	return paid
}

func (s *site) awaitLog(text string) {
	s.Helper()
	s.eventually("the device logs "+text, func() bool { return strings.Contains(s.device.Log(), text) })
}

func (s *site) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(45 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("waited in vain until %s; the device said:\n%s", what, s.device.Log())
		}
	}
}

func (s *site) wantAbsent(name string) {
	s.Helper()
	if _, err := os.Lstat(filepath.Join(s.work, name)); err == nil {
		s.Fatalf("%s exists, so a command ran that must not have", name)
	}
}

func (s *site) want(result *events.Result, status events.Status, cost int64, anchor events.AnchorState) {
	s.Helper()
	if result.Status != status || result.Cost != cost || result.Anchor.State != anchor {
		s.Fatalf("got %s (%v, %q) at %d cents, %+v; want %s at %d, %s\n%s",
			result.Status, result.Refusal, result.Notes, result.Cost, result.Anchor, status, cost, anchor, s.device.Log())
	}
}

func (s *site) wantRefusal(result *events.Result, code events.Code, naming string) {
	s.Helper()
	if result.Status != events.Refused || result.Refusal.Code != code || !strings.Contains(result.Refusal.Message, naming) {
		s.Fatalf("got %s (%+v), want the refusal %s, naming %q", result.Status, result.Refusal, code, naming)
	}
}
